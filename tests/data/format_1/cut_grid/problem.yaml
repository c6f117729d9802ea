system:
  states:
    x:
      range: [0, 200]
      integer: true
      edge: clip
  actions:
    u:
      values: [0, 1]
  noise:
    w:
      values: [-1, 1]
      probabilities: [0.5, 0.5]
  next: {x: x + w - u}
cost: {running: x + 30 * u}
discount: 0.98
solver:
  method: value-iteration
  tolerance: "1e-6"
  max_sweeps: 21
starts:
- {x: 50}
name: problem
