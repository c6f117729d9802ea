description: Heat a room through days of changing prices, as a linear-quadratic problem.
system:
  states:
    air: {range: [-10, 10], edge: extend}
    wall: {range: [-10, 10], edge: extend}
  actions:
    heat: {range: [-20, 20]}
  next:
    air: 0.8 * air + 0.15 * wall + 0.3 * heat + 0.3 * sin(step * pi / 12)
    wall: 0.95 * wall + 0.04 * air
cost:
  running: air^2 + (1.5 + cos(step * pi / 12)) * heat^2
horizon: 96
starts:
  - {air: -4, wall: -6}
