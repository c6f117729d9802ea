description: A firm enters or leaves a market as demand and costs drift, with logit shocks to its choice.
parameters: {entry: 6, overhead: 2.5, scrap: 1}
system:
  states:
    incumbent: {values: [0, 1]}
    demand: {ar1: {rho: 0.9, std: 0.2, points: 51}}
    costs: {ar1: {rho: 0.8, std: 0.1, points: 31}}
  actions:
    active: {values: [0, 1]}
  next:
    incumbent: active
reward:
  running: 2 * exp(demand - costs) - overhead - entry * (1 - incumbent) if active else scrap * incumbent
taste_shock: 1
discount: 0.95
starts:
  - {incumbent: 0, demand: 0, costs: 0}
