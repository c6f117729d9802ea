description: A machine wears out at random. Each month, keep it, service it or replace it.
parameters:
  upkeep: [0, 15, 45, 250]   # lost output a month, by condition
  fee: [0, 60, 400]          # by decision
  wear:                      # from the condition of the row to that of the column
    - [0.85, 0.12, 0.02, 0.01]
    - [0, 0.80, 0.16, 0.04]
    - [0, 0, 0.70, 0.30]
    - [0, 0, 0, 1]
system:
  states:
    condition: {values: [new, used, worn, broken]}
  actions:
    decision: {values: [keep, service, replace]}
  let:
    # A service makes a worn machine as good as a used one, and does nothing for any other.
    restored: new if decision == replace else used if decision == service and condition == worn else condition
  noise:
    outcome: {probabilities: "wear[restored]"}
  next:
    condition: outcome
cost:
  running: fee[decision] + upkeep[restored]
discount: 0.99
starts:
  - {condition: new}
  - {condition: worn}
