description: Gymnasium's Acrobot-v1. Swing the tip of a two-link arm above a line, with a motor at the elbow alone.
parameters:
  g: 9.8   # each link has a mass, a length and a moment of inertia of 1
system:
  dt: 0.2
  states:
    q1: {range: [-pi, pi], edge: wrap}
    q2: {range: [-pi, pi], edge: wrap}
    # The environment clips the speeds at 4 pi and 9 pi, which a good swing never nears; the table covers less.
    v1: {range: [-5, 5], edge: extend}
    v2: {range: [-10, 10], edge: extend}
  actions:
    torque: {values: [-1, 0, 1]}
  let:
    d1: 3.5 + cos(q2)
    d2: 1.25 + 0.5 * cos(q2)
    phi2: 0.5 * g * sin(q1 + q2)
    phi1: -0.5 * v2 * (v2 + 2 * v1) * sin(q2) + 1.5 * g * sin(q1) + phi2
    a2: (torque + d2 / d1 * phi1 - 0.5 * v1^2 * sin(q2) - phi2) / (1.25 - d2^2 / d1)
  derivatives:
    q1: v1
    q2: v2
    v1: -(d2 * a2 + phi1) / d1
    v2: a2
  events:
    - when: abs(v1) > 4 * pi or abs(v2) > 9 * pi
      set: {v1: "clip(v1, -4 * pi, 4 * pi)", v2: "clip(v2, -9 * pi, 9 * pi)"}
reward:
  per_step: -1
  stop:
    - {when: -cos(q1) - cos(q1 + q2) > 1, value: 1}   # the last step is free
grid: {q1: 30, q2: 24, v1: 31, v2: 31}
solver: {segment: 4, segment_actions: 4}   # try every plan of four torques, and so read the coarse table less often
starts:
  - {q1: 0.05, q2: 0.05, v1: 0, v2: 0}
