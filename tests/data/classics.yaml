# Textbook problems solved with default settings. Each answer was found without dp, as `source` says.
# A `coarse` one has a grid or a step too wide to come within 2%.

- name: cake_log
  value: -79.4060973
  source: closed form, log cake eating
  spec: |
    system:
      states: {w: {range: [0, 1]}}
      actions: {c: {range: [0, w]}}
      next: {w: w - c}
    reward: {running: log(c)}
    discount: 0.95
    starts: [{w: 1}]

- name: cake_sqrt
  value: 7.08881205
  source: closed form sqrt(w/(1-b^2))
  spec: |
    system:
      states: {w: {range: [0, 1]}}
      actions: {c: {range: [0, w]}}
      next: {w: w - c}
    reward: {running: sqrt(c)}
    discount: 0.99
    starts: [{w: 1}]

- name: cake_finite
  value: 32.1887582
  source: 'equal shares: 20 log(100/20)'
  spec: |
    system:
      states: {w: {range: [0, 100]}}
      actions: {c: {range: [0, w]}}
      next: {w: w - c}
    reward: {running: log(c)}
    horizon: 20
    starts: [{w: 100}]

- name: cake_crra
  value: -83.6353371
  source: CRRA 2 closed form -1/(k^2 w); the lower bound is not felt
  spec: |
    system:
      states: {w: {range: [0.001, 20]}}
      actions: {c: {range: [1e-6, w]}}
      next: {w: 1.03 * (w - c)}
    reward: {running: -1 / c}
    discount: 0.96
    starts: [{w: 10}]

- name: mccall
  value: 5007.08827
  source: reservation-value equation by brentq
  spec: |
    system:
      states: {w: {range: [0, 200], edge: clip}}
      actions: {choice: {values: [reject, accept]}}
      noise: {offer: {distribution: lognormal, mean: 3, std: 0.5}}
      next: {w: offer}
    reward:
      running: 10
      stop: [{when: choice == accept, value: w / (1 - 0.99)}]
    discount: 0.99
    starts: [{w: 15}]

- name: rust_bus
  value: 3253.44442
  source: best threshold policy by linear solves
  spec: |
    system:
      states: {x: {range: [0, 89], integer: true, edge: clip}}
      actions: {d: {values: [keep, replace]}}
      noise: {j: {values: [0, 1, 2], probabilities: [0.35, 0.6, 0.05]}}
      next: {x: (x if d == keep else 0) + j}
    cost: {running: 10 if d == replace else 0.0078 * x}
    discount: 0.9999
    starts: [{x: 0}]

- name: huggett
  value: -122.113484
  source: endogenous grid method, 3000 points
  spec: |
    system:
      states:
        a: {range: [0, 40]}
        y: {values: [0.2, 1], transition: [[0.5, 0.5], [0.075, 0.925]]}
      actions: {c: {range: [0.001, 1.008 * a + y]}}
      next: {a: 1.008 * a + y - c}
    reward: {running: -1 / c}
    discount: 0.99
    starts: [{a: 0, y: 0.2}]

- name: kelly
  value: 5.00788046
  source: log w + N g, f = 0.2
  spec: |
    system:
      states: {w: {range: [0.01, 10000], edge: extend}}
      actions: {f: {range: [0, 0.99]}}
      noise: {win: {values: [1, -1], probabilities: [0.6, 0.4]}}
      next: {w: w * (1 + f * win)}
    reward: {terminal: log(w)}
    horizon: 20
    starts: [{w: 100}]

- name: ruin_duration
  value: 250000.0
  source: 'fair walk: k(N-k)'
  spec: |
    system:
      states: {x: {range: [0, 1000], integer: true}}
      noise: {win: {values: [1, -1]}}
      next: {x: x + win}
    cost:
      running: 1
      stop: [{when: x == 0 or x == 1000}]
    starts: [{x: 500}]

- name: faustmann
  value: 2449.10814
  source: max over the rotation age
  spec: |
    system:
      states: {age: {range: [0, 200], edge: clip}}
      actions: {cut: {values: [0, 1]}}
      next: {age: 1 if cut else age + 1}
    reward: {running: cut * (40 * 500 * (1 - exp(-0.03 * age))^3 - 1000)}
    discount: 0.97
    starts: [{age: 0}]

- name: hotelling
  value: 35442.4361
  source: Hotelling rule by quadrature, with no discount inside a step
  spec: |
    system:
      dt: 0.05
      states: {S: {range: [0, 1000]}}
      actions: {q: {range: [0, 100]}}
      derivatives: {S: -q}
    reward: {running: q * (100 - q)}
    discount: exp(-0.05 * dt)
    starts: [{S: 1000}]

- name: real_option
  value: 0.249949662
  source: Dixit-Pindyck (0.25 in continuous time); fine convolution
  spec: |
    system:
      dt: 0.02
      states: {V: {range: [0, 5], edge: clip}}
      actions: {invest: {values: [0, 1]}}
      noise: {z: {distribution: normal, std: 1}}
      next: {V: V * exp(-0.02 * dt + 0.2 * sqrt(dt) * z)}
    reward:
      stop: [{when: invest == 1, value: V - 1}]
    discount: exp(-0.04 * dt)
    starts: [{V: 1}]

- name: max_call
  value: 13.902
  source: Andersen-Broadie two-asset Bermudan max call, S=100
  spec: |
    system:
      dt: 1/3
      states:
        a: {range: [10, 500], edge: extend}
        b: {range: [10, 500], edge: extend}
      actions: {ex: {values: [0, 1]}}
      noise:
        z1: {distribution: normal, std: 1}
        z2: {distribution: normal, std: 1}
      next:
        a: a * exp(-0.07 * dt + 0.2 * sqrt(dt) * z1)
        b: b * exp(-0.07 * dt + 0.2 * sqrt(dt) * z2)
    reward:
      terminal: max(max(a, b) - 100, 0)
      stop: [{when: ex == 1, value: "max(a, b) - 100"}]
    horizon: 9
    discount: exp(-0.05 * dt)
    starts: [{a: 100, b: 100}]

- name: digital_option
  value: 0.353860954
  source: Black-Scholes cash-or-nothing
  spec: |
    system:
      dt: 1/252
      states: {S: {range: [0, 400], edge: extend}}
      noise: {z: {distribution: normal, std: 1}}
      next: {S: S * exp(0.03 * dt + 0.2 * sqrt(dt) * z)}
    reward: {terminal: S > 110}
    horizon: 252
    discount: exp(-0.05 * dt)
    starts: [{S: 100}]

- name: secretary
  value: 0.371042779
  source: closed form, n = 100
  spec: |
    system:
      states: {best: {values: [0, 1]}}
      actions: {hire: {values: [0, 1]}}
      noise: {nxt: {values: [0, 1], probabilities: [1 - 1 / (step + 2), 1 / (step + 2)]}}
      next: {best: nxt}
    reward:
      stop: [{when: hire == 1, value: best * (step + 1) / 100}]
    horizon: 100
    starts: [{best: 1}]

- name: house_selling
  value: 0.95527864
  source: 'uniform offers with cost c and no discount: 1 - sqrt(2c)'
  spec: |
    system:
      states: {offer: {range: [0, 1]}}
      actions: {sell: {values: [0, 1]}}
      noise: {w: {distribution: uniform, low: 0, high: 1}}
      next: {offer: w}
    reward:
      running: -0.001
      stop: [{when: sell == 1, value: offer}]
    starts: [{offer: 0}]

- name: mm1_heavy
  value: 48.9798572
  source: truncated geometric mean, load 0.98
  spec: |
    system:
      states: {n: {range: [0, 500], integer: true, edge: clip}}
      noise: {e: {values: [1, -1, 0], probabilities: [0.49, 0.5, 0.01]}}
      next: {n: n + e}
    cost: {running: n}
    criterion: average
    starts: [{n: 0}]

- name: ss_zheng
  value: 35.022
  source: Veinott-Wagner / Zheng-Federgruen, Poisson 10, h=1 p=9 K=64
  spec: |
    system:
      states: {x: {range: [-40, 100], integer: true, edge: clip}}
      actions: {q: {range: [0, 100 - x], integer: true}}
      noise: {d: {distribution: poisson, mean: 10}}
      next: {x: x + q - d}
    cost: {running: "64 * (q > 0) + max(x + q - d, 0) + 9 * max(d - x - q, 0)"}
    criterion: average
    starts: [{x: 0}]

