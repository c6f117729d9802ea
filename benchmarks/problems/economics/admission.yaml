description: A queue admits or turns away three classes of job, and pays for the speed of its server. Time is uniformised.
parameters:
  fee: [40, 20, 8]
  arrives: [0.15, 0.2, 0.25]
  fastest: 0.4
system:
  states:
    jobs: {range: [0, 200], integer: true}
  actions:
    classes: {range: [0, 3], integer: true}
    speed: {range: [0, 1]}
  noise:
    # 0 to 2: a job of that class arrives. 3: a service ends. 4: nothing happens.
    event: {probabilities: ["arrives[0]", "arrives[1]", "arrives[2]", fastest * speed, fastest * (1 - speed)]}
  let:
    admitted: event < classes
  next:
    jobs: max(jobs + admitted - (event == 3), 0)
reward:
  running: (fee[event] if admitted else 0) - 0.05 * jobs - 5 * speed^2
discount: 0.999
starts:
  - {jobs: 0}
