description: A reservoir whose keeper weighs the driest quarter of inflows as much as the mean.
system:
  states:
    storage: {range: [0, 100], edge: clip}
  actions:
    release: {range: [0, "min(storage, 30)"]}
  noise:
    inflow: {values: [4, 15, 30, 55], probabilities: [0.15, 0.35, 0.35, 0.15]}
  next:
    storage: storage - release + inflow
cost:
  running: (30 - release)^2 / 30
discount: 0.95
risk: {measure: cvar, tail: 0.25, weight: 0.5}
starts:
  - {storage: 50}