- name: base_stock
  value: 35.0996664
  source: newsvendor cost (h+p) sigma phi(z)
  spec: |
    system:
      states: {x: {range: [-200, 400], edge: clip}}
      actions: {q: {range: [0, 400]}}
      noise: {d: {distribution: normal, mean: 100, std: 20}}
      next: {x: x + q - d}
    cost: {running: "max(x + q - d, 0) + 9 * max(d - x - q, 0)"}
    criterion: average
    starts: [{x: 0}]

- name: eoq
  value: 11.4823529
  source: best whole cycle length
  spec: |
    system:
      states: {x: {range: [0, 300]}}
      actions: {q: {range: [0, 300]}}
      next: {x: x + q - 7}
    cost: {running: 100 * (q > 0) + 0.1 * (x + q - 7)}
    criterion: average
    starts: [{x: 0}]

- name: wagner_whitin
  value: 864.0
  source: Wagner and Whitin 1958
  spec: |
    parameters: {d: [69, 29, 36, 61, 61, 26, 34, 67, 45, 67, 79, 56], setup: [85, 102, 102, 101, 98, 114, 105, 86, 119, 110, 98, 114]}
    system:
      states: {x: {range: [0, 630]}}
      actions: {q: {range: [0, 630]}}
      next: {x: "x + q - d[step]"}
    cost: {running: "setup[step] * (q > 0) + x + q - d[step]"}
    horizon: 12
    starts: [{x: 0}]

- name: dynamic_pricing
  value: 3054.63111
  source: Gallego-van Ryzin recursion with exponential demand
  spec: |
    system:
      states: {seats: {range: [0, 20], integer: true}}
      actions: {price: {range: [0, 1000]}}
      let: {p: 0.2 * exp(-price / 100) * (seats > 0)}
      noise: {sale: {values: [0, 1], probabilities: [1 - p, p]}}
      next: {seats: seats - sale}
    reward: {running: price * sale}
    horizon: 500
    starts: [{seats: 20}]

- name: fuller
  value: 0.764
  source: 'Fuller: 0.7640 x^(5/2) from (1, 0)'
  spec: |
    system:
      dt: 0.01
      states: {x: {range: [-2, 2]}, v: {range: [-2, 2]}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: v, v: u}
    cost: {running: x^2}
    starts: [{x: 1, v: 0}]

- name: zermelo_const
  value: 3.61560597
  source: straight line in the moving frame
  spec: |
    system:
      dt: 0.02
      states: {x: {range: [-1, 6]}, y: {range: [-1, 5]}}
      actions: {h: {range: [-pi, pi]}}
      derivatives: {x: cos(h) + 0.5, y: sin(h)}
    cost:
      running: 1
      stop: [{when: "hypot(x - 4, y - 3) <= 0.1"}]
    starts: [{x: 0, y: 0}]

- name: brachistochrone
  value: 0.800304816
  source: 'cycloid to a vertical line: sqrt(pi L / g)'
  spec: |
    system:
      dt: 0.005
      states: {x: {range: [0, 2.1]}, v: {range: [0, 8]}}
      actions: {th: {range: [0, pi]}}
      derivatives: {x: v * sin(th), v: 9.81 * cos(th)}
    cost:
      running: 1
      stop: [{when: x >= 2}]
    starts: [{x: 0, v: 0}]

- name: bryson_denham
  value: 3.78337466
  source: the stated quadratic programme by SLSQP
  spec: |
    system:
      dt: 0.02
      states: {x: {range: [-0.05, 1/9]}, v: {range: [-1.5, 1.5]}}
      actions: {u: {range: [-10, 10]}}
      derivatives: {x: v, v: u}
      final: [abs(x) <= 0.01, abs(v + 1) <= 0.01]
    cost: {running: 0.5 * u^2}
    horizon: 50
    starts: [{x: 0, v: 1}]

- name: vanderpol
  value: 2.87547942
  source: direct shooting, 7 s
  spec: |
    system:
      dt: 0.1
      states: {a: {range: [-2, 2]}, b: {range: [-2, 2]}}
      actions: {u: {range: [-0.75, 1]}}
      derivatives: {a: (1 - b^2) * a - b + u, b: a}
    cost: {running: a^2 + b^2 + u^2}
    starts: [{a: 0, b: 1}]

- name: round_obstacle
  value: 6.23652807
  source: two tangents and an arc
  spec: |
    system:
      dt: 0.02
      states: {x: {range: [-4, 4]}, y: {range: [-4, 4]}}
      actions: {h: {range: [-pi, pi]}}
      derivatives: {x: cos(h), y: sin(h)}
      constraints: [x^2 + y^2 >= 1]
    cost:
      running: 1
      stop: [{when: (x - 3)^2 + y^2 <= 0.01}]
    starts: [{x: -3, y: 0}]

- name: snell
  value: 4.95440024
  source: Snell law
  spec: |
    system:
      dt: 0.01
      states: {x: {range: [-0.5, 2.5]}, y: {range: [-1.5, 1.5]}}
      actions: {h: {range: [-pi, pi]}}
      let: {speed: 1 if y > 0 else 1/3}
      derivatives: {x: speed * cos(h), y: speed * sin(h)}
    cost:
      running: 1
      stop: [{when: "hypot(x - 2, y + 1) <= 0.05"}]
    starts: [{x: 0, y: 1}]

- name: slow_mode
  value: 500.414315
  source: Riccati; one mode has time constant 1000
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [-2, 2]}, y: {range: [-2, 2]}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: -0.001 * x, y: u - y}
    cost: {running: x^2 + y^2 + u^2}
    grid: {x: 41, y: 41}
    starts: [{x: 1, y: 1}]

- name: room_setpoint
  value: 178.668358
  source: direct shooting
  spec: |
    system:
      dt: 0.5
      states: {T: {range: [5, 35]}}
      actions: {u: {range: [0, 2]}}
      derivatives: {T: (10 - T) / 10 + u}
    cost: {running: (T - 21.3)^2 + u^2}
    discount: 0.95
    starts: [{T: 12}]

- name: room_total
  status: unbounded
  source: the steady cost is positive (0.00128 a second)
  spec: |
    system:
      dt: 0.01
      states: {T: {range: [5, 35]}}
      actions: {u: {range: [0, 2]}}
      derivatives: {T: (10 - T) / 10 + u}
    cost: {running: (T - 21.3)^2 + 0.001 * u^2}
    starts: [{T: 12}]

- name: cruise_small_dt
  value: 95.1249257
  source: Riccati about the set point
  spec: |
    system:
      dt: 0.001
      states: {v: {range: [0, 50]}}
      actions: {F: {range: [-20000, 20000]}}
      derivatives: {v: (F - 50 * v) / 1000}
    cost: {running: (v - 27.78)^2 + 1e-6 * (F - 50 * 27.78)^2}
    grid: {v: 101}
    starts: [{v: 17.78}]

- name: exit_time
  value: 4.07403314
  source: Brownian exit with the Siegmund correction
  spec: |
    system:
      dt: 0.001
      states: {x: {range: [-1, 1], edge: clip}}
      noise: {w: {distribution: normal, std: 1}}
      next: {x: x + 0.5 * sqrt(dt) * w}
    cost:
      running: dt
      stop: [{when: abs(x) >= 1}]
    starts: [{x: 0}]

- name: sir
  value: 46.3412225
  source: direct shooting
  spec: |
    system:
      dt: 1
      states: {S: {range: [0, 1]}, I: {range: [0, 1]}}
      actions: {u: {range: [0, 0.8]}}
      derivatives: {S: -0.3 * (1 - u) * S * I, I: 0.3 * (1 - u) * S * I - 0.1 * I}
    cost: {running: 10 * I + u^2}
    horizon: 100
    starts: [{S: 0.99, I: 0.01}]

- name: triple_lq
  value: 2.41459078
  source: Riccati
  coarse: true
  spec: |
    system:
      dt: 0.05
      states: {x: {range: [-2, 2]}, v: {range: [-2, 2]}, a: {range: [-2, 2]}}
      actions: {u: {range: [-3, 3]}}
      derivatives: {x: v, v: a, a: u}
    cost: {running: x^2 + v^2 + a^2 + u^2}
    grid: {x: 20, v: 20, a: 20}
    starts: [{x: 1, v: 0, a: 0}]

- name: sat_tiny
  value: 1.22615943e-11
  source: direct shooting, scaled
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [-5, 5]}, v: {range: [-4, 4]}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: v, v: u}
    cost: {running: 1e-12 * (x^2 + 0.1 * u^2)}
    starts: [{x: 3, v: 0}]

