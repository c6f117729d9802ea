// The page of a comparison.
"use strict";

function drawCosts(parent, { groups, starts, objective, real }) {
  const seeded = groups.some(([, runs]) => runs.length > 1);
  const controls = element(parent, "div", { className: "controls" }), grid = chartGrid(parent, 2);
  const race = chartBox(grid, "Each run", 380);
  const spread = chartBox(grid, seeded ? "Spread over seeds" : `Value and ${real}`, Math.max(380, 70 + 18 * groups.length));
  const names = groups.map(([name], i) => [name, colour(i), "circle"]);
  const erring = groups.some(([, runs]) => runs[0].starts[0].simulated_error) ? [["one standard error", GREY, "line"]] : [];
  const marks = seeded ? [["a seed", GREY, "circle"], ["the middle half of the seeds", GREY, "area"]] : [[real, GREY, "circle"], ["value", GREY, "circle-open"]];
  showKey(element(parent, "div", { className: "key" }), [...names, ...erring, ...marks]);
  choices(controls, starts.map((start) => `from ${start}`), (start) => {
    const column = (runs, key) => runs.map((run) => run.starts[start][key]);
    const points = groups.map(([, runs], i) => ({
      x: runs.map((run) => run.seconds), y: column(runs, "simulated"), text: runs.map((run) => literal(run.label)),
      error_y: { array: column(runs, "simulated_error"), color: colour(i), thickness: 1, width: 0 },
      mode: "markers", marker: { size: 11, color: colour(i), line: { color: "#fff", width: 1 } },
      name: "", hovertemplate: "%{text}<br>%{x:.3~g} s<br><b>%{y:.7~g}</b>",
    }));
    const kept = { uirevision: start + 1 }, slice = `from ${starts[start]}`;
    draw(race, points, { xaxis: axis("seconds to solve", logTicks(points.flatMap((each) => each.x))), yaxis: axis(real), ...kept }, { slice, key: [...names, ...erring] });
    const rows = groups.flatMap(([, runs], i) => {
      const own = { x: column(runs, "simulated"), y: runs.map(() => i), name: "", marker: { color: colour(i), size: seeded ? 6 : 11 } };
      if (seeded) return [{ ...own, type: "box", orientation: "h", boxpoints: "all", pointpos: 0, jitter: 0.4, line: { width: 1.2 }, hoverinfo: "x" }];
      const x = [own.x[0], column(runs, "value")[0]], marker = { ...own.marker, symbol: ["circle", "circle-open"] };
      return [line(x, [i, i], colour(i), { width: 1 }, { mode: "lines+markers", marker, hoverinfo: "x" })];
    });
    const most = Math.min(32, Math.floor(spread.clientWidth / 18));
    const ticktext = groups.map(([name]) => literal(name.length > most ? `…${name.slice(1 - most)}` : name));
    const yaxis = axis("run", { tickvals: groups.map((_, i) => i), ticktext, range: [groups.length - 0.5, -0.5], showgrid: false });
    draw(spread, rows, { xaxis: axis(seeded ? real : objective, { nticks: 4 }), yaxis, ...kept }, { slice, key: marks });
  });
}

function drawDifferences(parent, maps) {
  const controls = element(parent, "div", { className: "controls" }), body = element(parent, "div");
  choices(controls, maps.map((map) => map.label), (i) => {
    clear(body);
    if (maps.length === 1) element(body, "h3", { textContent: maps[i].label });
    drawAtlas(body, maps[i].atlas, [], maps[i].label);
  });
}

if (place("costs")) drawCosts(place("costs"), DATA);
if (place("maps")) drawDifferences(place("maps"), DATA.maps);
