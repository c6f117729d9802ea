description: Five depots order stock against uncertain demand, for ever. They share one lorry, and pay dearly for rush deliveries.
parameters: {usual: [3, 4, 5, 4, 2], price: [1, 1.2, 0.9, 1.1, 1.3]}
system:
  states:
    stock: {size: 5, range: [-40, 60], edge: forbid}
  actions:
    order: {size: 5, range: [0, 12]}
    rush: {size: 5, range: [0, 12]}
  noise:
    trade: {values: [0.5, 1, 1.6], probabilities: [0.3, 0.5, 0.2]}
  next:
    stock: stock + order + rush - trade * usual
  constraints:
    - sum(order) <= 21
cost:
  running: price @ order + 20 * sum(rush) + sum(max(0.2 * stock, -3 * stock))
discount: 0.99
starts:
  - {stock: [2, 2, 2, 2, 2]}
