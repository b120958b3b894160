// A graph as a list, with its edges in lanes at the side, as a history of commits is drawn.
// That stays readable with thousands of nodes, where a drawing of boxes does not.

const ROW_HEIGHT = 26, LANE_WIDTH = 11, MOST_LANES = 9;

/** The lane of each row. A row takes over the lane of an input that nothing later reads. */
function assignLanes(rows) {
  const lastUse = rows.map((_, n) => n), busyUntil = [], lanes = [];
  rows.forEach((row, n) => row.inputs.forEach((input) => (lastUse[input] = n)));
  rows.forEach((row, n) => {
    const inherited = row.inputs.filter((input) => lastUse[input] === n).map((input) => lanes[input]);
    const free = busyUntil.findIndex((end) => end < n);
    lanes[n] = inherited.length ? Math.min(...inherited) : free < 0 ? busyUntil.length : free;
    busyUntil[lanes[n]] = lastUse[n];
  });
  return lanes;
}

function drawLanes(rows) {
  const lanes = assignLanes(rows).map((lane) => Math.min(lane, MOST_LANES - 1));
  const x = (n) => 16 + LANE_WIDTH * lanes[n], y = (n) => ROW_HEIGHT * (n + 0.5);
  const edges = rows.flatMap((row, n) => row.inputs.map((input) => {
    const turn = y(n) - ROW_HEIGHT, middle = y(n) - ROW_HEIGHT / 2;
    return `M${x(input)},${y(input)} V${turn} C${x(input)},${middle} ${x(n)},${middle} ${x(n)},${y(n)}`;
  }));
  const size = { width: 28 + LANE_WIDTH * greatest(lanes), height: ROW_HEIGHT * rows.length };
  return svg("svg", { ...size, class: "lanes" }, svg("path", { d: edges.join(" ") }),
    rows.map((_, n) => svg("circle", { cx: x(n), cy: y(n), r: 3.5 })));
}

const onnxRows = data.snapshots[0].rows;
const operators = (row) => row.nodes.map((node) => onnxRows[node].name).join(" + ");

/** The element for `rows`, and its `items`. `choose` is told the number of a row that is clicked. */
function renderGraph(rows, choose) {
  const lanes = drawLanes(rows);
  const items = rows.map((row, n) => h(`div.row${row.is_new ? ".new" : ""}`, { onclick: () => choose(n) },
    h("b", row.name),
    rows !== onnxRows && row.nodes.length > 1 && h("span.chip.accent", operators(row)),
    row.region && h("span.chip.good", row.region),
    row.layout && h("span.chip.warm", row.layout),
    h("span.detail", row.detail)));
  return { element: h("div.graph", { style: `--lanes: ${lanes.getAttribute("width")}px` }, items, lanes), items };
}

/** The nodes and the weights of a row. */
function rowFacts(row) {
  const nodes = row.nodes.map((node) => `${onnxRows[node].detail} (${onnxRows[node].name})`);
  const placements = [...new Set(row.nodes.map((node) => onnxRows[node].placement))].filter(Boolean);
  return h("dl", [["Nodes", nodes], ["Constants", row.weights], ["Placement", placements]].map(([label, texts]) =>
    texts.length > 0 && [h("dt", label), h("dd", texts.join(",  "))]));
}