- name: sat_huge
  value: 1.22615943e+16
  source: direct shooting, scaled
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [-5, 5]}, v: {range: [-4, 4]}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: v, v: u}
    cost: {running: 1e15 * (x^2 + 0.1 * u^2)}
    starts: [{x: 3, v: 0}]

- name: sat_offset
  value: 1000012.26
  source: direct shooting plus the constant
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [-5, 5]}, v: {range: [-4, 4]}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: v, v: u}
    cost: {running: 1000 + x^2 + 0.1 * u^2}
    discount: 0.9999
    starts: [{x: 3, v: 0}]

- name: bang_quadratic
  status: unbounded
  source: with u = -1 or 1 the state chatters for ever at a positive cost
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [-5, 5]}, v: {range: [-4, 4]}}
      actions: {u: {values: [-1, 1]}}
      derivatives: {x: v, v: u}
    cost: {running: x^2 + v^2}
    starts: [{x: 3, v: 0}]

- name: l1_fuel
  value: 46.7
  source: move at full speed
  spec: |
    system:
      states: {x: {range: [-10, 10]}}
      actions: {u: {range: [-0.3, 0.3]}}
      next: {x: x + u}
    cost: {running: abs(x - 1.234) + 0.5 * abs(u)}
    starts: [{x: 6.234}]

- name: bouncing
  value: 2.21427194
  source: time to the fourth impact
  spec: |
    system:
      dt: 0.002
      states: {h: {range: [-0.1, 1.2]}, v: {range: [-5, 5]}, n: {range: [0, 4], integer: true}}
      derivatives: {h: v, v: -9.81}
      next: {n: n}
      events: [{when: h <= 0 and v < 0, set: {h: 0, v: -0.8 * v, n: n + 1}}]
    cost:
      running: 1
      stop: [{when: n == 4}]
    starts: [{h: 1, v: 0, n: 0}]

- name: ramsey_cont
  value: -23.318105
  source: 'starts at the steady state: u(c*) dt / (1 - discount)'
  spec: |
    system:
      dt: 0.1
      states: {k: {range: [0.1, 15]}}
      actions: {c: {range: [0.01, 5]}}
      derivatives: {k: k^0.3 - 0.05 * k - c}
    reward: {running: -1 / c}
    discount: exp(-0.03 * dt)
    starts: [{k: (0.3 / 0.08)^(1 / 0.7)}]

- name: lqg_average
  value: 1.0050125
  source: Riccati times the noise variance
  spec: |
    system:
      dt: 0.01
      states: {x: {range: [-6, 6], edge: clip}}
      actions: {u: {range: [-10, 10]}}
      noise: {w: {distribution: normal, std: 0.1}}
      next: {x: x + dt * u + w}
    cost: {running: x^2 + u^2}
    criterion: average
    grid: {x: 61}
    starts: [{x: 0}]

- name: frozen_lake
  value: 0.823529412
  source: 'FrozenLake 4x4, chance of the goal: 14/17'
  spec: |
    parameters:
      hole: [[0,0,0,0],[0,1,0,1],[0,0,0,1],[1,0,0,0]]
      dr: [0, 1, 0, -1]
      dc: [-1, 0, 1, 0]
    system:
      states: {r: {range: [0, 3], integer: true, edge: clip}, c: {range: [0, 3], integer: true, edge: clip}}
      actions: {a: {values: [left, down, right, up]}}
      noise: {slip: {values: [-1, 0, 1]}}
      let: {d: (a + slip) % 4}
      next: {r: "r + dr[d]", c: "c + dc[d]"}
    reward:
      stop: [{when: r == 3 and c == 3, value: 1}, {when: "hole[r][c]"}]
    starts: [{r: 0, c: 0}]

- name: reach_only
  value: 1.0
  source: 'a goal worth 1, no step cost, no discount: the policy must still go there'
  spec: |
    system:
      states: {r: {range: [0, 9], integer: true, edge: clip}, c: {range: [0, 9], integer: true, edge: clip}}
      actions: {a: {values: [left, down, right, up]}}
      next: {r: r + (a == down) - (a == up), c: c + (a == right) - (a == left)}
    reward:
      stop: [{when: r == 9 and c == 9, value: 1}]
    starts: [{r: 0, c: 0}]

- name: windy
  value: 15.0
  source: Sutton and Barto, example 6.5
  spec: |
    parameters: {wind: [0,0,0,1,1,1,2,2,1,0]}
    system:
      states: {x: {range: [0, 9], integer: true, edge: clip}, y: {range: [0, 6], integer: true, edge: clip}}
      actions: {a: {values: [left, down, right, up]}}
      next: {x: x + (a == right) - (a == left), y: "y + (a == up) - (a == down) + wind[x]"}
    cost:
      running: 1
      stop: [{when: x == 7 and y == 3}]
    starts: [{x: 0, y: 3}]

- name: water_jugs
  value: 6.0
  source: '3 and 5 litres to 4: six moves'
  spec: |
    system:
      states: {a: {range: [0, 3], integer: true}, b: {range: [0, 5], integer: true}}
      actions: {m: {values: [fa, fb, ea, eb, ab, ba]}}
      let: {t: "(m == ab) * min(a, 5 - b) - (m == ba) * min(b, 3 - a)"}
      next: {a: 3 if m == fa else 0 if m == ea else a - t, b: 5 if m == fb else 0 if m == eb else b + t}
    cost:
      running: 1
      stop: [{when: b == 4}]
    starts: [{a: 0, b: 0}]

- name: jugs_impossible
  status: unbounded
  source: 2 and 6 litres never give 3
  spec: |
    system:
      states: {a: {range: [0, 2], integer: true}, b: {range: [0, 6], integer: true}}
      actions: {m: {values: [fa, fb, ea, eb, ab, ba]}}
      let: {t: "(m == ab) * min(a, 6 - b) - (m == ba) * min(b, 2 - a)"}
      next: {a: 2 if m == fa else 0 if m == ea else a - t, b: 6 if m == fb else 0 if m == eb else b + t}
    cost:
      running: 1
      stop: [{when: b == 3}]
    starts: [{a: 0, b: 0}]

- name: coupon
  value: 7485.47086
  source: n H(n)
  spec: |
    system:
      states: {k: {range: [0, 1000], integer: true}}
      noise: {new: {values: [0, 1], probabilities: [k / 1000, 1 - k / 1000]}}
      next: {k: k + new}
    cost:
      running: 1
      stop: [{when: k == 1000}]
    starts: [{k: 0}]

- name: mttf
  value: 5015000.0
  source: 'two units with repair: (3 l + m) / (2 l^2)'
  spec: |
    parameters: {l: 1e-4, m: 0.1}
    system:
      states: {down: {values: [0, 1, 2], transition: [[1 - 2*l, 2*l, 0], [m, 1 - l - m, l], [0, 0, 1]]}}
    cost:
      running: 1
      stop: [{when: down == 2}]
    starts: [{down: 0}]

- name: rare_failure_prob
  value: 0.5
  source: two rare ends, equally likely
  spec: |
    system:
      states: {s: {values: [ok, good, bad], transition: [[0.999998, 1e-6, 1e-6], [0, 1, 0], [0, 0, 1]]}}
    reward:
      stop: [{when: s == good, value: 1}, {when: s == bad}]
    starts: [{s: ok}]

- name: ruin_prob
  value: 0.11917492
  source: gambler ruin, p = 0.49
  spec: |
    system:
      states: {x: {range: [0, 100], integer: true}}
      noise: {win: {values: [1, -1], probabilities: [0.49, 0.51]}}
      next: {x: x + win}
    reward:
      stop: [{when: x == 100, value: 1}, {when: x == 0}]
    starts: [{x: 50}]

- name: sutton_gambler
  value: 0.16
  source: bold play from 25 with p = 0.4; a stake of 0 is allowed as in the book
  spec: |
    system:
      states: {x: {range: [0, 100], integer: true}}
      actions: {bet: {range: [0, "min(x, 100 - x)"], integer: true}}
      noise: {win: {values: [1, -1], probabilities: [0.4, 0.6]}}
      next: {x: x + bet * win}
    reward:
      stop: [{when: x == 100, value: 1}, {when: x == 0}]
    starts: [{x: 25}]

- name: pig_turn
  value: 8.14179489
  source: 'hold at 20: 8.1418'
  spec: |
    system:
      states: {t: {range: [-1, 100], integer: true, edge: clip}}
      actions: {hold: {values: [0, 1]}}
      noise: {die: {values: [1, 2, 3, 4, 5, 6]}}
      next: {t: -1 if die == 1 else t + die}
    reward:
      stop: [{when: t < 0}, {when: hold == 1, value: t}]
    starts: [{t: 0}]

