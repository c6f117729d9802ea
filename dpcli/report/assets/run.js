// The page of one run.
"use strict";

const timeOf = (steps) => steps.map((step) => step * DATA.dt);

// An angle without its jumps, beginning in the turn that holds `first`.
function unwrapped(angles, circle, first) {
  let last = first;
  return angles.map((x) => (last = x - circle * Math.round((x - last) / circle)));
}

const unwraps = (journey, k) => k < DATA.states && !journey.bands && !DATA.variables[k].discrete && DATA.atlas.dimensions[k].circle;

function seriesTraces(journey, k, shade) {
  const isHeld = k >= DATA.states || DATA.variables[k].discrete, shape = isHeld ? "hv" : "linear";
  const circle = k < DATA.states ? DATA.atlas.dimensions[k].circle : 0;
  const curve = (steps, y, tint, style, more) => {
    const held = k >= DATA.states && y.length > 1 && Number.isNaN(y.at(-1)) ? [...y.slice(0, -1), y.at(-2)] : y; // to the end of its step
    return line(...unjoined([timeOf(steps), held], [0, circle]), tint, { shape, ...style }, more);
  };
  if (!journey.bands) {
    const refined = journey.refined ? [journey.refined] : [], dots = journey.steps.length === 1 ? { mode: "markers" } : {};
    const own = journey.series[k], first = circle && unwrapped(own.toReversed(), circle, own.at(-1)).at(-1);
    const along = (path) => (unwraps(journey, k) ? unwrapped(path.series[k], circle, first) : path.series[k]);
    return [
      curve(journey.steps, along(journey), shade, {}, { name: "policy", ...dots }),
      ...refined.map((path) => curve(path.steps, along(path), GREY, { width: 1.5, dash: "dot" }, { name: "refined" })),
    ];
  }
  const { steps, series } = journey.bands, levels = series[k];
  const band = (low, high) => [
    line(timeOf(steps), low, shade, { shape, width: 0 }, { hoverinfo: "skip" }),
    line(timeOf(steps), high, shade, { shape, width: 0 }, { hoverinfo: "skip", fill: "tonexty", fillcolor: `${shade}2b` }),
  ];
  return [
    ...band(levels[0], levels[4]),
    ...band(levels[1], levels[3]),
    curve(journey.steps, journey.series[k], GREY, { width: 1 }, { name: "one episode" }),
    curve(steps, levels[2], shade, {}, { name: "median" }),
  ];
}

const ENDINGS = {
  stop: "reaches a stop", violation: "breaks a constraint", horizon: "reaches the horizon", settled: "has settled", steps: "is cut",
};

function drawJourneys(parent, journeys) {
  const controls = element(parent, "div", { className: "controls" }), grid = chartGrid(parent, DATA.variables.length);
  const key = element(parent, "div", { className: "key" });
  const charts = DATA.variables.map((each, k) => chartBox(grid, `${k < DATA.states ? "State" : "Action"}: ${each.name}`, 220));
  choices(controls, journeys.map((_, i) => `start ${i + 1}`), (i) => {
    const journey = journeys[i], total = (path) => (path.cost === null ? "" : `, ${DATA.total} ${short(path.cost, 6)}`);
    const entries = journey.bands
      ? [["median", colour(i), "line"], ["50% of episodes", `${colour(i)}50`, "area"], ["90% of episodes", `${colour(i)}2b`, "area"], ["one episode", GREY, "line"]]
      : [[`the policy ${ENDINGS[journey.ended]} at step ${journey.length}${total(journey)}`, colour(i), "line"]];
    if (journey.refined) entries.push([`refined${total(journey.refined)}`, GREY, "dots"]);
    DATA.variables.forEach((variable, k) => {
      const yaxis = axis(variable.name + (unwraps(journey, k) ? ", unwrapped" : ""), wordTicks(variable, variable.levels ?? undefined, 8));
      const layout = { xaxis: axis(DATA.dt === 1 ? "step" : "time"), yaxis, hovermode: "x unified", uirevision: i + 1 };
      draw(charts[k], seriesTraces(journey, k, colour(i)), layout, { slice: `from start ${i + 1}`, key: entries });
    });
    showKey(key, entries);
  });
}

// Cells are outlined where all of a plane's are at hand; otherwise their centres show where they are dense.
function landmarkTrace({ points, low, high, count, shown }, [a, b]) {
  if (low?.length === 2 && shown === count) {
    const x = low[a].flatMap((left, i) => [left, high[a][i], high[a][i], left, left, null]);
    const y = low[b].flatMap((bottom, i) => [bottom, bottom, high[b][i], high[b][i], bottom, null]);
    return line(x, y, GREY, { width: 0.5, simplify: false }, { hoverinfo: "skip" });
  }
  const along = (k) => (points ? points[k] : low[k].map((x, i) => (x + high[k][i]) / 2));
  if (b === undefined) return { type: "histogram", x: along(a), nbinsx: 80, marker: { color: GREY }, name: "" };
  return { x: along(a), y: along(b), mode: "markers", marker: { size: 4, color: GREY, opacity: 0.7 }, hoverinfo: "skip" };
}

