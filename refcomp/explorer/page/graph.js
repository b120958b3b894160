// The graph: before and after each pass, and the model as it was imported beside its kernels.

shell.add("Graph", () => {
  const graphs = data.graphs, last = graphs.length - 1;
  const note = h("p.note"), details = h("div.details.scroll");
  const search = searchBox("Search operators, places and shapes", { row: null });
  const changes = toggle("changes", "Only changes", "List only what this pass changed (c)");
  const unfolded = toggle("unfolded", "Unfold", "Show every copy of a repeated block (f)");
  const panes = [0, 1].map((side) => new GraphPane((row) => shell.update({ side: side ? null : "before", row }), unfolded.flip));
  const isMain = (row) => !row.part || row.part.endsWith("the main one");
  let pass, side, cursor, chosen, kernelsOfChosen = [];

  /** The first graph and the last are set beside the model itself, and the others beside the one before. */
  const isPass = (n) => 1 < n && n < last;
  const pairAt = (n) => [graphs[isPass(n) ? n - 1 : 0], graphs[n]];
  const steps = stepList(graphs.slice(1).map(({ title, rows }, n) => ({
    phase: "Passes", title, badge: h("span.badge", count(rows.length)),
    isQuiet: isPass(n + 1) && String(rows) === String(graphs[n].rows),
  })), (n) => go(n + 1));

  /** Goes to a pass, and stays with the node that is chosen. */
  function go(n) {
    const next = clamp(n, 1, last), node = chosen?.nodes.at(-1);
    const [before, after] = pairAt(next).map((graph) => rowsOf(graph).findIndex((row) => row.nodes.includes(node)));
    const isGone = after < 0 && before >= 0;
    shell.update({ pass: next, side: isGone && "before", row: isGone ? before : after < 0 ? null : after });
  }

  /** The rows that do some of the work of `row`. Of kernels, the one with most arithmetic comes first. */
  function counterparts(row, graph) {
    const rows = rowsOf(graph), found = [...rows.keys()].filter((n) => rows[n].nodes.some((node) => row.nodes.includes(node)));
    const weight = (n) => (rows[n].part && isMain(rows[n]) ? Infinity : data.kernels[n].flops);
    return graph === graphs[last] ? found.sort((a, b) => weight(b) - weight(a) || 0) : found;
  }

  function render(state) {
    pass = Math.max(position(state.pass, graphs.length, last), 1);
    side = state.side === "before" ? 0 : 1;
    const pair = pairAt(pass), rows = pair.map(rowsOf), matches = search.show(state);
    const changed = pair.map((graph, n) => {
      const others = new Set(pair[1 - n].rows);
      return (row) => (isPass(pass) && !others.has(graph.rows[row]) ? [".removed", ".added"][n] : "");
    });
    const isOnlyChanges = state.changes && isPass(pass);
    const found = rows.map((own, n) => (state.q || isOnlyChanges ? [...own.keys()].filter((row) =>
      matches(wordsOf(own[row])) && (!isOnlyChanges || changed[n](row))) : undefined));
    const usual = found[side]?.[0] ?? rows[side].findIndex((row, n) => (isPass(pass) ? changed[side](n) : row.nodes.length && isMain(row)));
    chosen = rows[side][cursor = position(state.row, rows[side].length, Math.max(usual, 0))];
    const others = chosen ? counterparts(chosen, pair[1 - side]) : [];

    const titles = isPass(pass) ? ["Before", "After"].map((word) => `${word} “${pair[1].title}”`)
      : ["ONNX", pass === last ? "Kernels" : "Stages"];
    panes.forEach((pane, n) => {
      put(pane.title, titles[n], h("span.chip", found[n] ? `${count(found[n].length)} of ` : "", count(rows[n].length)));
      pane.show(pair[n], { found: found[n], changed: changed[n], marked: n === side ? [cursor] : others, isUnfolded: state.unfolded });
    });
    put(note, pair[1].answer);
    steps.select(pass - 1);
    [changes, unfolded].forEach((button) => button.show(state));
    changes.element.hidden = !isPass(pass);
    unfolded.element.hidden = !pair.some((graph) => graph.repeats.length);
    kernelsOfChosen = pass < last || !chosen ? [] : side ? [cursor] : others;
    describe(others.filter((row) => !isPass(pass) || changed[1 - side](row)).map((row) => rows[1 - side][row]), others.length);
  }

  const open = (kernel) => kernel !== undefined && shell.open("Kernels", { kernel });

  function describe(others, shared) {
    if (!chosen) return put(details);
    const [before, after] = side ? [others, [chosen]] : [[chosen], others];
    const labels = isPass(pass) ? ["Before", "After"] : ["ONNX", "Stages"];
    const isGone = !side && !shared && chosen.nodes.length > 0 && !chosen.region;
    put(details,
      isGone && h("p", "Nothing is left of it: it was worked out ahead, merged with another, or only renames a tensor."),
      kernelsOfChosen.length > 0 && h("div.buttons", kernelsOfChosen.map((kernel, n) => {
        const row = data.rows[graphs[last].rows[kernel]];
        return h("button.link", { onclick: () => open(kernel) },
          `Open kernel ${kernel}: ${row.name}`, row.part && `, ${row.part}`, n === 0 && h("kbd", "Enter"));
      })),
      h("dl", [before, after].map((rows, n) => rows.some((row) => row.definition) &&
        [h("dt", labels[n]), h("dd", rows.slice(0, 8).map((row) => h("div", snippet(row.definition))))])),
      rowFacts(chosen));
  }

  function move(n) {
    const { listed } = panes[side], row = n ? listed.find((other) => other > cursor) : listed.findLast((other) => other < cursor);
    if (row !== undefined) shell.update({ row });
  }

  function cross() {
    const [row] = chosen ? counterparts(chosen, pairAt(pass)[1 - side]) : [];
    shell.update({ side: side ? "before" : null, row });
  }

  return {
    element: h("section.view.column",
      answer(data.answers.Graph, {
        Node: "one operator in the model",
        Stage: "one formula for a tensor",
        Pass: "a rewrite of all the stages",
        Kernel: "one compiled function, which may do the work of several nodes",
      }),
      h("div.split", steps.element, h("div.column",
        h("div.toolbar", search.element, changes.element, unfolded.element),
        h("div.toolbar", note),
        h("div.pair", panes.map((pane) => h("div.column", h("div.toolbar.slim", pane.title), pane.element))),
        details))),
    render, pane: () => panes[side].element,
    keys: [
      [["ArrowLeft", "ArrowRight"], "Previous or next pass", (n) => go(pass + 2 * n - 1)],
      [["ArrowUp", "ArrowDown"], "Choose a row, and mark its counterparts", move],
      [["x"], "Cross to the other list", cross],
      [["Enter"], "Open the main kernel", () => open(kernelsOfChosen[0])],
      [["c"], "Only what this pass changed", changes.flip],
      [["f"], "Unfold or fold repeated blocks", unfolded.flip],
      search.key,
    ],
  };
});
