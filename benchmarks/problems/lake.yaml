description: Farm runoff pays, but it fills a lake's water and mud with phosphorus, and storms vary the load.
system:
  states:
    water: {range: [0, 4], edge: clip}
    mud: {range: [0, 10], edge: clip}
  actions:
    load: {range: [0.02, 0.8]}
  noise:
    storm: {distribution: normal, std: 0.15}
    settling: {distribution: normal, std: 0.3}
  let:
    released: 0.1 * mud * water^2 / (1 + water^2)
  next:
    water: 0.5 * water + load + released + storm
    mud: 0.95 * mud + 0.3 * water - released + settling
reward:
  running: log(load) - 0.5 * water^2
discount: 0.95
grid: {water: 40, mud: 40}
starts:
  - {water: 1, mud: 5}
