description: A hopper loses speed at each landing. Its leg can kick as it lands; reach a ledge with little effort.
parameters:
  g: 9.81
  restitution: 0.8   # the share of its speed that a landing gives back
  ledge: 1.5         # m
system:
  dt: 0.02
  states:
    height: {range: [0, 2]}
    speed: {range: [-7, 7]}
  actions:
    kick: {range: [0, 1.5]}   # m/s added at a landing; it does nothing in the air
  derivatives:
    height: speed
    speed: -g
  events:
    # The step has carried it below the ground, so the root is the speed that it had on the way through.
    - when: height < 0
      set:
        height: 0
        speed: restitution * sqrt(max(speed^2 + 2 * g * height, 0)) + kick
cost:
  per_step: dt + kick^2
  stop:
    - when: height >= ledge
grid: {height: 81, speed: 141}
starts:
  - {height: 0.5, speed: 0}
