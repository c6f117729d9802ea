# A train must stop at the next station, 5 km away, in exactly 300 s and with the least traction energy.
# Braking recovers nothing, and one stretch has a speed limit.
# Units are metres, seconds, tonnes and kilonewtons. The cost is in kWh.
description: Drive a train to its timetable with the least energy.
parameters: {mass: 200, distance: 5000, slow_from: 2200, slow_to: 2800, slow_speed: 14}
system:
  dt: 2
  states:
    position: {range: [0, 5010]}
    speed: {range: [0, 35]}
  actions:
    force: {range: [-160, 180]}
  let:
    resistance: 2.5 + 0.04 * speed + 0.008 * speed^2
  derivatives:
    position: speed
    speed: (force - resistance) / mass
  constraints:
    - speed <= slow_speed or position <= slow_from or position >= slow_to
  final:
    - abs(position - distance) <= 5
    - speed <= 0.3
cost:
  running: max(force, 0) * speed / 3600
horizon: 150
starts:
  - {position: 0, speed: 0}
