system:
  states:
    acid:
      range: [-0.1, 0.1]
      edge: clip
  actions:
    share:
      range: [0, 1.5]
  noise:
    slip:
      values: [0.9, 1, 1.1]
  next: {acid: acid*(1-share*slip)}
  let: {miss: log10((abs(acid)+sqrt(acid^2+4e-14))/2e-7)}
cost: {running: miss^2}
horizon: 6
starts:
- {acid: 0.05}
name: focus
