description: A household holds cash, and an asset that pays more but costs something to pay into or draw from.
parameters: {friction: 0.2}
system:
  states:
    liquid: {range: [0, 10]}
    illiquid: {range: [0, 30]}
    income: {ar1: {rho: 0.9, std: 0.2, points: 5}}
  actions:
    consumed: {range: [0.05, 8]}
    deposit: {range: [-2, 2]}
  next:
    liquid: 1.01 * liquid + exp(income) - consumed - deposit - friction * deposit^2
    illiquid: 1.04 * illiquid + deposit
reward:
  running: -1 / consumed
discount: 0.95
starts:
  - {liquid: 1, illiquid: 2, income: 0}
