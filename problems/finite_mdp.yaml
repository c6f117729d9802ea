description: Any finite Markov decision process, from its arrays. Here a forest of five ages is left to grow or cut.
parameters:   # either array may be {file: P.npy}, or a NumPy array from Python
  P:          # P[action][state][next state]
    - - [0.1, 0.9, 0, 0, 0]   # wait: a fire takes one stand in ten
      - [0.1, 0, 0.9, 0, 0]
      - [0.1, 0, 0, 0.9, 0]
      - [0.1, 0, 0, 0, 0.9]
      - [0.1, 0, 0, 0, 0.9]
    - - [1, 0, 0, 0, 0]       # cut
      - [1, 0, 0, 0, 0]
      - [1, 0, 0, 0, 0]
      - [1, 0, 0, 0, 0]
      - [1, 0, 0, 0, 0]
  R:          # R[action][state]
    - [0, 0, 0, 0.5, 1]
    - [0, 1, 5, 11, 13]
system:
  states:
    s: {range: [0, "len(P[0]) - 1"], integer: true}
  actions:
    a: {range: [0, len(P) - 1], integer: true}
  noise:
    following: {probabilities: "P[a][s]"}
  next:
    s: following
reward:
  running: R[a][s]
discount: 0.95
starts:
  - {s: 0}
