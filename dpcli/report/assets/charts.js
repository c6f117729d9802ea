// What every page draws with. Users' text reaches the page only through `element` and, inside a chart, `literal`.
"use strict";

const ARRAYS = { "<f4": Float32Array, "<f8": Float64Array };
const DATA = JSON.parse(document.getElementById("data").textContent, (_, value) => {
  const type = Object.keys(ARRAYS).find((key) => typeof value?.[key] === "string");
  return type ? Array.from(new ARRAYS[type](Uint8Array.from(atob(value[type]), (c) => c.charCodeAt(0)).buffer)) : value;
});

const COLOURS = ["#2563eb", "#e8590c", "#0f9d58", "#c2255c", "#7048e8", "#0c8599", "#a07400", "#78828f"];
// Charts are drawn for paper, as they are saved. Their lines suit both themes, and the style sheet recolours their text.
const INK = "#1c2430", GREY = "#7d8796";
const TOOLBAR = 20; // pixels kept free above a plot
const place = (id) => document.getElementById(id);
const colour = (i) => COLOURS[i % COLOURS.length];
const literal = (text) => String(text).replace(/[&<>%$]/g, (c) => `&#${c.charCodeAt(0)};`);
const short = (x, digits = 4) => String(Number(x.toPrecision(digits)));
const worded = (variable, x) => variable.words?.[x] ?? (Number.isInteger(x) ? String(x) : short(x));
const finite = (numbers) => numbers.map((x) => (Number.isFinite(x) ? x : null));

function element(parent, name, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(name), properties));
}

function chartGrid(parent, count, most = 3) {
  const grid = element(parent, "div", { className: "charts" });
  grid.style.setProperty("--columns", count <= most ? count : count === 4 ? 2 : most);
  return grid;
}

function chartBox(grid, title, height) {
  const box = element(grid, "div");
  element(box, "h3", { textContent: title });
  const chart = element(box, "div", { className: "chart" });
  chart.style.height = `${height + TOOLBAR}px`;
  chart.caption = { title, slice: "", key: [] };
  return chart;
}

function clear(parent) {
  parent.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  parent.replaceChildren();
}

// Buttons of which one is pressed, shown only where there is a choice. `choose` is called at once for the first.
function choices(parent, labels, choose) {
  const row = labels.length > 1 ? element(parent, "div", { className: "choices" }) : null;
  const buttons = row ? labels.map((text, i) => element(row, "button", { textContent: text, onclick: () => press(i) })) : [];
  function press(chosen) {
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", i === chosen));
    choose(chosen);
  }
  press(0);
}

// An entry of a key is its text, its colour, and a mark: a line, dots, an area or one of plotly's symbols.
const GLYPHS = { circle: "●", "circle-open": "○", square: "■", x: "✖" };

function showKey(key, entries) {
  key.replaceChildren();
  for (const [text, shade, mark] of entries) {
    const entry = element(key, "span");
    const sample = element(entry, "i", { className: GLYPHS[mark] ? "symbol" : mark, textContent: GLYPHS[mark] ?? "" });
    sample.style.color = shade === INK ? "var(--ink)" : shade;
    entry.append(text);
  }
}

// The chart as a figure that stands on its own.
function figureOf(chart) {
  const { title, slice, key } = chart.caption, heading = `${DATA.name}: ${title}`;
  const legend = key.map(([text, color, mark]) => ({
    x: [null], y: [null], name: literal(text), showlegend: true, mode: mark === "line" || mark === "dots" ? "lines" : "markers",
    line: { color, dash: mark === "dots" ? "dot" : "solid" },
    marker: { color, symbol: GLYPHS[mark] ? mark : "square", size: GLYPHS[mark] ? 9 : 14 },
  }));
  const layout = {
    ...structuredClone(chart.layout), paper_bgcolor: "#fff", margin: { l: 64, r: 24, t: 76, b: 56 }, showlegend: key.length > 0,
    title: { text: literal(heading), subtitle: { text: literal(slice) }, x: 0.02, font: { size: 18, color: INK } },
    legend: { orientation: "h", x: 0, y: -0.16, yanchor: "top" },
  };
  const filename = `${heading} ${chart.layout.yaxis.title.text} by ${chart.layout.xaxis.title.text} ${slice}`;
  const data = [...chart.data.map((trace) => ({ ...trace, showlegend: false })), ...legend];
  return { data, layout, filename: filename.replaceAll(" = ", "=").replace(/[^\p{L}\p{N}=.-]+/gu, "_").replace(/_$/, "").slice(0, 180) };
}

const SAVE = {
  name: "save", title: "Download plot as a PNG", icon: Plotly.Icons.camera,
  click(chart) {
    const { filename, ...figure } = figureOf(chart);
    Plotly.downloadImage(figure, { format: "png", width: 900, height: 620, scale: 2, filename });
  },
};

function axis(title, more = {}) {
  const look = { gridcolor: `${GREY}26`, linecolor: `${GREY}80`, tickcolor: `${GREY}80`, showline: true, zeroline: false, automargin: true };
  return { title: { text: literal(title), standoff: 6 }, ticks: "outside", ticklen: 3, exponentformat: "e", minexponent: 5, minorloglabels: "complete", ...look, ...more };
}

// Of many words, only as many as `most` get a tick.
function wordTicks(variable, values = Object.keys(variable.words ?? {}).map(Number), most = 12) {
  if (!values.length) return {};
  const tickvals = values.filter((_, i) => i % Math.ceil(values.length / most) === 0);
  return { tickvals, ticktext: tickvals.map((x) => literal(worded(variable, x))) };
}

// A logarithmic axis, if these numbers lie far enough apart. Between the decades, plotly's own would print over one another.
function logTicks(numbers) {
  const logs = numbers.filter((x) => x > 0 && x < Infinity).map(Math.log10), decades = Math.max(...logs) - Math.min(...logs);
  return decades > 0.7 ? { type: "log", dtick: decades > 2.5 ? Math.ceil(decades / 6) : "D2" } : { nticks: 4 };
}

function line(x, y, shade, style = {}, more = {}) {
  return { x, y: finite(y), mode: "lines", line: { color: shade, width: 2, ...style }, name: "", ...more };
}

// `caption` holds what a saved figure needs besides: the slice in words, and the key.
function draw(chart, traces, layout, caption = {}) {
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#445063" };
  const look = {
    font, margin: { l: 52, r: 12, t: 10 + TOOLBAR, b: 42 }, showlegend: false, uirevision: "kept",
    paper_bgcolor: "#fff0", plot_bgcolor: "#fff0", hoverlabel: { bgcolor: "#fff", font: { color: INK } },
    modebar: { bgcolor: "#fff0", color: GREY, activecolor: COLOURS[0] },
    dragmode: matchMedia("(pointer: coarse), (max-width: 800px)").matches ? false : "zoom", // so that a swipe scrolls
  };
  Object.assign(chart.caption, caption);
  const modeBarButtons = [[SAVE, "zoom2d", "pan2d", "resetScale2d"]];
  Plotly.react(chart, traces, { ...look, ...layout }, { responsive: true, displaylogo: false, modeBarButtons });
}

// Parallel arrays with a gap wherever one of them jumps round its circle.
function unjoined(columns, circles) {
  const parted = columns.map(() => []);
  columns[0].forEach((_, i) => {
    const jumps = columns.some((x, k) => circles[k] && Math.abs(x[i] - x[i - 1]) > circles[k] / 2);
    columns.forEach((x, k) => parted[k].push(...(jumps ? [NaN, x[i]] : [x[i]])));
  });
  return parted;
}
