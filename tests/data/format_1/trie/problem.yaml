name: car_on_hill
description: Munos and Moore's car on the hill. Leave on the right, as slowly as possible.
system:
  dt: 0.01
  states:
    p:
      range: [-1, 1]
    v:
      range: [-4, 4]
      edge: clip
  actions:
    u:
      values: [-4, 4]
  let: {slope: 2 * p + 1 if p < 0 else (1 + 5 * p^2)^-1.5}
  derivatives: {p: v, v: u / sqrt(1 + slope^2) - 9.81 * slope / (1 + slope^2)}
reward:
  stop:
  - {when: p <= -1, value: -1}
  - {when: p >= 1, value: 1 - abs(v) / 2}
grid: {p: 257, v: 257}
discount: 0.6^dt
starts:
- {p: -0.5, v: 0}
solver: {method: adaptive-grid, max_states: 300}
