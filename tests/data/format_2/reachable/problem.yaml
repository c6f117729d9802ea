parameters:
  w: [3.1, 4.7, 2.2, 5.9]
  v: [4, 6, 2.5, 7]
system:
  states:
    room:
      range: [0, 10]
  actions:
    take:
      values: [0, 1]
  next: {room: 'room - take * w[step]'}
reward: {running: 'take * v[step]'}
horizon: 4
starts:
- {room: 10}
name: reachable