- name: egg_drop
  value: 14.0
  source: 'two eggs, 100 floors: least n with n(n+1)/2 >= 100'
  spec: |
    system:
      states: {covered: {range: [0, 200], integer: true, edge: clip}, n: {range: [0, 30], integer: true, edge: clip}}
      next: {covered: covered + n + 1, n: n + 1}
    cost:
      running: 1
      stop: [{when: covered >= 100}]
    starts: [{covered: 0, n: 0}]

- name: tiger
  value: 19.3713684
  source: tiger POMDP, 19.37
  spec: |
    system:
      states: {b: {range: [0, 1]}}
      actions: {a: {values: [listen, left, right]}}
      let: {p: 0.85 * b + 0.15 * (1 - b)}
      noise: {hear: {values: [0, 1], probabilities: [1 - p, p]}}
      next: {b: 0.5 if a != listen else 0.85 * b / p if hear else 0.15 * b / (1 - p)}
    reward: {running: -1 if a == listen else 110 * b - 100 if a == right else 10 - 110 * b}
    discount: 0.95
    starts: [{b: 0.5}]

- name: wald_sprt
  value: 180.748742
  source: best symmetric threshold of the random walk
  spec: |
    system:
      states: {b: {range: [0, 1]}}
      actions: {a: {values: [sample, decide]}}
      let: {p: 0.55 * b + 0.45 * (1 - b)}
      noise: {head: {values: [0, 1], probabilities: [1 - p, p]}}
      next: {b: 0.55 * b / p if head else 0.45 * b / (1 - p)}
    cost:
      running: 1
      stop: [{when: a == decide, value: "1000 * min(b, 1 - b)"}]
    starts: [{b: 0.5}]

- name: age_replacement
  value: 0.0197404195
  source: renewal reward, Weibull, a step
  spec: |
    system:
      dt: 0.05
      states: {age: {range: [0, 30], edge: clip}}
      actions: {rep: {values: [0, 1]}}
      let: {a: 0 if rep else age, p: 1 - exp((a / 10)^3 - ((a + dt) / 10)^3)}
      noise: {fail: {values: [0, 1], probabilities: [1 - p, p]}}
      next: {age: 0 if fail else a + dt}
    cost: {running: rep + 10 * fail}
    criterion: average
    starts: [{age: 0}]

- name: naor
  value: 82.4128127
  source: best admission threshold
  spec: |
    system:
      states: {n: {range: [0, 200], integer: true, edge: clip}}
      actions: {admit: {values: [0, 1]}}
      noise: {e: {values: [arrive, serve, none], probabilities: [0.45, 0.5, 0.05]}}
      next: {n: n + admit * (e == arrive) - (e == serve)}
    reward: {running: 200 * admit * (e == arrive) - n}
    criterion: average
    starts: [{n: 0}]

- name: c_mu
  value: 4.66666667
  source: preemptive priority M/M/1, loads 0.4 and 0.4
  spec: |
    system:
      states: {a: {range: [0, 60], integer: true, edge: clip}, b: {range: [0, 60], integer: true, edge: clip}}
      actions: {s: {values: [0, 1]}}
      noise: {e: {values: [0, 1, 2], probabilities: [2/9, 2/9, 5/9]}}
      next: {a: a + (e == 0) - (e == 2 and s == 0), b: b + (e == 1) - (e == 2 and s == 1)}
    cost: {running: 2 * a + b}
    criterion: average
    starts: [{a: 0, b: 0}]

- name: lindley
  value: 4.05
  source: 'M/D/1-like slotted queue: rho^2 / (2 (1 - rho))'
  spec: |
    system:
      states: {w: {range: [0, 150], edge: clip}}
      noise: {a: {distribution: poisson, mean: 0.9}}
      next: {w: "max(w + a - 1, 0)"}
    cost: {running: w}
    criterion: average
    starts: [{w: 0}]

- name: gas_seasons
  value: 9.01326583
  source: periodic linear programme
  spec: |
    system:
      states: {s: {range: [0, 100]}}
      actions: {u: {range: [-1.3, 0.7]}}
      next: {s: s + u}
    reward: {running: -(30 + 20 * sin(2 * pi * step / 365)) * u - 0.5 * abs(u)}
    period: 365
    criterion: average
    starts: [{s: 0}]

- name: merton
  value: -0.810383755
  source: Samuelson closed form, CRRA 3
  spec: |
    system:
      states: {w: {range: [0.1, 10000], edge: extend}}
      actions: {c: {range: [0.001, 0.5]}, f: {range: [0, 1]}}
      noise: {R: {distribution: lognormal, mean: 0.06, std: 0.2}}
      next: {w: w * (1 - c) * (1.02 + f * (R - 1.02))}
    reward: {running: (c * w)^(-2) / -2}
    discount: 0.95
    grid: {w: {points: 200, spacing: log}}
    starts: [{w: 100}]

- name: brock_mirman
  value: -102.487263
  source: closed form
  spec: |
    system:
      states: {k: {range: [0.02, 0.6]}, z: {range: [-0.4, 0.4], edge: clip}}
      actions: {kn: {range: [0.02, "min(0.6, exp(z) * k^0.36 - 1e-6)"]}}
      noise: {e: {distribution: normal, std: 0.02}}
      next: {k: kn, z: 0.95 * z + e}
    reward: {running: log(exp(z) * k^0.36 - kn)}
    discount: 0.99
    starts: [{k: 0.1, z: 0}]

- name: almgren_chriss
  value: 153761.426
  source: linear system; everything must be sold
  spec: |
    system:
      states: {x: {range: [0, 1e6]}}
      actions: {n: {range: [0, 1e6]}}
      next: {x: x - n}
      final: [x == 0]
    cost: {running: 2.5e-6 * n^2 + 1e-8 * (x - n)^2}
    horizon: 50
    starts: [{x: 1e6}]

- name: min_energy_penalty
  value: 12.0120124
  source: direct shooting
  spec: |
    system:
      dt: 0.05
      states: {x: {range: [-0.5, 1.5]}, v: {range: [-1, 2]}}
      actions: {u: {range: [-10, 10]}}
      derivatives: {x: v, v: u}
    cost: {running: u^2, terminal: 1e4 * ((x - 1)^2 + v^2)}
    horizon: 20
    starts: [{x: 0, v: 0}]

- name: loan_payoff
  value: 360.0
  source: 'annuity: months to repay'
  spec: |
    system:
      states: {debt: {range: [0, 300000]}}
      actions: {pay: {range: [0, 1200]}}
      next: {debt: 1.005 * debt - pay}
    cost:
      running: 1
      stop: [{when: debt <= 0}]
    starts: [{debt: 200000}]

- name: perpetuity
  value: 1000000.0
  source: 1 / (1 - discount)
  spec: |
    system:
      states: {x: {range: [0, 1]}}
      actions: {u: {range: [0, 1]}}
      next: {x: 0.9 * x + 0.1 * u}
    reward: {running: 4 * x * (1 - x)}
    discount: 0.999999
    starts: [{x: 0.5}]

- name: two_masses
  value: 5.43633261
  source: Riccati, 4 states
  spec: |
    system:
      dt: 0.1
      states: {a: {range: [-3, 3]}, va: {range: [-3, 3]}, b: {range: [-3, 3]}, vb: {range: [-3, 3]}}
      actions: {u: {range: [-2, 2]}}
      derivatives: {a: va, va: -2 * a + b - 0.1 * va, b: vb, vb: a - b - 0.1 * vb + u}
    cost: {running: a^2 + va^2 + b^2 + vb^2 + u^2}
    starts: [{a: 1, va: 0, b: 0, vb: 0}]

- name: stabilise_unreachable
  status: infeasible
  source: x > 1 cannot be held with |u| <= 1
  spec: |
    system:
      dt: 0.01
      states: {x: {range: [-2, 2]}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: x + u}
    cost: {running: x^2 + u^2}
    starts: [{x: 1.05}]

- name: stabilise_barely
  value: 6.20845958
  source: saturated, then Riccati
  spec: |
    system:
      dt: 0.01
      states: {x: {range: [-2, 2]}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: x + u}
    cost: {running: x^2 + u^2}
    starts: [{x: 0.98}]

