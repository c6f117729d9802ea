description: A slower evader runs from a pursuer in the plane. Capture takes (distance - reach) / (2 - 1) at best.
parameters: {reach: 1}
system:
  dt: 0.1
  states:                               # the evader, as the pursuer sees it
    x: {range: [-4, 4], edge: clip}
    y: {range: [-4, 4], edge: clip}
  actions:
    course: {range: [-pi, pi]}
  disturbances:
    flight: {range: [-pi, pi]}
  next:
    x: x + dt * (cos(flight) - 2 * cos(course))
    y: y + dt * (sin(flight) - 2 * sin(course))
cost:
  running: dt
  stop:                                 # the last step counts only up to the capture
    - {when: "hypot(x, y) <= reach", value: "hypot(x, y) - reach"}
starts:
  - {x: 3, y: 1}
