system:
  states:
    x:
      range: [-1, 1]
  actions:
    u:
      range: [-0.5, 0.5]
  next: {x: 2 * x + u}
cost: {running: 1}
discount: 0.5
grid: {x: 41}
starts:
- {x: 0.1}
name: problem
