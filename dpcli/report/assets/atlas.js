// Maps and curves of fields over the states, with a slider for every dimension that a view does not draw.
"use strict";

const evenly = (shades) => shades.map((shade, i) => [i / (shades.length - 1), shade]);
const DIVERGING = evenly(["#1b4f9c", "#4a8fcb", "#abd0e8", "#f7f6f3", "#f7bf9f", "#dd6e52", "#a31629"]);
const RISING = evenly(["#fdf6dc", "#c5e6b9", "#66c0bd", "#2b8cbe", "#234b9b"]);
const LEVELS = ["#9ec5ea", "#f4b183", "#a9d8b0", "#d5b3e3", "#f2dc85", "#ee9fb0", "#8fd3d3", "#c2b59b"];
const BARRIERS = [null, ["infeasible", "#b9bec7"], ["infeasible in only one run", "#4d5563"]];
const TIED = ["no decision: every choice is worth nothing", "#e9e2d0"], STOPPED = ["stopped: no action", "#dde3ea"];
const SAFE = DIVERGING[1][1], UNSAFE = DIVERGING[5][1];

// A colour scale. Where a few large values would hide the rest, it is logarithmic.
function scaleOf(field, numbers) {
  const sorted = Float32Array.from(numbers.filter(Number.isFinite)).sort();
  const [low, middle, high] = [0, 0.5, 1].map((share) => sorted[Math.round(share * (sorted.length - 1))] ?? 0);
  const scale = { low, high, shade: (x) => x, bar: {} };
  if (field.levels) {
    const count = field.levels.length, shade = (x) => field.levels.findIndex((level) => Math.fround(level) === x);
    const colorscale = field.levels.flatMap((_, i) => [i, i + 1].map((end) => [end / count, LEVELS[i % LEVELS.length]]));
    const bar = count > 18 ? {} : { ...wordTicks(field, field.levels, count), tickvals: field.levels.map((_, i) => i) };
    return { ...scale, shade, bar, style: { colorscale, zmin: -0.5, zmax: count - 0.5 } };
  }
  if (field.unsafe) { // Each side of 0 has the whole of its colours, however shallow it is.
    const shade = (x) => x && x / (x < 0 ? -low : high);
    const colorscale = DIVERGING.map(([at], i) => [at, DIVERGING.at(field.unsafe > 0 ? i : -1 - i)[1]]);
    const marks = [...(low < 0 ? [low, low / 2] : []), 0, ...(high > 0 ? [high / 2, high] : [])];
    return { ...scale, shade, bar: { tickvals: marks.map(shade), ticktext: marks.map((x) => short(x, 3)) }, style: { colorscale, zmin: -1, zmax: 1 } };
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
  return axis(dimension.name, { ...ticks, ...(dimension.log ? logTicks(nodes) : {}), ...more });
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

function pathKey(journeys, suffix = "") {
  const shade = journeys.length === 1 ? colour(0) : GREY, broken = journeys.filter((each) => each.ended === "violation").length;
  return [
    ...journeys.map((each, i) => [`${each.bands ? "one episode" : "path"} from start ${i + 1}${suffix}`, colour(i), "line"]),
    journeys.some((each) => each.refined) && ["refined path", INK, "dots"],
    journeys.length && ["start", shade, "circle"],
    broken < journeys.length && ["end", shade, "square"],
    broken && ["broken constraint", shade, "x"],
  ].filter(Boolean);
}

// Where the values cross 0. It lies on the maps of the policy too.
function zeroContour(values, [x, y]) {
  const contours = { start: 0, end: 0, size: 1, coloring: "none" }, line = { color: INK, width: 2, smoothing: 0 };
  return { type: "contour", x, y, z: rowsOf(finite(values), x.length), autocontour: false, contours, line, connectgaps: false, showscale: false, hoverinfo: "skip" };
}

function drawMap(chart, field, scale, numbers, barred, [across, up], [x, y], paths, caption) {
  const where = `${literal(across.name)} %{x:.5~g}<br>${literal(up.name)} %{y:.5~g}<br>`;
  const common = { type: "heatmap", x, y, hoverongaps: false, name: "" };
  const hasWords = Object.keys(field.words ?? {}).length > 0;
  const shown = numbers.map((z) => (hasWords && Number.isFinite(z) ? literal(worded(field, z)) : z));
  const map = {
    ...common, ...scale.style,
    z: rowsOf(numbers.map((z) => (Number.isFinite(z) ? scale.shade(z) : null)), x.length),
    customdata: rowsOf(shown, x.length),
    hovertemplate: `${where}<b>${literal(field.name)} %{customdata${hasWords ? "" : ":.6~g"}}</b>`,
    colorbar: { thickness: 12, outlinewidth: 0, xpad: 6, ypad: 0, exponentformat: "e", minexponent: 5, ...scale.bar },
  };
  const greys = [...new Set(barred)].filter(Boolean).map((barrier) => ({
    ...common, z: rowsOf(barred.map((each) => (each === barrier ? 1 : null)), x.length), showscale: false,
    colorscale: evenly([barrier[1], barrier[1]]), hovertemplate: `${where}<b>${barrier[0]}</b>`,
  }));
  draw(chart, [map, ...greys, ...paths], {
    xaxis: dimensionAxis(across, x, { range: extent(across, x), showgrid: false }),
    yaxis: dimensionAxis(up, y, { range: extent(up, y), showgrid: false }),
    uirevision: `${across.name} ${up.name}`,
  }, caption);
}

function drawCurves(chart, field, scale, numbers, barred, [across, family], [x, members], starts, caption) {
  const shape = field.stepped || across.discrete ? "hvh" : "linear", mode = x.length <= 40 ? "lines+markers" : "lines";
  const traces = rowsOf(numbers, x.length).map((y, j) =>
    line(x, y, colour(j), { shape }, { mode, name: family ? literal(worded(family, members[j])) : "" }),
  );
  const rows = rowsOf(barred, x.length), shapes = [];
  const edge = (i) => (i === 0 ? x[0] : i === x.length ? x.at(-1) : (x[i - 1] + x[i]) / 2);
  x.forEach((_, i) => {
    if (!rows.every((row) => row[i])) return;
    const fillcolor = `${rows[0][i][1]}99`;
    if (shapes.at(-1)?.x1 === edge(i) && shapes.at(-1).fillcolor === fillcolor) shapes.at(-1).x1 = edge(i + 1);
    else shapes.push({ type: "rect", x0: edge(i), x1: edge(i + 1), fillcolor, line: { width: 0 } });
  });
  shapes.push(...starts.map((at) => ({ type: "line", x0: at, x1: at, line: { color: GREY, width: 1.5, dash: "dot" } })));
  const zero = field.unsafe ? [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: 0, y1: 0, line: { color: UNSAFE, width: 1.5 } }] : [];
  const room = 0.05 * (scale.high - scale.low) || 0.5, ticks = field.levels ? wordTicks(field, field.levels) : {};
  draw(chart, traces, {
    xaxis: dimensionAxis(across, x, { range: extent(across, x) }),
    yaxis: axis(field.name, { range: [scale.low - room, scale.high + room], ...ticks }),
    shapes: [...shapes.map((each) => ({ ...each, yref: "paper", y0: 0, y1: 1, layer: "below" })), ...zero],
    hovermode: "x unified", uirevision: `${across.name} ${family?.name} curves`,
  }, caption);
}

const nearest = (stops, x) => stops.reduce((best, stop, i) => (Math.abs(stop - x) < Math.abs(stops[best] - x) ? i : best), 0);

// The planes that can be cut from the blocks of an atlas. A block lists no nodes where it lies at the anchor.
function cutter({ dimensions, blocks }) {
  const nodesOf = (block, k) => block.nodes[k] ?? [dimensions[k].home];
  const spanning = (plane) => blocks.filter((block) => plane.every((k) => block.nodes[k] || dimensions[k].count === 1));
  const fineness = (block, plane) => plane.reduce((count, k) => count * nodesOf(block, k).length, 1);
  const holds = (block, plane, at) => at.every((x, k) => plane.includes(k) || nodesOf(block, k).includes(x));

  function cut(plane, at) {
    const [block] = spanning(plane).filter((each) => holds(each, plane, at)).sort((a, b) => fineness(b, plane) - fineness(a, plane));
    if (!block) return null;
    let [stride, first] = [1, 0];
    const strides = dimensions.map((_, k) => {
      const own = stride;
      if (!plane.includes(k)) first += own * nodesOf(block, k).indexOf(at[k]);
      stride *= nodesOf(block, k).length;
      return own;
    });
    const nodes = plane.map((k) => nodesOf(block, k));
    const places = (nodes[1] ?? [0]).flatMap((_, j) => nodes[0].map((_, i) => first + i * strides[plane[0]] + j * (strides[plane[1]] ?? 0)));
    return { nodes, numbers: block.fields.map((all) => places.map((i) => all[i])) };
  }

  // Those of the block that spans most besides this dimension, so that the other sliders can stay where they are.
  function stops(plane, k) {
    const breadth = (block) => (block.nodes[k] ? Object.keys(block.nodes).length : 0);
    return nodesOf(spanning(plane).reduce((best, block) => (breadth(block) > breadth(best) ? block : best)), k);
  }
  return { cut, stops, offers: (plane) => spanning(plane).length > 0 };
}

// Returns the key of all the charts.
function drawCut(charts, { dimensions, fields }, scales, plane, { nodes, numbers }, slice, journeys) {
  const drawn = plane.map((k) => dimensions[k]), curves = drawn.length === 1 || (drawn[1].few && !drawn[0].few);
  const barrier = (x) => BARRIERS[x === -Infinity && fields[0].kind === "difference" ? 2 : Number(Math.abs(x) === Infinity)];
  const barred = numbers[0].map(barrier), safety = fields[0].unsafe, isCut = dimensions.length > 2;
  const starts = plane[0] < DATA.states ? journeys.map((each) => each.series[plane[0]][0]) : [];
  const entries = curves
    ? [...(nodes[1] ?? []).map((x, j) => [`${drawn[1].name} = ${worded(drawn[1], x)}`, colour(j), "line"]), ...(starts.length ? [["a start", GREY, "dots"]] : [])]
    : [...pathKey(journeys, isCut ? ", projected" : ""), ...(safety ? [["edge of the safe set (value 0)", INK, "line"]] : [])];
  const sides = curves ? [[`safe at or ${safety > 0 ? "below" : "above"} 0`, UNSAFE, "line"]] : [["safe", SAFE, "area"], ["unsafe", UNSAFE, "area"]];
  const keys = fields.map((field, i) => {
    const blank = barred.map((barrier, j) => barrier ?? (i === 0 || Number.isFinite(numbers[i][j]) ? null : numbers[i][j] === Infinity ? TIED : STOPPED));
    const key = [...(field.unsafe ? sides : []), ...entries, ...[...new Set(blank)].filter(Boolean).map((each) => [...each, "area"])];
    const marks = curves ? starts : [...(safety ? [zeroContour(numbers[0], nodes)] : []), ...pathTraces(journeys, dimensions, plane)];
    const scale = isCut && field.kind === "value" ? scaleOf(field, numbers[i]) : scales[i]; // one slice's extremes would blank the others
    (curves ? drawCurves : drawMap)(charts[i], field, scale, numbers[i], blank, drawn, nodes, marks, { slice, key });
    return key;
  });
  return [...new Map(keys.flat().map((entry) => [entry[0], entry])).values()];
}

// `subject` tells a saved figure from those of other atlases on the page.
function drawAtlas(parent, atlas, journeys = [], subject = "") {
  const { dimensions, fields } = atlas, { cut, stops, offers } = cutter(atlas), NONE = -1;
  const [menus, controls] = [0, 1].map(() => element(parent, "div", { className: "controls" }));
  const grid = chartGrid(parent, fields.length), key = element(parent, "div", { className: "key" });
  const note = element(parent, "p", { className: "note" });
  const height = dimensions.length === 1 || (fields.length > 2 && fields.length !== 4) ? 330 : 410;
  const charts = fields.map((field) => chartBox(grid, field.title, height));
  const scales = fields.map((field, i) => scaleOf(field, atlas.blocks.flatMap((block) => block.fields[i])));
  const wanted = dimensions.map((each) => each.home); // where each slider was left, whichever axes are chosen
  let plane = atlas.planes[0], sliders = [];

  // Choosing what the other axis has swaps the two.
  const planeWith = (i, k) => [0, 1].map((j) => (j === i ? k : plane[j] === k ? plane[i] : plane[j]) ?? NONE).filter((each) => each !== NONE);
  const axes = (dimensions.length > 1 ? ["across", "up"] : []).map((name, i) => {
    const onchange = () => ((plane = planeWith(i, Number(menu.value))), arrange());
    const menu = element(element(menus, "label", { textContent: name }), "select", { onchange, ariaLabel: name });
    dimensions.forEach((each, k) => element(menu, "option", { value: k, textContent: each.name }));
    if (i) element(menu, "option", { value: NONE, textContent: "(a curve)" });
    return menu;
  });

  // A long episode under noise would hide the map.
  const toggle = journeys.length && dimensions.length > 1 ? element(menus, "label", { textContent: "paths" }) : null;
  const isTangled = journeys.some((each) => each.bands && each.steps.length > 100);
  const paths = toggle && element(toggle, "input", { type: "checkbox", checked: !isTangled, onchange: () => update() });

  function arrange() {
    axes.forEach((menu, i) => {
      menu.value = plane[i] ?? NONE;
      for (const option of menu.options) option.disabled = !offers(planeWith(i, Number(option.value)));
    });
    controls.replaceChildren();
    sliders = dimensions.flatMap((dimension, k) => {
      if (plane.includes(k)) return [];
      const label = element(controls, "label", { textContent: dimension.name }), own = stops(plane, k);
      const oninput = () => ((wanted[k] = own[input.value]), update(k));
      const input = element(label, "input", { type: "range", max: own.length - 1, value: nearest(own, wanted[k]), disabled: own.length < 2, oninput });
      return [{ k, own, input, output: element(label, "output") }];
    });
    update();
  }

  function update(moved) {
    const at = [...wanted];
    sliders.forEach(({ k, own, input }) => (at[k] = own[input.value]));
    if (!cut(plane, at)) {
      note.textContent = "With so many states, one slider moves at a time; the others go back to the first start.";
      for (const { k, own, input } of sliders) if (k !== moved) input.value = nearest(own, (at[k] = wanted[k] = dimensions[k].home));
    }
    sliders.forEach(({ k, output }) => (output.value = worded(dimensions[k], at[k])));
    const slice = [subject, ...sliders.map(({ k, output }) => `${dimensions[k].name} = ${output.value}`)].filter(Boolean).join(", ");
    showKey(key, drawCut(charts, atlas, scales, plane, cut(plane, at), slice, paths?.checked === false ? [] : journeys));
  }
  arrange();
}
