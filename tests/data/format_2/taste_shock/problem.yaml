description: Rust's bus engines. Each month, keep or replace; the choice has a random part that the modeller cannot see.
parameters: {new_engine: 10, wear: 2.3}
system:
  states:
    mileage:
      range: [0, 89]
      integer: true
      edge: clip
  actions:
    choice:
      values: [keep, replace]
  noise:
    driven:
      values: [0, 1, 2]
      probabilities: [0.39, 0.595, 0.015]
  next: {mileage: (0 if choice == replace else mileage) + driven}
reward: {running: -new_engine if choice == replace else -0.001 * wear * mileage}
taste_shock: 1
discount: 0.9999
starts:
- {mileage: 0}
name: taste_shock
