// Maps and curves of fields over the states, with a slider for every dimension that a view does not draw.
"use strict";

const evenly = (shades) => shades.map((shade, i) => [i / (shades.length - 1), shade]);
const DIVERGING = evenly(["#1b4f9c", "#4a8fcb", "#abd0e8", "#f7f6f3", "#f7bf9f", "#dd6e52", "#a31629"]);
const RISING = evenly(["#fdf6dc", "#c5e6b9", "#66c0bd", "#2b8cbe", "#234b9b"]);
const LEVELS = ["#9ec5ea", "#f4b183", "#a9d8b0", "#d5b3e3", "#f2dc85", "#ee9fb0", "#8fd3d3", "#c2b59b"];
const BARRIERS = [null, ["infeasible", "#b9bec7"], ["infeasible in only one run", "#3d4450"]];

// A colour scale. Where a few large values would hide the rest, it is logarithmic.
function scaleOf(field, numbers) {
  const sorted = Float32Array.from(numbers.filter(Number.isFinite)).sort();
  const [low, middle, high] = [0, 0.5, 1].map((share) => sorted[Math.round(share * (sorted.length - 1))] ?? 0);
  const scale = { low, high, shade: (x) => x, bar: {} };
  if (field.levels) {
    const count = field.levels.length, shade = (x) => field.levels.findIndex((level) => Math.fround(level) === x);
    const colorscale = field.levels.flatMap((_, i) => [i, i + 1].map((end) => [end / count, LEVELS[i % LEVELS.length]]));
    const bar = count > 24 ? {} : { ...wordTicks(field, field.levels), tickvals: field.levels.map((_, i) => i) };
    return { ...scale, shade, bar, style: { colorscale, zmin: -0.5, zmax: count - 0.5 } };
  }
  if (field.kind === "difference" || (field.kind === "action" && low < 0 && high > 0)) {
    const sizes = sorted.map(Math.abs).sort(), largest = sizes.at(-1) || 1;
    const reach = (field.kind === "difference" && sizes[Math.floor(0.99 * sizes.length)]) || largest;
    return { ...scale, style: { colorscale: DIVERGING, zmin: -reach, zmax: reach } };
  }
  const colorscale = field.kind === "value" ? "Viridis" : RISING, near = Math.min(middle - low, high - middle);
  if (field.kind !== "value" || !(near > 0 && near < 0.12 * (high - low))) {
    return { ...scale, style: { colorscale, zmin: low, zmax: high > low ? high : low + 1 } };
  }
  const [origin, sign, unit] = middle - low === near ? [low, 1, near / 2] : [high, -1, near / 2];
  const shade = (x) => sign * Math.log1p(Math.max(0, (sign * (x - origin)) / unit));
  const [zmin, zmax] = [shade(low), shade(high)], digits = Math.abs(origin) > near ? 4 : 2;
  const marks = [0.1, 0.3, 0.5, 0.7, 0.9].map((share) => origin + sign * unit * Math.expm1(share * (zmax - zmin)));
  const ticktext = marks.map((x) => short(x, digits));
  return { ...scale, shade, bar: { ticktext, tickvals: ticktext.map(Number).map(shade) }, style: { colorscale, zmin, zmax } };
}

function dimensionAxis(dimension, nodes, more = {}) {
  const ticks = dimension.few ? wordTicks(dimension, nodes) : wordTicks(dimension);
  return axis(dimension.name, { ...ticks, ...(dimension.log ? { type: "log", dtick: "D2" } : {}), ...more });
}

// Cells reach halfway to the next node, and at the two ends as far again.
function extent(dimension, nodes) {
  const x = dimension.log ? nodes.map(Math.log10) : nodes, reach = (gap) => (Number.isNaN(gap) ? 0.5 : gap / 2);
  return [x[0] - reach(x[1] - x[0]), x.at(-1) + reach(x.at(-1) - x.at(-2))];
}

function rowsOf(numbers, width) {
  return Array.from({ length: numbers.length / width }, (_, j) => numbers.slice(j * width, (j + 1) * width));
}

