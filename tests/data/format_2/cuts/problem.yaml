description: Four reservoirs in two valleys, a coal plant and a gas plant. Meet a year's demand at least cost.
parameters:
  usual_inflow: [14, 16, 30, 55, 70, 48, 26, 16, 14, 20, 24, 18]
  demand: [215, 205, 190, 170, 160, 160, 170, 175, 170, 180, 195, 210]
system:
  states:
    north_high:
      range: [0, 180]
      edge: [forbid, clip]
    north_low:
      range: [0, 60]
      edge: [forbid, clip]
    south_high:
      range: [0, 120]
      edge: [forbid, clip]
    south_low:
      range: [0, 40]
      edge: [forbid, clip]
    weather:
      values: [0.65, 1.3]
      transition:
      - [0.8, 0.2]
      - [0.25, 0.75]
  actions:
    north_first:
      range: [0, 50]
    north_second:
      range: [0, 65]
    south_first:
      range: [0, 35]
    south_second:
      range: [0, 45]
    coal:
      range: [20, 60]
  noise:
    north_rain:
      values: [0.6, 1, 1.4]
      probabilities: [0.3, 0.4, 0.3]
    south_rain:
      values: [0.4, 1, 1.6]
      probabilities: [0.3, 0.4, 0.3]
  let: {inflow: 'weather * usual_inflow[step]', gas: 'max(demand[step] - north_first - north_second - south_first - south_second
      - coal, 0)'}
  next: {north_high: north_high - north_first + north_rain * inflow, north_low: north_low + north_first - north_second + 0.2
      * north_rain * inflow, south_high: south_high - south_first + 0.6 * south_rain * inflow, south_low: south_low + south_first
      - south_second + 0.15 * south_rain * inflow}
  final:
  - {holds: north_high >= 90, price: 150}
  - {holds: south_high >= 60, price: 150}
cost: {running: '30 * coal + 70 * gas + 330 * max(gas - 40, 0)'}
horizon: 3
starts:
- {north_high: 90, north_low: 30, south_high: 60, south_low: 20, weather: 0.65}
name: cuts
