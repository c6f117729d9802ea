description: Save and choose when to retire for good, from age 25 to 85. Work grows more irksome with age.
parameters: {pension: 0.3}
system:
  states:
    cash: {range: [0.1, 40], edge: [forbid, clip]}
    retired: {values: [0, 1]}
  actions:
    work: {values: [0, 1]}
    consumed: {range: [0.01, cash]}
  noise:
    pay: {distribution: lognormal, mean: -0.02, std: 0.2}
  constraints:
    - work + retired <= 1
  next:
    cash: 1.03 * (cash - consumed) + pension + work * pay
    retired: 1 - work
reward:
  running: -1 / consumed - work * (0.2 + 0.015 * step)
  terminal: -1 / cash
discount: 0.97
horizon: 60
starts:
  - {cash: 1.5, retired: 0}
