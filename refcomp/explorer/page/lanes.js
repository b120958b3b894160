// A graph as a list, with its edges in lanes at the side, as a history of commits is drawn.
// That stays readable with thousands of nodes, where a drawing of boxes does not.

const ROW_HEIGHT = 42, LANE_WIDTH = 9, MOST_LANES = 6, MOST_FOUND = 400;

/** The lane of each row. A row takes over the lane of an input that nothing later reads. */
function assignLanes(inputs) {
  const lastUse = inputs.map((_, n) => n), busyUntil = [], lanes = [];
  inputs.forEach((own, n) => own.forEach((input) => (lastUse[input] = n)));
  inputs.forEach((own, n) => {
    const inherited = own.filter((input) => lastUse[input] === n).map((input) => lanes[input]);
    const free = busyUntil.findIndex((end) => end < n);
    lanes[n] = inherited.length ? Math.min(...inherited) : free < 0 ? busyUntil.length : free;
    busyUntil[lanes[n]] = lastUse[n];
  });
  return lanes;
}

/** `inputs` has, for each line, the lines that it reads. A line that `hasDot` is a row. */
function drawLanes(inputs, hasDot) {
  const lanes = assignLanes(inputs).map((lane) => Math.min(lane, MOST_LANES - 1));
  const x = (n) => 16 + LANE_WIDTH * lanes[n], y = (n) => ROW_HEIGHT * (n + 0.5);
  const edges = inputs.flatMap((own, n) => own.map((input) => {
    const turn = y(n) - ROW_HEIGHT, middle = y(n) - ROW_HEIGHT / 2;
    return `M${x(input)},${y(input)} V${turn} C${x(input)},${middle} ${x(n)},${middle} ${x(n)},${y(n)}`;
  }));
  const size = { width: 28 + LANE_WIDTH * greatest(lanes.filter((_, n) => hasDot(n))), height: ROW_HEIGHT * inputs.length };
  return svg("svg", { ...size, class: "lanes", "aria-hidden": true }, svg("path", { d: edges.join(" ") }),
    inputs.map((_, n) => hasDot(n) && svg("circle", { cx: x(n), cy: y(n), r: 3.5 })));
}

const rowsOf = (graph) => graph.rows.map((number) => data.rows[number]);
const operators = (row) => [...new Set(row.nodes.map((node) => data.rows[node].name))].join(" + ");

/** All that a search looks through. */
function wordsOf(row) {
  const nodes = row.nodes.map((node) => data.rows[node]).flatMap((node) => [node.name, node.place, node.detail]);
  return row.words ??= [row.name, row.place, row.detail, row.part, row.layout, ...row.weights, ...nodes].join(" ");
}

/** Two lines: what a row does, and then where it stands in the model and what it makes. */
function rowLabel(row, ...chips) {
  return [
    h("div.first", h("b", row.name), chips, row.part && h("span.chip", row.part),
      row.region && h("span.chip.good", row.region), row.layout && h("span.chip.warm", row.layout)),
    h("div.second", h("span.place", { title: row.place }, h("bdi", row.place)), h("span.detail", { title: row.detail }, row.detail))];
}

/**
 * The lines of a graph whose repeated blocks are folded. Each is `{row}`, the heading `{repeat,
 * copy}` of a block that is shown, or `{repeat, from, to}` for the rows of some that are not.
 */
function foldedLines(graph, wanted, isUnfolded) {
  const lines = [];
  let next = 0;
  const rowsUpTo = (end) => { while (next < end) lines.push({ row: next++ }); };
  for (const repeat of graph.repeats) {
    rowsUpTo(repeat.start);
    for (let copy = 0; copy < repeat.count; copy++) {
      const end = next + repeat.length;
      if (isUnfolded || copy === 0 || wanted.some((row) => next <= row && row < end)) {
        if (repeat.length > 1) lines.push({ repeat, copy });
        rowsUpTo(end);
      } else {
        if (lines.at(-1).to !== next) lines.push({ repeat, from: next });
        next = lines.at(-1).to = end;
      }
    }
  }
  rowsUpTo(graph.rows.length);
  return lines;
}

/** One graph in a pane. `choose` is told the position of a row that is clicked. */
class GraphPane {
  constructor(choose, unfold) {
    Object.assign(this, { choose, unfold, title: h("h2"), element: h("div.scroll.grow") });
  }

  /**
   * `found` are the only rows to list, if there is a filter. `changed(n)` gives the class of a row
   * that a pass took out or put in. `marked` rows are brought into view, the first above all.
   */
  show(graph, { found, changed, marked, isUnfolded }) {
    const lines = found?.slice(0, MOST_FOUND).map((row) => ({ row })) ?? foldedLines(graph, marked.slice(0, 8), isUnfolded);
    this.listed = lines.map((line) => line.row).filter((row) => row !== undefined);
    const key = `${graph.title} ${this.title.textContent} ${Boolean(found)} ${this.listed}`;
    if (key !== this.key) this.draw(graph, lines, changed, found);
    this.key = key;
    this.items.forEach((item, row) => item.classList.toggle("cited", marked.includes(row)));
    this.items.forEach((item, row) => item.classList.toggle("foremost", row === marked[0]));
    reveal(this.items.get(marked[0]));
  }

  draw(graph, lines, changed, found) {
    const rows = rowsOf(graph), isStages = graph !== data.graphs[0] && graph !== data.graphs.at(-1), lineOf = [];
    this.items = new Map();
    const elements = lines.map(({ row, repeat, copy, from, to }, n) => {
      if (copy !== undefined) {
        return h("div.row.block", `Block ${copy + 1} of ${repeat.count} alike, with ${repeat.length} rows each`);
      }
      if (repeat) {
        for (let hidden = from; hidden < to; hidden++) lineOf[hidden] = n;
        const noun = repeat.length > 1 ? "more block" : "more row";
        return h("div.row.fold", { onclick: this.unfold }, `⋯ ${plural((to - from) / repeat.length, noun)} like it, folded`);
      }
      lineOf[row] = n;
      const chip = isStages && rows[row].nodes.length > 0 && h("span.chip.accent", operators(rows[row]));
      return this.items.set(row, h(`div.row${changed(row)}`, { onclick: () => this.choose(row) }, rowLabel(rows[row], chip))).get(row);
    });
    const inputs = lines.map(() => new Set());
    if (!found) graph.inputs.forEach((own, row) => own.forEach((input) => inputs[lineOf[row]].add(lineOf[input])));
    const lanes = drawLanes(inputs.map((own, n) => [...own].filter((line) => line < n)), (n) => lines[n].copy === undefined);
    put(this.element, h("div.graph", { style: `--lanes: ${lanes.getAttribute("width")}px` }, elements, lanes),
      found?.length === 0 && h("p.note.sheet", "No row is left."),
      found?.length > MOST_FOUND && h("p.note.sheet", `And ${count(found.length - MOST_FOUND)} more. Narrow the search.`));
  }
}

/** The nodes and the weights of a row, and any further `[label, texts]`. */
function rowFacts(row, ...more) {
  const nodes = row.nodes.map((node) => data.rows[node]);
  const facts = [
    ["Nodes", nodes.map((node) => `${node.name} at ${node.place}`)], ["Constants", row.weights],
    ["Layout", row.layout ? [`${row.layout}: the order in which its dimensions lie in memory`] : []],
    ["Placement", [...new Set(nodes.map((node) => node.placement))].filter(Boolean)], ...more];
  return h("dl", facts.map(([label, texts]) => texts.length > 0 && [h("dt", label), h("dd", texts.join(",  "))]));
}
