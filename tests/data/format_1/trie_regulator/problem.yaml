system:
  dt: 0.1
  states:
    x:
      range: [-2, 2]
    v:
      range: [-2, 2]
  actions:
    u:
      range: [-1, 1]
  derivatives: {x: v, v: u}
cost: {running: x^2 + u^2}
starts:
- {x: 1, v: 0}
solver: {method: adaptive-grid, max_states: 300}
name: problem
