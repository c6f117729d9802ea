description: A hopper loses speed at each landing, and its leg can kick as it lands. Hop 1 m high with little effort.
parameters:
  g: 9.81
  restitution: 0.8   # the share of its speed that a landing gives back
  wanted: 1          # m
system:
  dt: 0.02
  states:
    height: {range: [0, 1.6], edge: extend}
    speed: {range: [-6, 6], edge: extend}
  actions:
    kick: {range: [0, 1.5]}   # m/s added at a landing; it does nothing in the air
  let:
    apex: height + speed^2 / (2 * g)
  derivatives:
    height: speed
    speed: -g
  events:
    # The step has carried it below the ground, and the apex gives the speed that it had on the way through.
    - when: height < 0
      set:
        height: 0
        speed: restitution * sqrt(2 * g * max(apex, 0)) + kick
cost:
  running: 20 * (apex - wanted)^2
  per_step: kick^2
discount: exp(-0.5 * dt)
starts:
  - {height: 0.3, speed: 0}