function drawLandmarks(parent, marks, { dimensions, planes: telling }, journeys) {
  const planes = DATA.states === 1 ? [[0]] : telling.filter((plane) => plane.every((k) => k < DATA.states));
  const grid = chartGrid(parent, planes.length), outlined = marks.low?.length === 2 && marks.shown === marks.count;
  const own = outlined ? ["a cell", GREY, "line"] : [marks.low ? "centres of cells" : "sampled states", GREY, DATA.states > 1 ? "circle" : "area"];
  const key = [own, ...(DATA.states > 1 ? pathKey(journeys, DATA.states > 2 ? ", projected" : "") : [])];
  const title = (plane) => `${marks.low ? "Cells" : "States"}: ${plane.map((k) => dimensions[k].name).join(" × ")}`;
  const charts = planes.map((plane) => chartBox(grid, title(plane), planes.length > 1 ? 340 : 520));
  planes.forEach((plane, i) => {
    const [across, up] = plane.map((k) => dimensions[k].name), paths = up ? pathTraces(journeys, dimensions, plane) : [];
    draw(charts[i], [landmarkTrace(marks, plane), ...paths], { xaxis: axis(across, { showgrid: false }), yaxis: axis(up ?? "count", { showgrid: false }) }, { key });
  });
  showKey(element(parent, "div", { className: "key" }), key);
}

function drawHistory(parent, history) {
  const grows = history.states.some((count) => count !== history.states[0]), grid = chartGrid(parent, 2 + grows);
  const titles = ["Convergence by sweep", "Convergence by time", "States in the table"].slice(0, 2 + grows);
  const charts = titles.map((title) => chartBox(grid, title, 240));
  const names = ["residual", "error"].filter((name) => history[name].some((x) => x > 0 && x < Infinity));
  const meanings = { residual: "residual", error: "distance from the fixed point" };
  const key = names.map((name, j) => [meanings[name], colour(j), "line"]), sizes = [["states", colour(7), "line"]];
  ["sweep", "seconds"].forEach((across, i) => {
    const traces = names.map((name, j) => line(history[across], history[name].map((x) => (x > 0 ? x : NaN)), colour(j), { width: 1.5 }, { name }));
    const yaxis = axis("change of a value", logTicks(names.flatMap((name) => history[name])));
    draw(charts[i], traces, { xaxis: axis(across), yaxis, hovermode: "x unified" }, { key });
  });
  if (grows) {
    const layout = { xaxis: axis("sweep"), yaxis: axis("states", { rangemode: "tozero", tickformat: "~s" }) };
    draw(charts[2], [line(history.sweep, history.states, colour(7), { shape: "hv" })], layout, { key: sizes });
  }
  showKey(element(parent, "div", { className: "key" }), [...key, ...(grows ? sizes : [])]);
}

function drawBound(parent, { objective, range, bound, policy: [seconds, means, errors] }) {
  const chart = chartBox(chartGrid(parent, 1), "Bound and policy", 300);
  const key = [["bound", colour(0), "line"], [`the policy's mean ${objective}, with two standard errors`, colour(1), "circle"]];
  const policy = { x: seconds, y: means, error_y: { array: errors, color: colour(1), width: 0 }, mode: "markers", marker: { size: 8, color: colour(1) }, name: "policy" };
  draw(chart, [line(...bound, colour(0), {}, { name: "bound" }), policy], { xaxis: axis("seconds"), yaxis: axis(objective, { range }) }, { key });
  showKey(element(parent, "div", { className: "key" }), key);
}

function drawMasses(parent, masses) {
  const grid = chartGrid(parent, masses.length), key = [["share of the time", colour(0), "area"]];
  const charts = masses.map(({ mean }, k) => {
    const { name, words } = DATA.variables[k];
    return chartBox(grid, Object.keys(words ?? {}).length ? name : `${name}, with a mean of ${short(mean)}`, 220);
  });
  masses.forEach(({ places, shares }, k) => {
    const bars = { type: "bar", x: places, y: shares, marker: { color: colour(0) }, name: "" }, variable = DATA.variables[k];
    draw(charts[k], [bars], { xaxis: axis(variable.name, wordTicks(variable, undefined, 6)), yaxis: axis("share"), bargap: 0.1 }, { key });
  });
  showKey(element(parent, "div", { className: "key" }), key);
}

if (place("bound")) drawBound(place("bound"), DATA.bound);
if (place("masses")) drawMasses(place("masses"), DATA.masses);
if (place("atlas")) drawAtlas(place("atlas"), DATA.atlas, DATA.journeys);
if (place("journeys")) drawJourneys(place("journeys"), DATA.journeys);
if (place("landmarks")) drawLandmarks(place("landmarks"), DATA.landmarks, DATA.atlas, DATA.journeys);
if (place("history")) drawHistory(place("history"), DATA.history);
