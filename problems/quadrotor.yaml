# A planar quadrotor flies past three round obstacles and hovers at the origin. It can go over, between or under them.
# Units are metres, seconds, kilograms and newtons. A positive tilt moves it towards negative x.
description: Fly a planar quadrotor past three obstacles to a hover.
parameters: {m: 0.5, arm: 0.17, inertia: 0.01, g: 9.81, hover: m * g / 2}
system:
  dt: 0.05
  states:
    x: {range: [-6, 2]}
    z: {range: [-3, 3]}
    tilt: {range: [-1.2, 1.2]}
    vx: {range: [-6, 6]}
    vz: {range: [-6, 6]}
    spin: {range: [-10, 10]}
  actions:
    left: {range: [0, 5]}
    right: {range: [0, 5]}
  derivatives:
    x: vx
    z: vz
    tilt: spin
    vx: -(left + right) * sin(tilt) / m
    vz: (left + right) * cos(tilt) / m - g
    spin: arm * (right - left) / inertia
  constraints:
    - hypot(x + 3.4, z - 0.1) >= 0.7
    - hypot(x + 1.7, z + 0.7) >= 0.8
    - hypot(x + 1.6, z - 1.5) >= 0.5
cost:
  running: x^2 + z^2 + tilt^2 + 0.2 * (vx^2 + vz^2) + 0.05 * spin^2 + (left - hover)^2 + (right - hover)^2
starts:
  - {x: -5, z: 0, tilt: 0, vx: 0, vz: 0, spin: 0}
