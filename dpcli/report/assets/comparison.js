// The page of a comparison.
"use strict";

function drawCosts(parent, { groups, starts, objective }) {
  const seeded = groups.some(([, runs]) => runs.length > 1);
  const controls = element(parent, "div", { className: "controls" }), grid = chartGrid(parent, 2);
  const race = chartBox(grid, "Each run", 380);
  const spread = chartBox(grid, seeded ? "Spread over seeds" : `Real ${objective} (filled) and value (hollow)`, 380);
  showKey(element(parent, "div", { className: "key" }), groups.map(([name], i) => [name, colour(i)]));
  choices(controls, starts.map((start) => `from ${start}`), (start) => {
    const column = (runs, key) => runs.map((run) => run.starts[start][key]);
    const points = groups.map(([, runs], i) => ({
      x: runs.map((run) => run.seconds), y: column(runs, "simulated"), text: runs.map((run) => literal(run.label)),
      error_y: { array: column(runs, "simulated_error"), color: colour(i), thickness: 1, width: 0 },
      mode: "markers", marker: { size: 11, color: colour(i), line: { color: "#fff", width: 1 } },
      name: "", hovertemplate: "%{text}<br>%{x:.3~g} s<br><b>%{y:.7~g}</b>",
    }));
    const kept = { uirevision: start + 1 };
    draw(race, points, { xaxis: axis("seconds to solve", { type: "log" }), yaxis: axis(`real ${objective}`), ...kept });
    const rows = groups.flatMap(([, runs], i) => {
      const own = { x: column(runs, "simulated"), y: runs.map(() => i), name: "", marker: { color: colour(i), size: seeded ? 6 : 11 } };
      if (seeded) return [{ ...own, type: "box", orientation: "h", boxpoints: "all", pointpos: 0, jitter: 0.4, line: { width: 1.2 }, hoverinfo: "x" }];
      const x = [own.x[0], column(runs, "value")[0]], marker = { ...own.marker, symbol: ["circle", "circle-open"] };
      return [line(x, [i, i], colour(i), { width: 1 }, { mode: "lines+markers", marker, hoverinfo: "x" })];
    });
    const ticktext = groups.map(([name]) => literal(name.length > 32 ? `…${name.slice(-31)}` : name));
    const yaxis = axis("", { tickvals: groups.map((_, i) => i), ticktext, range: [groups.length - 0.5, -0.5], showgrid: false });
    draw(spread, rows, { xaxis: axis(seeded ? `real ${objective}` : objective), yaxis, ...kept });
  });
}

function drawDifferences(parent, maps) {
  const controls = element(parent, "div", { className: "controls" }), body = element(parent, "div");
  choices(controls, maps.map((map) => map.label), (i) => {
    clear(body);
    if (maps.length === 1) element(body, "h3", { textContent: maps[i].label });
    drawAtlas(body, maps[i].atlas);
  });
}

if (place("costs")) drawCosts(place("costs"), DATA);
if (place("maps")) drawDifferences(place("maps"), DATA.maps);
