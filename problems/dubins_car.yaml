description: A car that cannot stop or turn sharply drives round two round obstacles to a goal, in the least time.
parameters:
  speed: 1
  turning_radius: 0.8
system:
  dt: 0.1
  states:
    x: {range: [-4, 4]}
    y: {range: [-3, 3]}
    heading: {range: [-pi, pi], edge: wrap}
  actions:
    steer: {values: [-1, 0, 1]}   # shortest paths are made of full turns and straight lines
  derivatives:
    x: speed * cos(heading)
    y: speed * sin(heading)
    heading: steer * speed / turning_radius
  constraints:
    - hypot(x, y + 0.2) >= 1
    - hypot(x - 1.5, y + 1.8) >= 0.7
cost:
  running: 1
  stop:
    - when: hypot(x - 3, y) <= 0.4
grid: {x: 49, y: 37, heading: 36}
starts:
  - {x: -3, y: 0, heading: 0}
