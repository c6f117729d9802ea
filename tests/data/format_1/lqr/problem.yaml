name: lqg
description: A noisy double integrator with quadratic cost, whose exact answer comes from a Riccati equation.
system:
  states:
    x:
      range: [-4, 4]
      edge: extend
    v:
      range: [-4, 4]
      edge: extend
  actions:
    u:
      range: [-10, 10]
  noise:
    w: {distribution: normal, mean: 0, std: 0.2}
  next: {x: x + 0.1 * v, v: v + 0.1 * u + w}
cost: {running: x^2 + 0.5 * v^2 + 0.1 * u^2}
grid: {x: 101, v: 101}
discount: 0.95
starts:
- {x: 1, v: 0}
solver: {method: lqr}
