# Problems in which one source of error can hide. `value` and `action` are at the first start; `within` is relative.

- name: rare_loss_among_many_noises
  spec: |
    system:
      states: {s: {values: [0, 1]}}
      actions: {a: {values: [0, 1]}}
      noise: {fire: {values: [0, 1], probabilities: [0.999, 0.001]}, w0: {distribution: normal, std: 1}, w1: {distribution: normal, std: 1}, w2: {distribution: normal, std: 1}, w3: {distribution: normal, std: 1}, w4: {distribution: normal, std: 1}, w5: {distribution: normal, std: 1}, w6: {distribution: normal, std: 1}}
      next: {s: s}
    cost: {running: "a*5+(1-a)*10000*fire+0.01*(w0+w1+w2+w3+w4+w5+w6)"}
    horizon: 1
    starts: [{s: 0}]
  value: 5.0
  within: 0.01
  action:
    a: 1

- name: steep_smooth_loss
  spec: |
    system:
      states: {s: {values: [0, 1]}}
      actions: {a: {values: [0,1]}}
      noise: {w: {distribution: normal, std: 1}}
      next: {s: s}
    cost: {running: "a*7.7+(1-a)*10000/(1+exp(-10*(w-3.2)))"}
    horizon: 1
    starts: [{s: 0}]
  value: 7.7
  within: 0.01
  action:
    a: 1

- name: narrow_bump_in_noise
  spec: |
    system:
      states: {s: {values: [0, 1]}}
      actions: {a: {values: [0,1]}}
      noise: {w: {distribution: normal, std: 1}}
      next: {s: s}
    cost: {running: "a*3+(1-a)*100*exp(-((w-0.5)/0.1)^2)"}
    horizon: 1
    starts: [{s: 0}]
  value: 3.0
  within: 0.01
  action:
    a: 1

- name: round_event_of_two_noises
  spec: |
    system:
      states: {s: {values: [0, 1]}}
      actions: {a: {values: [0]}}
      noise: {w: {distribution: normal, std: 1}, v: {distribution: normal, std: 1}}
      next: {s: s}
    cost: {running: "10000*(hypot(w,v)>3.717)"}
    horizon: 1
    starts: [{s: 0}]
  value: 9.99711
  within: 0.01

- name: price_at_a_threshold
  spec: |
    system:
      states: {stock: {range: [0, 10], integer: true}}
      actions: {price: {range: [0, 100]}}
      noise: {wtp: {values: [25, 49, 80], probabilities: [0.44, 0.36, 0.2]}}
      let: {sold: (price <= wtp) * (stock > 0)}
      next: {stock: stock - sold}
    reward: {running: price * sold}
    horizon: 10
    starts: [{stock: 10}]
  value: 274.4
  within: 0.01
  action:
    price: 49

- name: bulk_discount
  spec: |
    system:
      states: {s: {values: [0, 1]}}
      actions: {q: {range: [0, 1000]}}
      noise: {d: {values: [400, 410]}}
      next: {s: s}
    cost: {running: "q*(9 if q>=445 else 10) + 15*max(d-q,0)"}
    horizon: 1
    starts: [{s: 0}]
  value: 4005.0
  within: 0.01
  action:
    q: 445

- name: many_local_minima
  spec: |
    system:
      states: {s: {values: [0, 1]}}
      actions: {a: {range: [-5, 5]}, b: {range: [-5, 5]}}
      next: {s: s}
    cost: {running: "21+(a-1.3)^2-10*cos(2*pi*(a-1.3))+(b+0.4)^2-10*cos(2*pi*(b+0.4))"}
    horizon: 1
    starts: [{s: 0}]
  value: 1.0
  within: 0.01

- name: edge_pays_in_five_states
  spec: |
    system:
      states: {a: {range: [-1, 1], edge: clip}, b: {range: [-1, 1], edge: clip}, c: {range: [-1, 1], edge: clip}, d: {range: [-1, 1], edge: clip}, e: {range: [-1, 1], edge: clip}}
      actions: {u: {range: [-50, 50]}}
      next: {a: u, b: 0.1*u, c: 0.5*c, d: 0.5*d, e: 0.5*e}
    cost: {running: a^2 + 10*(b-1)^2 + 0.0001*u^2 + c^2+d^2+e^2}
    discount: 0.9
    starts: [{a: 0, b: 0, c: 0, d: 0, e: 0}]
  value: 19.1
  within: 0.01

- name: dear_way_to_a_better_class
  spec: |
    system:
      states: {s: {values: [0, 1]}}
      actions: {a: {values: [0, 1]}}
      next: {s: "max(s, a)"}
    cost: {running: "(2 - s) + 1e7*a*(1-s)"}
    criterion: average
    starts: [{s: 0}]
  value: 1.0
  within: 0.01
  action:
    a: 1

- name: two_recurrent_classes
  spec: |
    system:
      states: {x: {range: [-2, 2]}}
      actions: {u: {range: [-0.01, 0.01]}}
      next: {x: x + 0.2*(x - x^3) + u}
    cost: {running: "2 + sign(x) + u^2"}
    criterion: average
    starts: [{x: 1}, {x: -1}]
  value: 3.0
  within: 0.01

