description: A household with risky, persistent income chooses how much to save each year, and cannot borrow.
parameters:
  interest: 0.03
  risk_aversion: 2
  most_assets: 40
system:
  states:
    assets: {range: [0, most_assets]}
    log_income: {ar1: {rho: 0.9, std: 0.15, points: 7}}
  actions:
    consumption: {range: ["max(0.01, cash - most_assets)", cash]}
  let:
    cash: (1 + interest) * assets + exp(log_income)
  next:
    assets: cash - consumption
reward:
  running: consumption^(1 - risk_aversion) / (1 - risk_aversion)
discount: 0.95
grid:
  assets: {points: 200, spacing: power, power: 2}   # the value bends most near the borrowing limit
starts:
  - {assets: 1, log_income: 0}