- name: cubic_decay
  value: 0.340316775
  source: HJB by quadrature; the rest is not hyperbolic
  spec: |
    system:
      dt: 0.01
      states: {x: {range: [-2, 2]}}
      actions: {u: {range: [-3, 3]}}
      derivatives: {x: -x^3 + u}
    cost: {running: x^4 + u^2}
    starts: [{x: 1}]

- name: ticket_day
  value: 496.411413
  source: a reward that starts after 700 steps
  spec: |
    system:
      states: {x: {range: [0, 10], edge: clip}}
      actions: {u: {range: [0, 0.01]}}
      next: {x: x + u}
    reward: {running: x >= 6.995}
    discount: 0.999
    starts: [{x: 0}]

- name: reach_continuous
  value: 1.0
  source: a goal worth 1, no step cost, no discount
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [0, 10], edge: clip}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: u}
    reward:
      stop: [{when: x >= 9, value: 1}]
    starts: [{x: 1}]

- name: reach_noisy
  value: 1.0
  source: slippery corridor, goal worth 1, staying is free
  spec: |
    system:
      states: {x: {range: [0, 20], integer: true, edge: clip}}
      actions: {u: {values: [0, -1, 1]}}
      noise: {ok: {values: [0, 1], probabilities: [0.2, 0.8]}}
      next: {x: x + u * ok}
    reward:
      stop: [{when: x == 20, value: 1}]
    starts: [{x: 0}]

- name: russell_norvig
  value: 0.705308
  source: '4x3 world, reward -0.04: 0.705'
  spec: |
    system:
      states: {x: {range: [1, 4], integer: true}, y: {range: [1, 3], integer: true}}
      actions: {a: {values: [0, 1, 2, 3]}}
      noise: {s: {values: [0, 1, 3], probabilities: [0.8, 0.1, 0.1]}}
      let:
        d: (a + s) % 4
        nx: clip(x + (d == 1) - (d == 3), 1, 4)
        ny: clip(y + (d == 0) - (d == 2), 1, 3)
        wall: nx == 2 and ny == 2
      next: {x: x if wall else nx, y: y if wall else ny}
    reward:
      running: -0.04
      stop: [{when: x == 4 and y == 3, value: 1}, {when: x == 4 and y == 2, value: -1}]
    starts: [{x: 1, y: 1}]

- name: wait_for_best
  value: 10.0
  source: 'free recall-less search with no discount: wait for the top offer'
  spec: |
    system:
      states: {w: {range: [1, 10], integer: true}}
      actions: {take: {values: [0, 1]}}
      noise: {o: {values: [1,2,3,4,5,6,7,8,9,10]}}
      next: {w: o}
    reward:
      stop: [{when: take == 1, value: w}]
    starts: [{w: 1}]

- name: walk_stopping
  value: 5.0
  source: 'concave majorant: fair walk, payoff x^2/10 on 0..10, reflecting nowhere'
  spec: |
    system:
      states: {x: {range: [0, 10], integer: true}}
      actions: {quit: {values: [0, 1]}}
      noise: {s: {values: [-1, 1]}}
      next: {x: x + s * (0 < x < 10)}
    reward:
      stop: [{when: quit == 1, value: x^2 / 10}]
    starts: [{x: 5}]

- name: mine_undiscounted
  value: 300.0
  source: sell the stock at a fixed margin, no discount; waiting is free
  spec: |
    system:
      states: {s: {range: [0, 100]}}
      actions: {q: {range: [0, "min(s, 5)"]}}
      next: {s: s - q}
    reward: {running: 3 * q}
    starts: [{s: 100}]

- name: toll_or_wait
  value: 0.0
  source: never moving costs nothing, so the least total is 0
  spec: |
    system:
      states: {x: {range: [0, 5], integer: true}}
      actions: {u: {values: [1, 0]}}
      next: {x: x + u}
    cost:
      running: u
      stop: [{when: x == 5}]
    starts: [{x: 0}]

- name: invest_then_gain
  value: 2.0
  source: pay 1 for 8 steps to collect 10; waiting is free
  spec: |
    system:
      states: {x: {range: [0, 8], integer: true}}
      actions: {u: {values: [0, 1]}}
      next: {x: x + u}
    reward:
      running: -u
      stop: [{when: x == 8, value: 10}]
    starts: [{x: 0}]

- name: borrow_trap
  value: 0.0
  source: 'take 1 now and repay 2 next step, or wait for free: best total 0'
  spec: |
    system:
      states: {s: {values: [idle, owing, done]}}
      actions: {a: {values: [wait, borrow]}}
      next: {s: done if s != idle else owing if a == borrow else idle}
    reward:
      running: 1 if s == idle and a == borrow else -2 if s == owing else 0
      stop: [{when: s == done}]
    starts: [{s: idle}]

- name: multichain
  value: 2.0
  source: 'two absorbing classes: pay 1000 once for a cost of 2 a step, not 3'
  spec: |
    system:
      states: {s: {values: [old, new]}}
      actions: {buy: {values: [0, 1]}}
      next: {s: new if buy else s}
    cost: {running: (3 if s == old else 2) + 1000 * buy}
    criterion: average
    starts: [{s: old}]

- name: upgrade_discounted
  value: 21001.0
  source: pay 1000 once
  spec: |
    system:
      states: {s: {values: [old, new]}}
      actions: {buy: {values: [0, 1]}}
      next: {s: new if buy else s}
    cost: {running: (3 if s == old else 2) + 1000 * buy}
    discount: 0.9999
    starts: [{s: old}]

- name: msy
  value: 125.0
  source: maximum sustainable yield rK/4
  spec: |
    system:
      states: {x: {range: [0, 1200]}}
      actions: {h: {range: [0, x]}}
      let: {s: x - h}
      next: {x: s + 0.5 * s * (1 - s / 1000)}
    reward: {running: h}
    criterion: average
    starts: [{x: 20}]

- name: thermostat
  value: 0.18
  source: best symmetric switching cycle (even lengths)
  spec: |
    system:
      states: {T: {range: [17, 23]}, was: {values: [0, 1]}}
      actions: {on: {values: [0, 1]}}
      next: {T: T + (0.1 if on else -0.1), was: on}
    cost: {running: (T - 20)^2 + (on != was)}
    criterion: average
    starts: [{T: 20, was: 0}]

- name: dubins_uturn
  value: 3.04159265
  source: half circle of radius 1, less the goal radius
  coarse: true
  spec: |
    system:
      dt: 0.05
      states: {x: {range: [-3, 3]}, y: {range: [-2, 4]}, h: {range: [-pi, pi], edge: wrap}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: cos(h), y: sin(h), h: u}
    cost:
      running: 1
      stop: [{when: "hypot(x, y - 2) <= 0.1"}]
    grid: {x: 41, y: 41, h: 36}
    starts: [{x: 0, y: 0, h: 0}]

- name: slit
  value: 11.2871608
  source: through the gap in a wall
  spec: |
    system:
      dt: 0.05
      states: {x: {range: [-6, 6]}, y: {range: [-5, 5]}}
      actions: {h: {range: [-pi, pi]}}
      derivatives: {x: cos(h), y: sin(h)}
      constraints: [abs(x) >= 0.1 or abs(y - 3) <= 0.2]
    cost:
      running: 1
      stop: [{when: "hypot(x - 5, y) <= 0.2"}]
    starts: [{x: -5, y: 0}]

- name: tank_drain
  value: 7.6
  source: Torricelli
  spec: |
    system:
      dt: 0.1
      states: {h: {range: [0, 4], edge: clip}}
      actions: {valve: {range: [0, 1]}}
      derivatives: {h: -0.5 * valve * sqrt(h)}
    cost:
      running: 1
      stop: [{when: h <= 0.01}]
    starts: [{h: 4}]

- name: tank_level
  value: 0.88869556
  source: direct shooting
  spec: |
    system:
      dt: 0.1
      states: {h: {range: [0, 4]}}
      actions: {q: {range: [0, 2]}}
      derivatives: {h: q - 0.5 * sqrt(h)}
    cost: {running: (h - 2)^2 + 0.1 * (q - 0.5 * sqrt(2))^2}
    starts: [{h: 0.5}]

- name: sethi
  value: 6.8003485
  source: direct shooting
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [0, 1]}}
      actions: {u: {range: [0, 2]}}
      derivatives: {x: u * sqrt(1 - x) - 0.1 * x}
    reward: {running: x - u^2}
    horizon: 100
    starts: [{x: 0.1}]

