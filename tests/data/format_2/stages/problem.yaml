description: Consume and invest from age 25 to 85, with wealth as a multiple of permanent income.
parameters: {aversion: 5, safe: 1.02}
system:
  states:
    cash:
      range: [0.05, 200]
      edge: [forbid, extend]
  actions:
    consumed:
      range: [0.01, cash]
    share:
      range: [0, 1]
  noise:
    lasting: {distribution: lognormal, mean: -0.005 * working, std: 0.1 * working}
    passing: {distribution: lognormal, mean: -0.03125 * working, std: 0.25 * working}
    stocks: {distribution: lognormal, mean: log(1.06) - 0.0128, std: 0.16}
  let: {working: step < 39, growth: (1.04 - 0.0013 * step if working else 0.7 if step == 39 else 1) * lasting, survival: 1
      - 0.001 * exp(0.078 * step)}
  next: {cash: (cash - consumed) * (safe + share * (stocks - safe)) / growth + passing}
reward: {running: consumed^(1 - aversion) / (1 - aversion), terminal: cash^(1 - aversion) / (1 - aversion)}
discount: 0.96 * survival * growth^(1 - aversion)
horizon: 3
starts:
- {cash: 1}
name: stages
grid:
  cash: {points: 30, spacing: log}
