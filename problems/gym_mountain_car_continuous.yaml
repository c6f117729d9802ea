description: Gymnasium's MountainCarContinuous-v0. Reach the flag with the least effort, within its 999 steps.
parameters:
  hurry: 0.0005   # a charge for each step stands in for the time limit; the environment has none
system:
  states:
    position: {range: [-1.2, 0.6], edge: clip}
    velocity: {range: [-0.07, 0.07]}
  actions:
    force: {range: [-1, 1]}
  let:
    speed: clip(velocity + 0.0015 * force - 0.0025 * cos(3 * position), -0.07, 0.07)
  next:
    position: position + speed
    velocity: 0 if position + speed <= -1.2 and speed < 0 else speed
reward:
  running: -0.1 * force^2 - hurry
  stop:
    - {when: position >= 0.45 and velocity >= 0, value: 100}
grid: {position: 401, velocity: 401}
starts:
  - {position: -0.5, velocity: 0}