- name: discount_near_one
  spec: |
    system:
      states: {x: {range: [0, 1]}}
      actions: {c: {range: [0, x]}}
      next: {x: x - c}
    reward: {running: sqrt(c)}
    discount: 0.9999
    starts: [{x: 1}]
  value: 70.7124
  within: 0.01

- name: singular_end_on_adaptive_grid
  spec: |
    system:
      states: {x: {range: [0, 1]}}
      actions: {c: {range: [0, x]}}
      next: {x: x - c}
    reward: {running: log(c)}
    discount: 0.9
    solver: {method: adaptive-grid}
    starts: [{x: 1}]
  value: -32.5083
  within: 0.01

- name: knapsack_with_real_weights
  spec: |
    parameters: {w: [7.6502, 1.5017, 7.6039, 2.3161, 4.0012, 3.5339, 6.5307, 2.4286, 4.17, 1.0466, 3.1, 4.3695, 1.8474, 6.0653], v: [7.467, 1.569, 7.838, 2.284, 4.295, 3.627, 6.936, 2.352, 4.206, 0.983, 3.408, 4.145, 1.758, 5.548]}
    system:
      states: {room: {range: [0, 30]}}
      actions: {take: {values: [0, 1]}}
      next: {room: "room - take * w[step]"}
    reward: {running: "take * v[step]"}
    horizon: 14
    starts: [{room: 30}]
  value: 31.293
  within: 0.001

- name: quadrature_error_is_counted
  spec: |
    parameters:
      mu: [3.0, 3.0, 3.4, 4.2, 4.8, 4.6, 4.0, 3.6, 3.4, 3.4, 3.2, 3.0]
      price: [60, 58, 50, 40, 30, 28, 32, 38, 44, 50, 56, 62]
      head: {at: [0, 100, 400], values: [40, 55, 70]}
    system:
      states:
        v: {range: [0, 400], edge: clip}
        month: {range: [0, 11], integer: true}
      actions:
        q: {range: [0, "min(90, v)"]}
      noise:
        z: {distribution: normal, mean: 0, std: 1}
      let:
        inflow: exp(mu[month] + 0.4 * z)
      next:
        v: v + inflow - q
        month: (month + 1) % 12
    reward:
      running: 2.45 * price[month] * q * head(v)
    criterion: average
    grid: {v: 201}
    starts:
      - {v: 200, month: 0}
  value: 403674
  within: 0.01

- name: arch_kurtosis
  spec: |
    system:
      states:
        r: {range: [-300, 300], edge: clip}
      noise:
        z: {distribution: normal, mean: 0, std: 1}
      next:
        r: sqrt(0.5 + 0.5*r^2)*z
    cost:
      terminal: r^4
    horizon: 3
    starts:
      - {r: 1}
  value: 5.625
  within: 0.01

- name: uphill_walk_takes_ages
  spec: |
    system:
      states:
        s: {range: [0, 30], integer: true}
      actions:
        push: {values: [0, 1]}
      noise:
        up: {probabilities: [1 - p, p]}
      let:
        p: 0.42 if push else 0.3
      next:
        s: max(s + 2*up - 1, 0)
    cost:
      running: 1 + 0.5*push
      stop: [{when: s == 30}]
    starts:
      - {s: 0}
  value: 534962.91
  within: 0.01

- name: allele_fixes_or_is_lost
  spec: |
    system:
      states:
        k: {range: [0, 150], integer: true}
      noise:
        up: {values: [0, 1], probabilities: ["1 - (1.01/2.01)", "1.01/2.01"]}
      next:
        k: k if k == 0 or k == 150 else k + 2*up - 1
    reward:
      running: 1 + 7*k/150
    criterion: average
    starts:
      - {k: 20}
  value: 2.62949781
  within: 0.01

- name: long_shot_research_programme
  spec: |
    parameters:
      pay: [0, 4, 9, 1]
    system:
      states:
        s: {range: [0, 3], integer: true}
      actions:
        a: {values: [idle, settle, research]}
      noise:
        result: {values: [0, 2, 3], probabilities: [0.999987, 0.00001, 0.000003]}
      next:
        s: s if s > 0 or a == idle else 1 if a == settle else result
    reward:
      running: pay[s] - 3*(a == research)
    criterion: average
    starts:
      - {s: 0}
  value: 7.1538462
  within: 0.01

- name: three_boilers_with_minimum_fire
  spec: |
    system:
      states:
        s: {values: [0, 1]}
      actions:
        a: {range: [0, 47]}
        b: {range: [0, 41]}
        c: {range: [0, 30]}
      next:
        s: s
      constraints:
        - a + b + c >= 51.3
        - a == 0 or a >= 25
        - b == 0 or b >= 18
        - c == 0 or c >= 6
    cost:
      running: 30*(a > 0) + 22*(b > 0) + 12*(c > 0) + a + 1.5*b + 2.4*c + 0.02*(a^2 + b^2 + c^2)
    horizon: 1
    starts:
      - {s: 0}
  value: 140.8794
  within: 0.01