function pathTraces(journeys, dimensions, plane) {
  const along = (path, k) => (k < DATA.states ? path.series[k] : path.steps.map((n) => n % (dimensions[k].circle || Infinity)));
  return journeys.flatMap((journey, i) => {
    const [[x, y], refined] = [journey, journey.refined].map(
      (path) => path && unjoined(plane.map((k) => along(path, k)), plane.map((k) => dimensions[k].circle)),
    );
    const quiet = { hoverinfo: "skip", name: "path" }, width = journey.bands ? 1.2 : 2.2;
    const dotted = (...xy) => [line(...xy, "#fff", { width: 1.5 }, quiet), line(...xy, INK, { width: 1.5, dash: "dot" }, quiet)];
    const dot = (at, symbol, size) => ({
      x: [x.at(at)], y: [y.at(at)], mode: "markers", cliponaxis: false, ...quiet,
      marker: { symbol, size, color: colour(i), line: { color: "#fff", width: 1.5 } },
    });
    return [
      line(finite(x), y, "#fff", { width: width + 2 }, quiet),
      line(finite(x), y, colour(i), { width }, quiet),
      ...(refined ? dotted(finite(refined[0]), refined[1]) : []),
      dot(0, "circle", 11),
      dot(-1, journey.ended === "violation" ? "x" : "square", journey.ended === "violation" ? 13 : 8),
    ];
  });
}

function drawMap(chart, field, scale, numbers, barred, [across, up], [x, y], paths) {
  const where = `${literal(across.name)} %{x:.5~g}<br>${literal(up.name)} %{y:.5~g}<br>`;
  const common = { type: "heatmap", x, y, hoverongaps: false, name: "" };
  const hasWords = Object.keys(field.words ?? {}).length > 0;
  const shown = numbers.map((z) => (hasWords && Number.isFinite(z) ? literal(worded(field, z)) : z));
  const map = {
    ...common, ...scale.style,
    z: rowsOf(numbers.map((z) => (Number.isFinite(z) ? scale.shade(z) : null)), x.length),
    customdata: rowsOf(shown, x.length),
    hovertemplate: `${where}<b>${literal(field.name)} %{customdata${hasWords ? "" : ":.6~g"}}</b>`,
    colorbar: { thickness: 12, outlinewidth: 0, xpad: 6, ypad: 0, exponentformat: "e", ...scale.bar },
  };
  const greys = [...new Set(barred)].filter(Boolean).map((barrier) => ({
    ...common, z: rowsOf(barred.map((each) => (each === barrier ? 1 : null)), x.length), showscale: false,
    colorscale: evenly([barrier[1], barrier[1]]), hovertemplate: `${where}<b>${barrier[0]}</b>`,
  }));
  draw(chart, [map, ...greys, ...paths], {
    xaxis: dimensionAxis(across, x, { range: extent(across, x), showgrid: false }),
    yaxis: dimensionAxis(up, y, { range: extent(up, y), showgrid: false }),
  });
}

function drawCurves(chart, field, scale, numbers, barred, [across, family], [x, members], starts) {
  const shape = field.stepped || across.discrete ? "hvh" : "linear", mode = x.length <= 40 ? "lines+markers" : "lines";
  const traces = rowsOf(numbers, x.length).map((y, j) =>
    line(x, y, colour(j), { shape }, { mode, name: family ? literal(worded(family, members[j])) : "" }),
  );
  const rows = rowsOf(barred, x.length), shapes = [];
  const edge = (i) => (i === 0 ? x[0] : i === x.length ? x.at(-1) : (x[i - 1] + x[i]) / 2);
  x.forEach((_, i) => {
    if (!rows.every((row) => row[i])) return;
    const fillcolor = rows[0][i][1];
    if (shapes.at(-1)?.x1 === edge(i) && shapes.at(-1).fillcolor === fillcolor) shapes.at(-1).x1 = edge(i + 1);
    else shapes.push({ type: "rect", x0: edge(i), x1: edge(i + 1), fillcolor, line: { width: 0 } });
  });
  shapes.push(...starts.map((at) => ({ type: "line", x0: at, x1: at, line: { color: INK, width: 1.5, dash: "dot" } })));
  const room = 0.05 * (scale.high - scale.low) || 0.5, ticks = field.levels ? wordTicks(field, field.levels) : {};
  draw(chart, traces, {
    xaxis: dimensionAxis(across, x, { range: extent(across, x) }),
    yaxis: axis(field.name, { range: [scale.low - room, scale.high + room], ...ticks }),
    shapes: shapes.map((each) => ({ ...each, yref: "paper", y0: 0, y1: 1, layer: "below" })),
    hovermode: "x unified",
  });
}

