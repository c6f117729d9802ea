description: Each month, work at the wage in hand or draw benefit and wait for an offer, and save. A wage of 0 is no offer.
parameters:
  wages: [0, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6]
  benefit: 0.4
system:
  states:
    assets: {range: [0, 30]}
    wage: {values: wages}
  actions:
    work: {values: [0, 1]}
    consumed: {range: [0.05, assets + 2]}
  noise:
    offer: {values: wages, probabilities: [0.6, 0.06, 0.1, 0.1, 0.07, 0.05, 0.02]}
    laid_off: {values: [0, 1], probabilities: [0.98, 0.02]}
  next:
    assets: 1.002 * (assets + (wage if work else benefit) - consumed)
    wage: (0 if laid_off else wage) if work else offer
reward:
  running: -1 / consumed
discount: 0.995
starts:
  - {assets: 2, wage: 0}
