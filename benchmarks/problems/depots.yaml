description: Five depots order stock against uncertain demand, and share one lorry.
parameters: {usual: [3, 4, 5, 4, 2], price: [1, 1.2, 0.9, 1.1, 1.3]}
system:
  states:
    stock: {size: 5, range: [-40, 60], edge: extend}
  actions:
    order: {size: 5, range: [0, 12]}
  noise:
    trade: {values: [0.5, 1, 1.6], probabilities: [0.3, 0.5, 0.2]}
  next:
    stock: stock + order - trade * usual
  constraints:
    - sum(order) <= 21
cost:
  running: price @ order + sum(max(0.2 * stock, -3 * stock))
horizon: 12
starts:
  - {stock: [2, 2, 2, 2, 2]}
