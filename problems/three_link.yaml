description: Three-link swing-up, every joint driven. Angles are relative; all 0 is upright.
parameters:
  g: 9.81
  rod: (1 + 0.1^2) / 12   # inertia about its centre of a 1 kg, 1 m by 0.1 m link
system:
  dt: 0.01
  states:
    q1: {range: [-pi, pi], edge: wrap}
    q2: {range: [-pi, pi], edge: wrap}
    q3: {range: [-pi, pi], edge: wrap}
    v1: {range: [-20, 20], edge: extend}
    v2: {range: [-45, 45], edge: extend}
    v3: {range: [-60, 60], edge: extend}
  actions:
    tau1: {range: [-10, 10]}
    tau2: {range: [-10, 10]}
    tau3: {range: [-10, 10]}
  let:
    # Each link's angle from upright (a) and its rate (w). Their accelerations z obey M z = f.
    a2: q1 + q2
    w2: v1 + v2
    a3: a2 + q3
    w3: w2 + v3
    m11: rod + 2.25
    m12: 1.5 * cos(q2)
    m13: 0.5 * cos(q2 + q3)
    m22: rod + 1.25
    m23: 0.5 * cos(q3)
    m33: rod + 0.25
    s12: 1.5 * sin(q2)
    s13: 0.5 * sin(q2 + q3)
    s23: 0.5 * sin(q3)
    f1: tau1 - tau2 + 2.5 * g * sin(q1) + s12 * w2^2 + s13 * w3^2
    f2: tau2 - tau3 + 1.5 * g * sin(a2) - s12 * v1^2 + s23 * w3^2
    f3: tau3 + 0.5 * g * sin(a3) - s13 * v1^2 - s23 * w2^2
    # Gaussian elimination, last link first.
    r13: m13 / m33
    r23: m23 / m33
    m11b: m11 - r13 * m13
    m12b: m12 - r13 * m23
    f1b: f1 - r13 * f3
    m22b: m22 - r23 * m23
    f2b: f2 - r23 * f3
    r12: m12b / m22b
    m11c: m11b - r12 * m12b
    f1c: f1b - r12 * f2b
    z1: f1c / m11c
    z2: f2b / m22b - r12 * z1
    z3: f3 / m33 - r13 * z1 - r23 * z2
  derivatives:
    q1: v1
    q2: v2
    q3: v3
    v1: z1
    v2: z2 - z1
    v3: z3 - z2
cost:
  running: 0.1 * (q1^2 + q2^2 + q3^2) + tau1^2 + tau2^2 + tau3^2
solver: {method: random-states}
starts:
  - {q1: pi, q2: 0, q3: 0, v1: 0, v2: 0, v3: 0}