- name: gompertz
  value: 20.5746411
  source: Lenhart and Workman chemotherapy, direct shooting
  spec: |
    system:
      dt: 0.2
      states: {N: {range: [0.001, 1]}}
      actions: {u: {range: [0, 10]}}
      derivatives: {N: 0.3 * N * log(1 / N) - 0.45 * u * N}
    cost: {running: 3 * N^2 + u^2}
    horizon: 100
    starts: [{N: 0.975}]

- name: bees
  value: 20.0855369
  source: 'reinvest until T - 1, then consume: e^(T-1)'
  spec: |
    system:
      dt: 0.01
      states: {x: {range: [0, 60]}}
      actions: {u: {range: [0, 1]}}
      derivatives: {x: u * x}
    reward: {running: (1 - u) * x}
    horizon: 400
    starts: [{x: 1}]

- name: catalyst
  value: 0.048056
  source: COPS catalyst mixing
  spec: |
    system:
      dt: 0.01
      states: {a: {range: [0, 1]}, b: {range: [0, 1]}}
      actions: {u: {range: [0, 1]}}
      derivatives: {a: u * (10 * b - a), b: u * (a - 10 * b) - (1 - u) * b}
    reward: {terminal: 1 - a - b}
    horizon: 100
    starts: [{a: 1, b: 0}]

- name: wide_action
  value: 1.00041658
  source: Riccati; bounds of a million stand for none
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [-2, 2]}}
      actions: {u: {range: [-1e6, 1e6]}}
      derivatives: {x: u}
    cost: {running: x^2 + u^2}
    grid: {x: 101}
    starts: [{x: 1}]

- name: deadband
  value: 42.0
  source: steps outside the band
  spec: |
    system:
      states: {x: {range: [-5, 5]}}
      actions: {u: {range: [-0.07, 0.07]}}
      next: {x: x + u}
    cost: {running: abs(x) > 0.1}
    starts: [{x: 3}]

- name: barrier_call
  value: 3.8219055
  source: up-and-out call by fine convolution
  spec: |
    system:
      dt: 0.02
      states: {S: {range: [20, 200], edge: clip}}
      noise: {z: {distribution: normal, std: 1}}
      next: {S: S * exp(0.03 * dt + 0.2 * sqrt(dt) * z)}
    reward:
      terminal: max(S - 100, 0)
      stop: [{when: S >= 130}]
    horizon: 50
    discount: exp(-0.05 * dt)
    starts: [{S: 100}]

- name: cramer_lundberg
  value: 0.0297948027
  source: 'ruin chance with exponential claims: (1 - R) exp(-R u)'
  spec: |
    system:
      states: {u: {range: [0, 60], edge: clip}}
      noise: {v: {distribution: uniform, low: 0, high: 1}}
      next: {u: u + 1.2 + log(v)}
    cost:
      stop: [{when: u < 0, value: 1}, {when: u >= 60}]
    starts: [{u: 10}]

- name: newsvendor_exp
  value: 299.573227
  source: 'exponential demand, h = 1, p = 19: h mean log(1 + p/h)'
  spec: |
    system:
      states: {x: {range: [0, 1], edge: clip}}
      actions: {q: {range: [0, 1000]}}
      noise: {v: {distribution: uniform, low: 0, high: 1}}
      let: {d: -100 * log(v)}
      next: {x: x}
    cost: {running: "max(q - d, 0) + 19 * max(d - q, 0)"}
    horizon: 1
    starts: [{x: 0}]

- name: mm1_wait
  value: 4.0
  source: 'M/M/1 wait by Lindley: rho / (mu - lambda) = 4'
  spec: |
    system:
      states: {w: {range: [0, 80], edge: clip}}
      noise: {a: {distribution: uniform, low: 0, high: 1}, s: {distribution: uniform, low: 0, high: 1}}
      next: {w: "max(w - log(s) + log(a) / 0.8, 0)"}
    cost: {running: w}
    criterion: average
    starts: [{w: 0}]

- name: tail_penalty
  value: 316.712418
  source: ten draws of a four-sigma loss
  spec: |
    system:
      states: {x: {range: [-6, 6], edge: clip}}
      noise: {z: {distribution: normal, std: 1}}
      next: {x: z}
    cost: {running: 1e6 * (x > 4), terminal: 1e6 * (x > 4)}
    horizon: 10
    starts: [{x: 0}]

- name: call_one_step
  value: 1.00887162
  source: Black-Scholes, one step
  spec: |
    system:
      states: {S: {range: [0, 400], edge: clip}}
      noise: {z: {distribution: normal, std: 1}}
      next: {S: S * exp(-0.02 + 0.2 * z)}
    reward: {terminal: "max(S - 130, 0)"}
    horizon: 1
    starts: [{S: 100}]

- name: digital_quarterly
  value: 0.282121438
  source: Black-Scholes, four steps
  spec: |
    system:
      states: {S: {range: [0, 400], edge: clip}}
      noise: {z: {distribution: normal, std: 1}}
      next: {S: S * exp(-0.005 + 0.1 * z)}
    reward: {terminal: S > 110}
    horizon: 4
    starts: [{S: 100}]

- name: goal_wealth
  value: 0.341934219
  source: chance of doubling in 10 years
  spec: |
    system:
      states: {S: {range: [0, 1000], edge: clip}}
      noise: {z: {distribution: normal, std: 1}}
      next: {S: S * exp(0.05 + 0.15 * z)}
    reward: {terminal: S >= 200}
    horizon: 10
    starts: [{S: 100}]

- name: cayley_moser
  value: 1.3240913
  source: recursion for normal offers
  spec: |
    system:
      states: {x: {range: [-5, 5], edge: clip}}
      actions: {take: {values: [0, 1]}}
      noise: {z: {distribution: normal, std: 1}}
      next: {x: z}
    reward:
      stop: [{when: take == 1, value: x}]
    horizon: 11
    starts: [{x: -5}]

- name: cusum_arl
  value: 335.369888
  source: 'CUSUM k = 0.5, h = 4: 335.4'
  spec: |
    system:
      states: {s: {range: [0, 5], edge: clip}}
      noise: {z: {distribution: normal, std: 1}}
      next: {s: "max(0, s + z - 0.5)"}
    cost:
      running: 1
      stop: [{when: s > 4}]
    starts: [{s: 0}]

- name: sum_to_one
  value: 2.71828183
  source: 'uniform draws until the sum passes 1: e'
  spec: |
    system:
      states: {s: {range: [0, 2]}}
      noise: {u: {distribution: uniform, low: 0, high: 1}}
      next: {s: s + u}
    cost:
      running: 1
      stop: [{when: s > 1}]
    starts: [{s: 0}]

- name: abs_noise
  value: 0.0797884561
  source: dead-beat, mean |w|
  spec: |
    system:
      states: {x: {range: [-1, 1], edge: clip}}
      actions: {u: {range: [-1, 1]}}
      noise: {w: {distribution: normal, std: 0.1}}
      next: {x: x + u + w}
    cost: {running: abs(x)}
    criterion: average
    starts: [{x: 0}]

- name: out_of_spec
  status: inaccurate
  value: 0.0124193307
  source: dead-beat, chance of |w| > 2.5 sigma
  spec: |
    system:
      states: {x: {range: [-1, 1], edge: clip}}
      actions: {u: {range: [-1, 1]}}
      noise: {w: {distribution: normal, std: 0.1}}
      next: {x: x + u + w}
    cost: {running: abs(x) > 0.25}
    criterion: average
    starts: [{x: 0}]

- name: wide_action_1000
  value: 1.00041658
  source: Riccati
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [-2, 2]}}
      actions: {u: {range: [-1000, 1000]}}
      derivatives: {x: u}
    cost: {running: x^2 + u^2}
    grid: {x: 101}
    starts: [{x: 1}]

- name: wide_range_100
  value: 1.08343747
  source: direct shooting
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [-100, 100]}}
      actions: {u: {range: [-0.5, 0.5]}}
      derivatives: {x: u}
    cost: {running: x^2 + u^2}
    starts: [{x: 1}]

- name: cake_wide
  value: -9.48244641
  source: closed form; c is bounded by the range of w alone
  spec: |
    system:
      states: {w: {range: [0, 1000]}}
      actions: {c: {range: [0, 1000]}}
      next: {w: w - c}
    reward: {running: log(c)}
    discount: 0.9
    starts: [{w: 10}]

- name: growth_from_zero
  value: -17.6825908
  source: closed form; k in [0, 10]
  spec: |
    system:
      states: {k: {range: [0, 10]}}
      actions: {c: {range: [0, k^0.3]}}
      next: {k: k^0.3 - c}
    reward: {running: log(c)}
    discount: 0.95
    starts: [{k: 0.1}]

