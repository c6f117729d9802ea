description: Catch a falling pole and bring its cart back to the middle of a short track. theta = 0 is upright.
parameters:
  cart: 1      # kg
  bob: 0.2     # kg, at the tip of a light pole
  length: 0.5  # m
  g: 9.81
system:
  dt: 0.02
  states:
    x: {range: [-1, 1]}
    v: {range: [-2.5, 2.5]}
    theta: {range: [-0.5, 0.5]}
    omega: {range: [-3, 3]}
  actions:
    force: {range: [-8, 8]}
  let:
    acceleration: (force + bob * sin(theta) * (length * omega^2 - g * cos(theta))) / (cart + bob * sin(theta)^2)
  derivatives:
    x: v
    v: acceleration
    theta: omega
    omega: (g * sin(theta) - acceleration * cos(theta)) / length
cost:
  running: x^2 + 0.1 * v^2 + 2 * theta^2 + 0.02 * force^2
grid: {x: 13, v: 15, theta: 17, omega: 17}
starts:
  - {x: 0, v: 0, theta: 0.25, omega: 0}
