name: pendulum
description: One-link swing-up at least effort. theta = 0 is upright.
parameters: {mass: 1, length: 1, width: 0.1, g: 9.81, inertia: mass * (length^2 + width^2) / 12 + mass * length^2 / 4}
system:
  dt: 0.01
  states:
    theta:
      range: [-pi, pi]
      edge: wrap
    omega:
      range: [-10, 10]
      edge: extend
  actions:
    tau:
      range: [-10, 10]
  derivatives: {theta: omega, omega: (tau + 0.5 * mass * g * length * sin(theta)) / inertia}
cost: {running: 0.1 * theta^2 + tau^2}
grid: {theta: 16, omega: 17}
starts:
- {theta: pi, omega: 0}
