description: Four-link swing-up, every joint driven. Angles are relative; all 0 is upright.
parameters:
  g: 9.81
  rod: (1 + 0.1^2) / 12   # inertia about its centre of a 1 kg, 1 m by 0.1 m link
system:
  dt: 0.01
  states:
    q1: {range: [-pi, pi], edge: wrap}
    q2: {range: [-pi, pi], edge: wrap}
    q3: {range: [-pi, pi], edge: wrap}
    q4: {range: [-pi, pi], edge: wrap}
    v1: {range: [-25, 25], edge: extend}
    v2: {range: [-50, 50], edge: extend}
    v3: {range: [-60, 60], edge: extend}
    v4: {range: [-70, 70], edge: extend}
  actions:
    tau1: {range: [-10, 10]}
    tau2: {range: [-10, 10]}
    tau3: {range: [-10, 10]}
    tau4: {range: [-10, 10]}
  let:
    # Each link's angle from upright (a) and its rate (w). Their accelerations z obey M z = f.
    a2: q1 + q2
    w2: v1 + v2
    a3: a2 + q3
    w3: w2 + v3
    a4: a3 + q4
    w4: w3 + v4
    m11: rod + 3.25
    m12: 2.5 * cos(q2)
    m13: 1.5 * cos(q2 + q3)
    m14: 0.5 * cos(q2 + q3 + q4)
    m22: rod + 2.25
    m23: 1.5 * cos(q3)
    m24: 0.5 * cos(q3 + q4)
    m33: rod + 1.25
    m34: 0.5 * cos(q4)
    m44: rod + 0.25
    s12: 2.5 * sin(q2)
    s13: 1.5 * sin(q2 + q3)
    s14: 0.5 * sin(q2 + q3 + q4)
    s23: 1.5 * sin(q3)
    s24: 0.5 * sin(q3 + q4)
    s34: 0.5 * sin(q4)
    f1: tau1 - tau2 + 3.5 * g * sin(q1) + s12 * w2^2 + s13 * w3^2 + s14 * w4^2
    f2: tau2 - tau3 + 2.5 * g * sin(a2) - s12 * v1^2 + s23 * w3^2 + s24 * w4^2
    f3: tau3 - tau4 + 1.5 * g * sin(a3) - s13 * v1^2 - s23 * w2^2 + s34 * w4^2
    f4: tau4 + 0.5 * g * sin(a4) - s14 * v1^2 - s24 * w2^2 - s34 * w3^2
    # Gaussian elimination, last link first.
    r14: m14 / m44
    r24: m24 / m44
    r34: m34 / m44
    m11b: m11 - r14 * m14
    m12b: m12 - r14 * m24
    m13b: m13 - r14 * m34
    f1b: f1 - r14 * f4
    m22b: m22 - r24 * m24
    m23b: m23 - r24 * m34
    f2b: f2 - r24 * f4
    m33b: m33 - r34 * m34
    f3b: f3 - r34 * f4
    r13: m13b / m33b
    r23: m23b / m33b
    m11c: m11b - r13 * m13b
    m12c: m12b - r13 * m23b
    f1c: f1b - r13 * f3b
    m22c: m22b - r23 * m23b
    f2c: f2b - r23 * f3b
    r12: m12c / m22c
    m11d: m11c - r12 * m12c
    f1d: f1c - r12 * f2c
    z1: f1d / m11d
    z2: f2c / m22c - r12 * z1
    z3: f3b / m33b - r13 * z1 - r23 * z2
    z4: f4 / m44 - r14 * z1 - r24 * z2 - r34 * z3
  derivatives:
    q1: v1
    q2: v2
    q3: v3
    q4: v4
    v1: z1
    v2: z2 - z1
    v3: z3 - z2
    v4: z4 - z3
cost:
  running: 0.1 * (q1^2 + q2^2 + q3^2 + q4^2) + tau1^2 + tau2^2 + tau3^2 + tau4^2
solver: {method: random-states}
starts:
  - {q1: pi, q2: 0, q3: 0, q4: 0, v1: 0, v2: 0, v3: 0, v4: 0}