- name: tiny_tolls_on_a_long_road
  spec: |
    system:
      states:
        x: {range: [0, 11]}
      actions:
        u: {range: [0, 1]}
      next:
        x: x + u
    cost:
      running: 0.001 + 50*u^2
      stop:
        - {when: "x >= 10", value: "0"}
    starts:
      - {x: 0}
  value: 4.47213596
  within: 0.01

- name: slowest_of_five_suppliers
  spec: |
    system:
      states:
        done:
          values: [0, 1]
      actions:
        promise:
          range: [20, 45]
      noise:
        a: {distribution: normal, mean: 20, std: 3.0}
        b: {distribution: normal, mean: 21, std: 2.0}
        c: {distribution: normal, mean: 19, std: 4.0}
        d: {distribution: normal, mean: 22, std: 1.5}
        f: {distribution: normal, mean: 18, std: 5.0}
      next: {done: 1}
    cost: {running: '(promise-20)+40*max(max(a,b,c,d,f)-promise,0)'}
    horizon: 1
    starts:
    - {done: 0}
  value: 10.32186
  within: 0.01

- name: barely_recoverable
  spec: |
    system:
      states:
        x:
          range: [-10, 10]
      actions:
        u:
          range: [-1, 1]
      next: {x: 1.2*x+u}
    cost: {running: x^2+u^2}
    starts:
    - {x: 4.995}
  value: 791.8048
  within: 0.01

- name: lift_in_least_time
  spec: |
    system:
      states:
        x:
          range: [-10, 10]
        v:
          range: [-2.5, 2.5]
        a:
          range: [-1, 1]
      actions:
        j:
          range: [-1.1, 1.1]
      next: {x: 1*x+0.2*v, v: 1*v+0.2*a, a: 1*a+0.2*j}
    cost:
      running: '0.2'
      stop:
      - {when: 'max(abs(x),abs(v),abs(a))<=0.05', value: 0}
    starts:
    - {x: -9, v: 0, a: 0}
  value: 7.0
  within: 0.01

- name: three_rocket_stages
  spec: |
    system:
      states: {done: {values: [0, 1]}}
      next: {done: 1}
      actions: {m1: {range: [0, 2000]}, m2: {range: [0, 2000]}, m3: {range: [0, 2000]}}
      constraints:
      - 2.9*log((1+m3+m2+m1)/(1+m3+m2+0.08*m1))+3.3*log((1+m3+m2)/(1+m3+0.1*m2))+4.4*log((1+m3)/(1+0.13*m3))>=11.5
    cost: {running: m1+m2+m3}
    horizon: 1
    starts: [{done: 0}]
  value: 53.58341
  within: 0.005

- name: joint_replenishment_cycle
  spec: |
    system:
      states: {done: {values: [0, 1]}}
      next: {done: 1}
      actions:
        cycle: {range: [0.001, 5]}
        k1: {range: [1, 30], integer: true}
        k2: {range: [1, 30], integer: true}
        k3: {range: [1, 30], integer: true}
    cost: {running: (4+20/k1+90/k2+140/k3)/cycle+cycle*(9000*k1+1700*k2+420*k3)/2}
    horizon: 1
    starts: [{done: 0}]
  value: 1555.263
  within: 0.005

- name: titrate_to_neutral
  spec: |
    system:
      states: {acid: {range: [-0.1, 0.1], edge: clip}}
      actions: {share: {range: [0, 1.5]}}
      noise: {slip: {values: [0.9, 1, 1.1]}}
      next: {acid: acid*(1-share*slip)}
      let: {miss: log10((abs(acid)+sqrt(acid^2+4e-14))/2e-7)}
    cost: {running: miss^2}
    horizon: 6
    starts: [{acid: 0.05}]
  value: 56.07539
  within: 0.005

- name: endemic_until_pushed_out
  spec: |
    system:
      states: {ill: {range: [0, 60], integer: true}}
      actions: {campaign: {values: [0, 1]}}
      let:
        up: 0.008*(1.7-0.5*campaign)*ill*(1-ill/60)
        down: 0.008*ill
      noise: {change: {values: [-1, 0, 1], probabilities: [down, 1-up-down, up]}}
      next: {ill: ill+change}
    cost:
      running: 0.01*ill+2*campaign
      stop: [{when: ill==0, value: 0}]
    starts: [{ill: 25}]
  value: 5991.272
  within: 0.005

- name: action_sets_the_length_of_a_step
  spec: |
    system:
      states: {open: {values: [0, 1]}}
      actions: {days: {range: [0.01, 2000]}}
      next: {open: open}
    cost: {running: open*(50+4*days^2)}
    discount: exp(-0.0001*days)
    starts: [{open: 1}]
  value: 282892.7
  within: 0.005

- name: tide_against_the_clock
  spec: |
    system:
      states: {phase: {range: [0, 1], edge: wrap}}
      actions: {run: {values: [0, 1]}}
      next: {phase: phase+sqrt(2)/17}
    reward: {running: 100*run*(cos(2*pi*phase)-0.9)}
    criterion: average
    starts: [{phase: 0.3}]
  value: 0.9538399
  within: 0.005
