parameters: {p: 0.5}
system:
  states:
    heads:
      range: [0, 4]
      integer: true
      edge: clip
  actions:
    move:
      values: [toss, tip]
  noise:
    w:
      values: [0, 1]
      probabilities: [1 - p, p]
  next: {heads: heads + w}
reward: {running: w - (move == tip), terminal: 10 * heads}
horizon: 4
starts:
- {heads: 0}
name: problem
