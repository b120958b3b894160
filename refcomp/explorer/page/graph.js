// The graph: the model as it was imported, beside the same after each pass.

shell.add("Graph", () => {
  const snapshots = data.snapshots.slice(1);
  const heading = h("h2"), note = h("p.note"), pane = h("div.scroll.grow"), details = h("div.details.scroll");
  const before = renderGraph(onnxRows, chooseNode);
  let position, rows, after, cursor = -1, followed;

  const steps = stepList(snapshots.map(({ title, rows: own }, n) => ({
    phase: "Passes", title, badge: h("span.badge", count(own.length)),
    isQuiet: n > 0 && n < snapshots.length - 1 && own.length === snapshots[n - 1].rows.length
      && !own.some((row) => row.is_new),
  })), go);

  function go(n) {
    const snapshot = snapshots[position = clamp(n, 0, snapshots.length - 1)];
    ({ rows } = snapshot), after = renderGraph(rows, chooseRow), cursor = -1;
    const changed = rows.filter((row) => row.is_new).length;
    put(heading, snapshot.title, changed > 0 && h("span.chip.good", `${count(changed)} changed`));
    put(note, snapshot.note);
    put(pane, after.element);
    steps.select(position);
    if (followed === undefined) chooseRow(Math.max(rows.findIndex((row) => row.nodes.length), 0));
    else chooseNode(followed);
  }

  function chooseNode(node) {
    followed = node;
    cursor = rows.findIndex((row) => row.nodes.includes(node));
    reveal(mark(before.items, "cited", (n) => n === node));
    reveal(mark(after.items, "cited", (n) => rows[n].nodes.includes(node)));
    describe(onnxRows[node], rows[cursor]);
  }

  function chooseRow(number) {
    const row = rows[cursor = clamp(number, 0, rows.length - 1)];
    if (!row) return;
    followed = row.nodes[0];
    reveal(mark(before.items, "cited", (n) => row.nodes.includes(n)));
    reveal(mark(after.items, "cited", (n) => n === cursor));
    describe(null, row);
  }

  const isKernel = () => position === snapshots.length - 1 && cursor >= 0;
  const open = () => isKernel() && shell.show("Kernels").choose(cursor);

  function describe(node, row) {
    put(details,
      [node, row].map((shown) => shown?.definition && h("p", snippet(shown.definition))),
      rowFacts(row ?? node),
      !row && !node?.region && h("p.note", "No stage is left of it: it was folded away, or only renames a tensor."),
      isKernel() && h("button", { onclick: open }, "Open its loops", h("kbd", "Enter")));
  }

  go(snapshots.length - 1);
  return {
    element: h("section.view", steps.element, h("div.column",
      h("div.pair",
        h("div.column", h("div.toolbar", h("div", h("h2", "ONNX"), h("p.note", data.snapshots[0].note))),
          h("div.scroll.grow", before.element)),
        h("div.column", h("div.toolbar", h("div.grow", heading, note)), pane)),
      details)),
    keys: [
      [["ArrowLeft", "ArrowRight"], "Previous or next pass", (n) => go(position + 2 * n - 1)],
      [["ArrowUp", "ArrowDown"], "Choose a row, and mark its nodes", (n) => chooseRow(cursor + 2 * n - 1)],
      [["Enter"], "Open a kernel's loops", open],
    ],
  };
});
