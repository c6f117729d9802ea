description: Trade a gas cavern daily from April to March. It fills slower when full, and empties slower when low.
parameters: {fee: 0.02}
system:
  states:
    stored: {range: [0, 100]}
    surprise: {range: [-0.8, 0.8], edge: clip}
  actions:
    injected: {range: ["-min(stored, 1 + 0.02 * stored)", "min(100 - stored, 1.5 - 0.007 * stored)"]}
  noise:
    news: {distribution: normal, std: 0.04}
  let:
    price: 3 * exp(surprise - 0.2 * sin(2 * pi * step / 365))
  next:
    stored: stored + injected
    surprise: 0.97 * surprise + news
reward:
  running: -price * injected - fee * abs(injected)
discount: exp(-0.05 / 365)
horizon: 365
starts:
  - {stored: 0, surprise: 0}
