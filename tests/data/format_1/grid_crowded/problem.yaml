system:
  states:
    w:
      range: [0, 1]
  actions:
    c:
      range: [0, w]
  next: {w: w - c}
reward: {running: log(c)}
discount: 0.95
starts:
- {w: 1}
name: problem