- name: life_cycle
  value: -0.000487148072
  source: Euler equation; the borrowing limit does not bind
  spec: |
    system:
      states: {a: {range: [0, 2e6]}}
      actions: {c: {range: [1, a + y]}}
      let: {y: 50000 if step < 40 else 15000}
      next: {a: 1.05 * (a + y - c)}
    reward: {running: -1 / c}
    discount: 0.96
    horizon: 60
    starts: [{a: 0}]

- name: wagner_whitin_off
  value: 100864.0
  source: as wagner_whitin, plus a fixed 1e5 at the end
  spec: |
    parameters: {d: [69, 29, 36, 61, 61, 26, 34, 67, 45, 67, 79, 56], setup: [85, 102, 102, 101, 98, 114, 105, 86, 119, 110, 98, 114]}
    system:
      states: {x: {range: [0, 630]}}
      actions: {q: {range: [0, 630]}}
      next: {x: "x + q - d[step]"}
    cost: {running: "setup[step] * (q > 0) + x + q - d[step]", terminal: 1e5}
    horizon: 12
    starts: [{x: 0}]

- name: coin_change
  value: 6.0
  source: 0.88 = 0.5+0.2+0.1+0.05+0.02+0.01
  spec: |
    system:
      states: {owed: {range: [0, 1]}}
      actions: {coin: {values: [0.01, 0.02, 0.05, 0.1, 0.2, 0.5]}}
      next: {owed: owed - coin}
    cost:
      running: 1
      stop: [{when: abs(owed) < 0.001}]
    grid: {owed: 101}
    starts: [{owed: 0.88}]

- name: doubling
  value: 10.0
  source: 1 to 1000 by doubling
  coarse: true
  spec: |
    system:
      states: {x: {range: [0, 2000]}}
      actions: {g: {range: [1, 2]}}
      next: {x: g * x}
    cost:
      running: 1
      stop: [{when: x >= 1000}]
    starts: [{x: 1}]

- name: logistic_seed
  value: 18.2079587
  source: time for logistic growth from 0.001 to 0.9
  spec: |
    system:
      dt: 0.05
      states: {x: {range: [0, 1]}}
      actions: {u: {range: [0, 0.5]}}
      derivatives: {x: u * x * (1 - x)}
    cost:
      running: 1
      stop: [{when: x >= 0.9}]
    starts: [{x: 0.001}]

- name: light_damping
  value: 50.005
  source: Lyapunov equation
  spec: |
    system:
      dt: 0.2
      states: {x: {range: [-2, 2]}, v: {range: [-2, 2]}}
      derivatives: {x: v, v: -x - 0.01 * v}
    cost: {running: x^2}
    grid: {x: 41, v: 41}
    starts: [{x: 1, v: 0}]

