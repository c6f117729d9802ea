description: A reservoir fills in spring and irrigates in summer. Share out the shortages, month by month, for ever.
parameters:   # volumes in millions of cubic metres, from January
  usual_inflow: [20, 25, 45, 70, 60, 30, 15, 10, 10, 15, 20, 20]
  demand: [10, 10, 15, 25, 40, 55, 60, 50, 30, 15, 10, 10]
  capacity: 150
system:
  states:
    storage: {range: [0, capacity], edge: [forbid, clip]}   # what does not fit goes over the spillway
  actions:
    release: {range: [0, "min(storage, demand[step])"]}     # decided before the month's inflow is known
  noise:
    wetness: {values: [0.4, 1, 1.6], probabilities: [0.25, 0.5, 0.25]}
  next:
    storage: storage - release + wetness * usual_inflow[step]
cost:
  running: (demand[step] - release)^2 / demand[step]
period: 12
discount: 0.995
starts:
  - {storage: 60}
