system:
  states:
    x:
      range: [-2, 2]
    v:
      range: [-2, 2]
  actions:
    u:
      range: [-1, 1]
  next: {x: x + 0.3 * v, v: v + 0.3 * u}
  final: [abs(x) <= 0.02]
cost: {running: u^2 + 0.1 * x^4}
horizon: 8
grid: {x: 11, v: 11}
starts:
- {x: 1, v: 0}
name: plan
solver: {policy: plan, max_seconds: 2}
