description: Sell seats on two legs, singly or as a connection, at a low and a high fare. High fares book late.
parameters:
  fare: [0, 100, 120, 180, 250, 300, 450]
  uses_first: [0, 1, 0, 1, 1, 0, 1]
  uses_second: [0, 0, 1, 1, 0, 1, 1]
  chances: [[0.45, 0.18, 0.16, 0.15, 0.02, 0.02, 0.02], [0.55, 0.05, 0.05, 0.04, 0.12, 0.11, 0.08]]
system:
  states:
    first: {range: [0, 100], integer: true}
    second: {range: [0, 100], integer: true}
    request: {range: [0, 6], integer: true}
  actions:
    accept: {values: [0, 1]}
  noise:
    arrival: {probabilities: "chances[step >= 300]"}
  next:
    first: first - accept * uses_first[request]
    second: second - accept * uses_second[request]
    request: arrival
reward:
  running: accept * fare[request]
horizon: 500
starts:
  - {first: 100, second: 100, request: 0}
