description: Three-link swing-up, every joint driven. Angles are relative; all 0 is upright.
parameters:
  g: 9.81
  rod: (1 + 0.1^2) / 12   # inertia about its centre of a 1 kg, 1 m by 0.1 m link
  weights: [2.5, 1.5, 0.5]   # the mass that each link lifts, times its lever
  coupling: [[2.25, 1.5, 0.5], [1.5, 1.25, 0.5], [0.5, 0.5, 0.25]]
  ahead: [[0, 1, 1], [-1, 0, 1], [-1, -1, 0]]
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
    a: [q1, q1 + q2, q1 + q2 + q3]
    w: [v1, v1 + v2, v1 + v2 + v3]
    bend: [[0, q2, q2 + q3], [q2, 0, q3], [q2 + q3, q3, 0]]   # between each two links
    M: coupling * cos(bend) + diag([rod, rod, rod])
    torque: [tau1 - tau2, tau2 - tau3, tau3]
    z: solve(M, torque + weights * g * sin(a) + (ahead * coupling * sin(bend)) @ w^2)
  derivatives:
    q1: v1
    q2: v2
    q3: v3
    v1: z[0]
    v2: z[1] - z[0]
    v3: z[2] - z[1]
cost:
  running: 0.1 * (q1^2 + q2^2 + q3^2) + tau1^2 + tau2^2 + tau3^2
solver: {method: random-states}
starts:
  - {q1: pi, q2: 0, q3: 0, v1: 0, v2: 0, v3: 0}
