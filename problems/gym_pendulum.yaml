description: Gymnasium's Pendulum-v1. theta = 0 is upright. The swing-up is over long before its 200 steps are.
system:
  dt: 0.05
  states:
    theta: {range: [-pi, pi], edge: wrap}
    omega: {range: [-8, 8]}
  actions:
    torque: {range: [-2, 2]}
  let:
    new_omega: clip(omega + (15 * sin(theta) + 3 * torque) * dt, -8, 8)
  next:
    theta: theta + new_omega * dt
    omega: new_omega
reward:
  running: -(theta^2 + 0.1 * omega^2 + 0.001 * torque^2)
grid: {theta: 1200, omega: 1201}
solver: {interpolation: multilinear}   # the value jumps wherever a start needs one more swing
starts:
  - {theta: pi, omega: 0}
