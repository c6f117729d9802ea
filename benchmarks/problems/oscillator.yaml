description: Calm a Van der Pol oscillator with a limited force.
parameters: {mu: 0.8}
system:
  dt: 0.05
  states:
    x: {range: [-3, 3], edge: extend}
    v: {range: [-4, 4], edge: extend}
  actions:
    u: {range: [-1.5, 1.5]}
  derivatives:
    x: v
    v: mu * (1 - x^2) * v - x + u
cost:
  running: x^2 + v^2 + 0.5 * u^2
discount: exp(-0.1 * dt)
grid: {x: 100, v: 100}
starts:
  - {x: 2, v: 0}
