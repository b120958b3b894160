// Kernels: the time of each, and its loop IR.

const kernels = data.kernels.map((kernel, number) => ({ ...data.snapshots.at(-1).rows[number], ...kernel, number }));

shell.add("Kernels", () => {
  const total = sum(kernels.map((kernel) => kernel.seconds)), flops = sum(kernels.map((kernel) => kernel.flops));
  const weight = (kernel) => (total ? kernel.seconds : kernel.flops), most = greatest(kernels.map(weight));
  const body = h("tbody"), panel = h("div.column");
  const search = h("input.grow", { type: "search", placeholder: "Filter by operator, node or shape  ( / )", oninput: list });
  const orderButton = toggle("Heaviest first", "Or in the order of running (s)", toggleOrder);
  let isSorted = true, listed = [], chosen;

  const rows = kernels.map((kernel) => h("tr", { onclick: () => choose(kernel.number) },
    h("td.faint.right", kernel.number),
    h("td.ellipsis", h("b", operators(kernel) || kernel.name), h("span.detail", kernel.detail)),
    h("td.nowrap", bar(weight(kernel) / most), total ? duration(kernel.seconds) : metric(kernel.flops, "FLOP")),
    h("td.right.faint", kernel.seconds > 0 && digits(kernel.flops / kernel.seconds / 1e9))));

  function list() {
    const words = search.value.toLowerCase().split(" ");
    listed = kernels.filter((kernel) => {
      const names = kernel.nodes.map((node) => onnxRows[node].detail);
      const text = [kernel.name, operators(kernel), kernel.detail, kernel.layout, ...names].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    if (isSorted) listed.sort((a, b) => weight(b) - weight(a));
    put(body, listed.map((kernel) => rows[kernel.number]));
    orderButton.setAttribute("aria-pressed", isSorted);
  }

  function choose(number) {
    if (!(chosen = kernels[number])) return;
    const twins = kernels.filter((kernel) => kernel.code === chosen.code).length - 1;
    const remarks = [metric(chosen.flops, "FLOP"), bytes(chosen.bytes),
      total && `${percent(chosen.seconds / total)} of the time`, twins && `the same loops as ${plural(twins, "other")}`];
    reveal(mark(rows, "cited", (n) => n === number));
    put(panel,
      h("div.toolbar", h("div.grow",
        h("h2", chosen.name, chosen.layout && h("span.chip.warm", chosen.layout)),
        h("p.note", remarks.filter(Boolean).join("  ·  ")))),
      h("div.scroll.grow", renderListing(data.listings[chosen.code]).element),
      h("div.details.scroll", rowFacts(chosen)));
  }

  function toggleOrder() {
    isSorted = !isSorted;
    list();
  }

  const move = (n) => listed.length && choose(listed[clamp(listed.indexOf(chosen) + 2 * n - 1, 0, listed.length - 1)].number);
  list();
  choose(listed[0]?.number);
  return {
    element: h("section.view.pair.kernels",
      h("div.column",
        figures(["Kernels", count(kernels.length), `${count(data.listings.length)} distinct`],
          ["Arithmetic", metric(flops, "FLOP"), "after the passes"],
          total && ["Time", duration(total), "each kernel's best"],
          total && ["Rate", metric(flops / total, "FLOP/s"), plural(data.threads, "thread")]),
        h("div.toolbar", search, orderButton),
        h("div.scroll.grow", h("table",
          h("thead", h("tr", h("th.right", "#"), h("th", "Nodes"), h("th", total ? "Time" : "Arithmetic"),
            h("th.right", total > 0 && "GFLOP/s"))), body))),
      panel),
    choose,
    keys: [
      [["ArrowUp", "ArrowDown"], "Choose a kernel", move],
      [["s"], "Sort by weight, or by order of running", toggleOrder],
      [["/"], "Filter", () => search.focus()],
    ],
  };
});
