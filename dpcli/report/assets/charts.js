// What every page draws with. Users' text reaches the page only through `element` and, inside a chart, `literal`.
"use strict";

const ARRAYS = { "<f4": Float32Array, "<f8": Float64Array };
const DATA = JSON.parse(document.getElementById("data").textContent, (_, value) => {
  const type = Object.keys(ARRAYS).find((key) => typeof value?.[key] === "string");
  return type ? Array.from(new ARRAYS[type](Uint8Array.from(atob(value[type]), (c) => c.charCodeAt(0)).buffer)) : value;
});

const COLOURS = ["#2563eb", "#e8590c", "#0f9d58", "#c2255c", "#7048e8", "#0c8599", "#a07400", "#495057"];
const INK = "#1c2430";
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
  chart.style.height = `${height}px`;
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

function showKey(key, entries) {
  key.replaceChildren();
  for (const [text, background] of entries) {
    const entry = element(key, "span");
    element(entry, "i").style.background = background;
    entry.append(text);
  }
}

const stroke = (shade) => `linear-gradient(transparent 38%, ${shade} 38% 62%, transparent 62%)`;

function axis(title, more = {}) {
  const look = { gridcolor: "#edf0f4", linecolor: "#c9cfd8", showline: true, zeroline: false, automargin: true };
  return { title: { text: literal(title), standoff: 6 }, ticks: "outside", ticklen: 3, exponentformat: "e", minorloglabels: "complete", ...look, ...more };
}

function wordTicks(variable, values = Object.keys(variable.words ?? {}).map(Number)) {
  if (!values.length || values.length > 24) return {};
  return { tickvals: values, ticktext: values.map((x) => literal(worded(variable, x))) };
}

function line(x, y, shade, style = {}, more = {}) {
  return { x, y: finite(y), mode: "lines", line: { color: shade, width: 2, ...style }, name: "", ...more };
}

function draw(chart, traces, layout) {
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#445063" };
  const look = { font, margin: { l: 52, r: 12, t: 10, b: 42 }, showlegend: false, uirevision: "kept" };
  const buttons = [["toImage", "zoom2d", "pan2d", "resetScale2d"]];
  Plotly.react(chart, traces, { ...look, ...layout }, { responsive: true, displaylogo: false, modeBarButtons: buttons });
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
