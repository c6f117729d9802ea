description: A home battery beside solar panels, over two days of hourly prices. The cost is the bill in euros.
parameters:
  price: {file: home_battery.csv, column: price}   # euros a kWh bought
  load: {file: home_battery.csv, column: load}     # kW
  solar: {file: home_battery.csv, column: solar}   # kW
  feed_in: 0.06      # euros a kWh sold
  wear: 0.02         # euros a kWh discharged
  capacity: 10       # kWh
  most_power: 3      # kW
  efficiency: 0.95   # each way
system:
  states:
    charge: {range: [0, capacity]}
  actions:
    power: {range: [-most_power, most_power]}   # positive charges the battery
  let:
    bought: load[step] - solar[step] + power
  next:
    charge: charge + (efficiency * power if power > 0 else power / efficiency)
  final:
    - charge >= capacity / 2
cost:
  running: (price[step] if bought > 0 else feed_in) * bought + wear * max(-power, 0)
horizon: len(price)
starts:
  - {charge: 5}
