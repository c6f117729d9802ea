system:
  states:
    x:
      range: [-2, 2]
      edge: clip
  actions:
    u:
      range: [-1, 1]
  noise:
    w: {distribution: normal, mean: 0, std: 0.1}
  next: {x: 0.9 * x + u + w}
cost: {running: (x - step / 3)^2 + u^2}
discount: 0.8
starts:
- {x: 1}
grid: {x: 21}
period: 3
name: problem