- name: heading_wrap
  value: 0.0802022713
  source: Riccati the short way round
  spec: |
    system:
      dt: 0.05
      states: {h: {range: [-pi, pi], edge: wrap}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {h: u}
    cost: {running: wrap(h - 3)^2 + u^2}
    starts: [{h: -3}]

- name: double_well_lq
  value: 3.92323288
  source: BFGS over the path
  spec: |
    system:
      dt: 0.25
      states: {x: {range: [-2, 2]}}
      actions: {u: {range: [-2, 2]}}
      derivatives: {x: u}
    cost: {running: (x^2 - 1)^2 + 0.3 * (x + 1.1) + u^2}
    discount: 0.99
    horizon: 200
    starts: [{x: 1}]

- name: cartpole_small
  value: 0.00626515023
  source: Riccati; the start is near the rest
  spec: |
    system:
      dt: 0.02
      states: {th: {range: [-pi, pi], edge: wrap}, w: {range: [-8, 8]}}
      actions: {u: {range: [-5, 5]}}
      derivatives: {th: w, w: 9.81 * sin(th) + u}
    cost: {running: th^2 + w^2 + u^2}
    starts: [{th: 0.01, w: 0}]

- name: soft_limit
  value: 1.08343747
  source: direct shooting; a big penalty far from the path
  spec: |
    system:
      dt: 0.1
      states: {x: {range: [-5, 5]}}
      actions: {u: {range: [-0.5, 0.5]}}
      derivatives: {x: u}
    cost: {running: x^2 + u^2 + 1e6 * (abs(x) > 4)}
    starts: [{x: 1}]

- name: crash_penalty
  value: 38.0
  source: 38 steps; a crash costs 1e9
  spec: |
    system:
      states: {x: {range: [-1, 11]}}
      actions: {u: {range: [-0.2, 0.2]}}
      next: {x: x + u}
    cost:
      running: 1
      stop: [{when: x >= 9.5}, {when: x <= 0, value: 1e9}]
    starts: [{x: 2}]

- name: cliff_big_penalty
  value: 13.0
  source: cliff walking with a fall of 1e9
  spec: |
    system:
      states: {x: {range: [0, 11], integer: true, edge: clip}, y: {range: [0, 3], integer: true, edge: clip}}
      actions: {a: {values: [left, down, right, up]}}
      next: {x: x + (a == right) - (a == left), y: y + (a == up) - (a == down)}
    cost:
      running: 1
      stop: [{when: x == 11 and y == 0}, {when: y == 0 and x > 0, value: 1e9}]
    starts: [{x: 0, y: 0}]

- name: bigm_queue
  value: 82.41281
  source: as naor, with 1e9 for a queue that the best policy never reaches
  spec: |
    system:
      states: {n: {range: [0, 200], integer: true, edge: clip}}
      actions: {admit: {values: [0, 1]}}
      noise: {e: {values: [arrive, serve, none], probabilities: [0.45, 0.5, 0.05]}}
      next: {n: n + admit * (e == arrive) - (e == serve)}
    reward: {running: 200 * admit * (e == arrive) - n - 1e9 * (n > 150)}
    criterion: average
    starts: [{n: 0}]

- name: bigm_inventory
  value: 35.022
  source: as ss_zheng, with 1e9 for stock that is never held
  spec: |
    system:
      states: {x: {range: [-40, 100], integer: true, edge: clip}}
      actions: {q: {range: [0, 100 - x], integer: true}}
      noise: {d: {distribution: poisson, mean: 10}}
      next: {x: x + q - d}
    cost: {running: "1e9 * (x > 90) + 64 * (q > 0) + max(x + q - d, 0) + 9 * max(d - x - q, 0)"}
    criterion: average
    starts: [{x: 0}]

- name: bigm_discounted
  value: 5007.088
  source: as mccall, with a penalty at wages that are almost never offered; rejecting there is never done
  spec: |
    system:
      states: {w: {range: [0, 200], edge: clip}}
      actions: {choice: {values: [reject, accept]}}
      noise: {offer: {distribution: lognormal, mean: 3, std: 0.5}}
      next: {w: offer}
    reward:
      running: 10 - 1e9 * (w > 190)
      stop: [{when: choice == accept, value: w / (1 - 0.99)}]
    discount: 0.99
    starts: [{w: 15}]

- name: bigm_mdp
  value: 132.247557
  source: linear solve; the third state is never entered
  spec: |
    system:
      states: {s: {values: [0, 1, 2], transition: [[0.9, 0.1, 0], [0.2, 0.8, 0], [0.01, 0, 0.99]]}}
    cost: {running: 1e9 if s == 2 else s + 1}
    discount: 0.99
    starts: [{s: 0}]

- name: terminal_bigm
  value: 2.5
  source: 'reach 5 or more in 10 steps: 10 (0.5)^2'
  spec: |
    system:
      states: {x: {range: [0, 10]}}
      actions: {u: {range: [0, 2]}}
      next: {x: x + u}
    cost: {running: u^2, terminal: 1e6 * (x < 5)}
    horizon: 10
    starts: [{x: 0}]

- name: final_geq
  value: 2.5
  source: 10 (0.5)^2
  spec: |
    system:
      states: {x: {range: [0, 10]}}
      actions: {u: {range: [0, 2]}}
      next: {x: x + u}
      final: [x >= 5]
    cost: {running: u^2}
    horizon: 10
    starts: [{x: 0}]

- name: ev_full
  value: 3.27888889
  source: fill the cheapest hours; must end full
  spec: |
    parameters: {price: [0.3, 0.2, 0.1, 0.12, 0.15, 0.25]}
    system:
      states: {soc: {range: [0, 40]}}
      actions: {u: {range: [0, 7]}}
      next: {soc: soc + 0.9 * u}
      final: [soc >= 40]
    cost: {running: "price[step] * u"}
    horizon: 6
    starts: [{soc: 18}]

- name: allocation
  value: 17.3205081
  source: Cauchy-Schwarz
  spec: |
    parameters: {a: [1, 2, 3, 4]}
    system:
      states: {b: {range: [0, 10]}}
      actions: {x: {range: [0, 10]}}
      next: {b: b - x}
    reward: {running: "a[step] * sqrt(x)"}
    horizon: 4
    starts: [{b: 10}]

- name: shares_sum
  value: 5.45454545
  source: three shares that must sum to 1
  spec: |
    system:
      states: {s: {range: [0, 10]}}
      actions: {a: {range: [0, 1]}, b: {range: [0, 1]}, c: {range: [0, 1]}}
      next: {s: s + 1}
      constraints: [a + b + c >= 1]
    cost: {running: a^2 + 2 * b^2 + 3 * c^2}
    horizon: 10
    starts: [{s: 0}]

- name: dispatch
  value: 8981.04
  source: equal marginal cost; supply must equal demand
  spec: |
    system:
      states: {fuel: {range: [0, 5000]}}
      actions: {p: {range: [0, 100]}, q: {range: [0, 100]}}
      next: {fuel: fuel - p}
      constraints: [p + q == 137]
    cost: {running: 0.01 * p^2 + 2 * p + 0.02 * q^2 + 1.5 * q}
    horizon: 24
    starts: [{fuel: 5000}]

- name: dispatch_geq
  value: 8981.04
  source: equal marginal cost
  spec: |
    system:
      states: {fuel: {range: [0, 5000]}}
      actions: {p: {range: [0, 100]}, q: {range: [0, 100]}}
      next: {fuel: fuel - p}
      constraints: [p + q >= 137]
    cost: {running: 0.01 * p^2 + 2 * p + 0.02 * q^2 + 1.5 * q}
    horizon: 24
    starts: [{fuel: 5000}]

- name: disc_control
  value: 4.9
  source: speed limited to a disc
  spec: |
    system:
      dt: 0.05
      states: {x: {range: [-1, 5]}, y: {range: [-1, 5]}}
      actions: {a: {range: [-1, 1]}, b: {range: [-1, 1]}}
      derivatives: {x: a, y: b}
      constraints: [a^2 + b^2 <= 1]
    cost:
      running: 1
      stop: [{when: "hypot(x, y) <= 0.1"}]
    starts: [{x: 4, y: 3}]

- name: labour
  value: -55.7003539
  source: closed form with elastic labour
  spec: |
    system:
      states: {k: {range: [0.01, 0.3]}}
      actions: {n: {range: [0.01, 0.99]}, kn: {range: [0.01, 0.3]}}
      let: {c: k^0.3 * n^0.7 - kn}
      constraints: [c > 0]
      next: {k: kn}
    reward: {running: log(c) + 2 * log(1 - n)}
    discount: 0.95
    starts: [{k: 0.05}]

- name: kelvin
  value: 1.08343747
  source: direct shooting; the state has a large offset
  spec: |
    system:
      dt: 0.1
      states: {p: {range: [101320, 101330]}}
      actions: {u: {range: [-0.5, 0.5]}}
      derivatives: {p: u}
    cost: {running: (p - 101325.3)^2 + u^2}
    starts: [{p: 101326.3}]

- name: exp_cost
  value: 42.5057792
  source: full speed; the cost spans 20 orders
  spec: |
    system:
      states: {x: {range: [0, 50], edge: clip}}
      actions: {u: {range: [0, 0.5]}}
      next: {x: x - u}
    cost: {running: exp(x) - 1}
    starts: [{x: 3}]

- name: compound_final
  value: 7612.25504
  source: compound interest with a generous range
  spec: |
    system:
      states: {w: {range: [0, 1e6]}}
      actions: {f: {range: [0, 1]}}
      next: {w: w * (1.02 + 0.05 * f)}
    reward: {terminal: w}
    horizon: 30
    starts: [{w: 1000}]

- name: budget_two_goods
  value: 7.14748035
  source: Cobb-Douglas demand
  spec: |
    system:
      states: {t: {range: [0, 10], integer: true}}
      actions: {x: {range: [0.01, 10]}, y: {range: [0.01, 10]}}
      next: {t: t + 1}
      constraints: [2 * x + 3 * y <= 10]
    reward: {running: 0.3 * log(x) + 0.7 * log(y)}
    horizon: 10
    starts: [{t: 0}]

- name: two_users
  value: 17.3205081
  source: Cauchy-Schwarz; the range alone couples the actions
  spec: |
    system:
      states: {w: {range: [0, 10]}}
      actions: {a: {range: [0, 10]}, b: {range: [0, 10]}}
      next: {w: w - a - b}
    reward: {running: sqrt(a) + 3 * sqrt(b)}
    horizon: 3
    starts: [{w: 10}]

- name: two_generators
  value: 177.633334
  source: a kink along a + b = demand
  spec: |
    system:
      states: {t: {range: [0, 5], integer: true}}
      actions: {a: {range: [0, 10]}, b: {range: [0, 10]}}
      next: {t: t + 1}
    cost: {running: a^2 + 2 * b^2 + 1000 * abs(a + b - 7.3)}
    horizon: 5
    starts: [{t: 0}]

- name: valley
  value: 177.514991
  source: a narrow quadratic valley
  spec: |
    system:
      states: {t: {range: [0, 5], integer: true}}
      actions: {a: {range: [0, 5]}, b: {range: [1, 10]}}
      next: {t: t + 1}
    cost: {running: a^2 + 2 * b^2 + 1000 * (a + b - 7.3)^2}
    horizon: 5
    starts: [{t: 0}]

- name: posted_price
  value: 18.3939721
  source: monopoly price 5 in a range to 1000
  spec: |
    system:
      states: {t: {range: [0, 10], integer: true}}
      actions: {p: {range: [0, 1000]}}
      next: {t: t + 1}
    reward: {running: p * exp(-p / 5)}
    horizon: 10
    starts: [{t: 0}]

- name: linear_demand
  value: 250.0
  source: monopoly price 5; no demand above 10
  spec: |
    system:
      states: {t: {range: [0, 10], integer: true}}
      actions: {p: {range: [0, 1000]}}
      next: {t: t + 1}
    reward: {running: "p * max(10 - p, 0)"}
    horizon: 10
    starts: [{t: 0}]

- name: annuity_survival
  value: 23.6410333
  source: a discount that uses the state
  spec: |
    system:
      states: {age: {range: [0, 100], integer: true, edge: clip}}
      next: {age: age + 1}
    reward: {running: 1}
    discount: 0.97 * (1 - 0.001 * 1.1^age) if age < 72 else 0
    starts: [{age: 0}]

- name: hourly_year
  value: 149997.0
  source: geometric sum; the store gains nothing
  spec: |
    system:
      states: {s: {range: [0, 10]}}
      actions: {u: {range: [-1, 1]}}
      next: {s: s + u}
    cost: {running: (1 + (step >= 12)) * (1 + u) + 0.6 * abs(u)}
    period: 24
    discount: 0.99999
    starts: [{s: 0}]

- name: projectile
  value: 7.15
  source: closed form; the fall takes 1.428 s, so it ends at step 143
  spec: |
    system:
      dt: 0.01
      states: {x: {range: [0, 10]}, h: {range: [-1, 11]}, v: {range: [-20, 1]}}
      derivatives: {x: 5, h: v, v: -9.81}
    reward:
      stop: [{when: h <= 0, value: x}]
    starts: [{x: 0, h: 10, v: 0}]

- name: wine
  value: 148.413159
  source: sell at t = 100
  spec: |
    system:
      dt: 0.1
      states: {t: {range: [0, 200], edge: clip}}
      actions: {sell: {values: [0, 1]}}
      derivatives: {t: 1}
    reward:
      stop: [{when: sell == 1, value: exp(sqrt(t))}]
    discount: exp(-0.05 * dt)
    starts: [{t: 0}]

- name: bushaw_grid
  value: 6.0
  source: first step at which the reachable set meets the goal, by its support function
  coarse: true
  spec: |
    system:
      dt: 0.01
      states: {x: {range: [-5, 5]}, v: {range: [-5, 5]}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: v, v: u - x}
    cost:
      running: 1
      stop: [{when: "hypot(x, v) < 0.05"}]
    starts: [{x: 4, v: 0}]
    grid: {x: 201, v: 201}
