description: A saver who dislikes risk far more than an uneven path of consumption, and picks a share of stocks.
system:
  states:
    wealth:
      range:
      - "1e-4"
      - 30
      edge: clip
  actions:
    consumed:
      range:
      - "1e-6"
      - wealth
    stocks:
      range: [0, 1]
  noise:
    gain: {distribution: lognormal, mean: 0.05, std: 0.15}
  next: {wealth: (wealth - consumed) * (1.01 + stocks * (gain - 1.01))}
reward: {running: consumed, terminal: wealth}
horizon: 10
discount: 0.95
risk: {measure: epstein-zin, aversion: 5, elasticity: 1.5}
starts:
- {wealth: 1}
name: epstein_zin