function drawView(parent, { dimensions, fields }, view, journeys) {
  clear(parent);
  const controls = element(parent, "div", { className: "controls" }), grid = chartGrid(parent, fields.length);
  const key = element(parent, "div", { className: "key" });
  const drawn = view.plane.map((k) => dimensions[k]), nodes = view.plane.map((k) => view.nodes[k]);
  const size = nodes.reduce((count, x) => count * x.length, 1);
  const curves = drawn.length === 1 || (drawn[1].few && !drawn[0].few);
  const charts = fields.map((field) => chartBox(grid, field.title, curves || (fields.length > 2 && fields.length !== 4) ? 330 : 410));
  const scales = fields.map((field, i) => scaleOf(field, view.fields[i]));
  const slices = new Map(view.slices.map((stops, i) => [String(stops), i]));
  const sliders = view.sliders.map(({ dimension, home }) => {
    const label = element(controls, "label", { textContent: dimensions[dimension].name }), stops = view.nodes[dimension];
    const input = element(label, "input", { type: "range", max: stops.length - 1, value: home, oninput: () => update(input) });
    return { input, home, output: element(label, "output"), text: () => worded(dimensions[dimension], stops[input.value]) };
  });
  if (view.slices.length < view.sliders.reduce((count, each) => count * view.nodes[each.dimension].length, 1)) {
    element(parent, "p", { className: "note", textContent: "One slider moves at a time; the others go back to where they began." });
  }

  function update(moved) {
    const position = () => slices.get(String(sliders.map(({ input }) => input.value)));
    if (position() === undefined) sliders.forEach(({ input, home }) => input !== moved && (input.value = home));
    sliders.forEach(({ output, text }) => (output.value = text()));
    const numbers = view.fields.map((all) => all.slice(position() * size, (position() + 1) * size));
    const barrier = (x) => BARRIERS[x === -Infinity && fields[0].kind === "difference" ? 2 : Number(Math.abs(x) === Infinity)];
    const barred = numbers[0].map(barrier), draws = curves ? drawCurves : drawMap;
    fields.forEach((field, i) => {
      const marks = curves ? journeys.map((each) => each.series[view.plane[0]][0]) : pathTraces(journeys, dimensions, view.plane);
      const rescales = !curves && sliders.length && field.kind === "value"; // one slice's extremes would blank the others
      draws(charts[i], field, rescales ? scaleOf(field, numbers[i]) : scales[i], numbers[i], barred, drawn, nodes, marks);
    });
    const entries = curves
      ? (nodes[1] ?? []).map((x, j) => [`${drawn[1].name} = ${worded(drawn[1], x)}`, stroke(colour(j))])
      : journeys.map((_, i) => [`path from start ${i + 1}${sliders.length ? ", projected" : ""}`, stroke(colour(i))]);
    if (curves && journeys.length) entries.push(["a start", `linear-gradient(90deg, transparent 46%, ${INK} 46% 54%, transparent 54%)`]);
    if (!curves && journeys.some((each) => each.refined)) entries.push(["refined path (dotted)", stroke(INK)]);
    showKey(key, [...entries, ...[...new Set(barred)].filter(Boolean)]);
  }
  update();
}

function drawAtlas(parent, atlas, journeys = []) {
  const controls = element(parent, "div", { className: "controls" }), body = element(parent, "div");
  const labels = atlas.views.map((view) => view.plane.map((k) => atlas.dimensions[k].name).join(" × "));
  choices(controls, labels, (i) => drawView(body, atlas, atlas.views[i], journeys));
}
