description: Quarterly stochastic growth with a choice of hours, from well below the steady state.
parameters: {share: 0.36, wear: 0.025, toil: 8}
system:
  states:
    capital: {range: [10, 60]}
    productivity: {ar1: {rho: 0.95, std: 0.01, points: 7}}
  actions:
    consumed: {range: [0.1, 5]}
    hours: {range: [0.05, 1]}
  next:
    capital: exp(productivity) * capital^share * hours^(1 - share) + (1 - wear) * capital - consumed
reward:
  running: log(consumed) - toil * hours^2 / 2
discount: 0.99
starts:
  - {capital: 20, productivity: 0}
