description: Gymnasium's MountainCar-v0. Rock a weak car out of a valley in the fewest steps.
system:
  states:
    position: {range: [-1.2, 0.6], edge: clip}
    velocity: {range: [-0.07, 0.07]}
  actions:
    push: {values: [left, none, right]}
  let:
    speed: clip(velocity + 0.001 * (push - 1) - 0.0025 * cos(3 * position), -0.07, 0.07)
  next:
    position: position + speed
    velocity: 0 if position + speed <= -1.2 and speed < 0 else speed
reward:
  running: -1
  stop:
    - when: position >= 0.5 and velocity >= 0
grid: {position: 1201, velocity: 1201}
starts:
  - {position: -0.5, velocity: 0}
