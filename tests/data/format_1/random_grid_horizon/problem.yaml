system:
  states:
    x:
      range: [-2, 2]
      edge: extend
  actions:
    u:
      range: [-1, 1]
  noise:
    w: {distribution: normal, mean: 0, std: 0.1}
  next: {x: 0.9 * x + u + w}
cost: {running: x^2 + u^2}
discount: 0.8
starts:
- {x: 1}
horizon: 3
solver: {method: random-states, max_states: 100}
name: problem
