# A lunar lander is falling and drifting away from its pad. It must touch down softly on the pad with the least fuel.
# Units are metres, seconds, kilograms and newtons. angle = 0 points the thrust straight up.
description: Land softly on a pad with the least fuel.
parameters: {g: 1.62, exhaust_speed: 2200, max_thrust: 4500}
system:
  dt: 1
  states:
    x: {range: [-400, 400]}
    height: {range: [-10, 700]}
    vx: {range: [-30, 30]}
    vz: {range: [-40, 15]}
    mass: {range: [880, 1000]}   # the tank is empty at 880
  actions:
    thrust: {range: [0, max_thrust]}
    angle: {range: [-0.8, 0.8]}
  derivatives:
    x: vx
    height: vz
    vx: thrust * sin(angle) / mass
    vz: thrust * cos(angle) / mass - g
    mass: -thrust / exhaust_speed
  constraints:
    - height >= 0
cost:
  running: thrust / exhaust_speed
  stop:
    - when: abs(x) <= 5 and 0 <= height <= 2 and abs(vx) <= 0.5 and abs(vz) <= 1
starts:
  - {x: -200, height: 500, vx: -5, vz: -15, mass: 1000}
