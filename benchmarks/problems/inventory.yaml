description: Two products that share a delivery charge, on a million states. Orders come in pallets of 40.
system:
  states:
    a: {range: [-200, 799], integer: true, edge: clip}
    b: {range: [-200, 799], integer: true, edge: clip}
  actions:
    order_a: {range: [0, 400], integer: true}
    order_b: {range: [0, 400], integer: true}
  noise:
    demand_a: {distribution: poisson, mean: 40}
    demand_b: {distribution: poisson, mean: 60}
  let:
    left_a: a + order_a - demand_a
    left_b: b + order_b - demand_b
  next: {a: left_a, b: left_b}
cost:
  running: >
    500 * (order_a + order_b > 0) + 50 * (order_a > 0) + 50 * (order_b > 0)
    + max(left_a, 0) + 9 * max(-left_a, 0) + max(left_b, 0) + 9 * max(-left_b, 0)
discount: 0.98
grid: {order_a: 11, order_b: 11}
solver: {tolerance: 1e-2}
starts:
  - {a: 0, b: 0}
