description: Mitchell, Bayen and Tomlin's two aircraft. Keep 5 apart whatever the pursuer does. The value is the least clearance.
system:
  dt: 0.05
  states:
    x:
      range: [-6, 20]
      edge: extend
    y:
      range: [-10, 10]
      edge: extend
    heading:
      range: [0, 2 * pi]
      edge: wrap
  actions:
    turn:
      range: [-1, 1]
  disturbances:
    chase:
      range: [-1, 1]
  derivatives: {x: -5 + 5 * cos(heading) + turn * y, y: 5 * sin(heading) - turn * x, heading: chase - turn}
reward: {running: 'hypot(x, y) - 5'}
criterion: worst-step
horizon: 3
starts:
- {x: 17, y: 0, heading: pi}
- {x: 10, y: 4, heading: 4}
- {x: 15, y: 6, heading: 3.5}
name: worst_step
grid: {x: 7, y: 7, heading: 6}
