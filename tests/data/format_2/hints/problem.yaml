system:
  states:
    done:
      values: [0, 1]
  next: {done: 1}
  actions:
    m1:
      range: [0, 2000]
    m2:
      range: [0, 2000]
    m3:
      range: [0, 2000]
  constraints: [2.9*log((1+m3+m2+m1)/(1+m3+m2+0.08*m1))+3.3*log((1+m3+m2)/(1+m3+0.1*m2))+4.4*log((1+m3)/(1+0.13*m3))>=11.5]
cost: {running: m1+m2+m3}
horizon: 1
starts:
- {done: 0}
name: hints
