description: Savings under AR(1) income on a million states, as a finite problem that every peer can state.
parameters: {interest: 0.03, most: 40}
system:
  states:
    assets: {range: [0, most], edge: clip}
    income: {ar1: {rho: 0.9, std: 0.15, points: 25}}
  actions:
    share: {range: [0.01, 1]}
  let:
    cash: (1 + interest) * assets + exp(income)
  next:
    assets: (1 - share) * cash
reward:
  running: -1 / (share * cash)
discount: 0.96
grid: {assets: 40000, share: 100}
solver: {interpolation: multilinear, segment: 1, tolerance: 1e-4}
starts:
  - {assets: 0, income: 0}
