description: Orders take three weeks to arrive, and demand that is not met is lost. Least cost a week in the long run.
parameters: {holding: 1, penalty: 9}
system:
  states:
    stock: {range: [0, 40], integer: true, edge: clip}
    due_next: {range: [0, 15], integer: true}
    due_later: {range: [0, 15], integer: true}
  actions:
    order: {range: [0, 15], integer: true}
  noise:
    demand: {distribution: poisson, mean: 5}
  next:
    stock: max(stock - demand, 0) + due_next
    due_next: due_later
    due_later: order
cost:
  running: holding * max(stock - demand, 0) + penalty * max(demand - stock, 0)
criterion: average
starts:
  - {stock: 10, due_next: 5, due_later: 5}
