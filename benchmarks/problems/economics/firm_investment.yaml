description: A firm pays a fixed and a convex cost to change its capital, and sells used capital at a loss.
parameters: {curvature: 0.6, wear: 0.1, fixed: 0.02, convex: 0.5, resale: 0.9}
system:
  states:
    capital: {range: [2, 200]}
    demand: {ar1: {rho: 0.85, std: 0.15, points: 9}}
  actions:
    adjust: {values: [0, 1]}
    rate: {range: [-0.5, 1.5]}
  let:
    invested: adjust * rate * capital
    outlay: max(invested, resale * invested) + convex / 2 * invested^2 / capital + adjust * fixed * capital
  next:
    capital: (1 - wear) * capital + invested
reward:
  running: exp(demand) * capital^curvature - outlay
discount: 0.95
starts:
  - {capital: 10, demand: 0}
