// Kernels: the time of each, and the loops of each of its variants.

const kernels = data.kernels.map((kernel, number) => ({ ...rowsOf(data.graphs.at(-1))[number], ...kernel, number }));

shell.add("Kernels", () => {
  const isTimed = data.runs > 0, weight = (kernel) => (isTimed ? kernel.seconds[0] : kernel.flops);
  const total = (group, of) => sum(group.map(of)), whole = total(kernels, weight);
  const body = h("tbody"), panel = h("div.column");
  const search = searchBox("Search operators, places and shapes", { kernel: null, variant: null });
  const inOrder = toggle("ordered", "In order", "In the order of running, and not the heaviest first (s)");
  const unfolded = toggle("unfolded", "Each call", "A row for each call, and not for each distinct kernel (f)");
  const choose = (kernel) => kernel && shell.update({ kernel: kernel.number, variant: null });
  let groups, rows, drawn, chosen, calls, variant, pane;

  function list(state, matches) {
    const found = kernels.filter((kernel) => matches(wordsOf(kernel)));
    groups = [...Map.groupBy(found, (kernel) => (state.unfolded ? kernel.number : kernel.code)).values()];
    if (!state.ordered) groups.sort((a, b) => total(b, weight) - total(a, weight));
    const most = greatest(groups.map((group) => total(group, weight)));
    rows = groups.map((group) => {
      const own = total(group, weight), flops = total(group, (kernel) => kernel.flops);
      const spread = isTimed && own > 0 && percent(total(group, ({ seconds }) => seconds[1]) / own - 1);
      return h("tr", { onclick: () => choose(group[0]) },
        h("td.named", rowLabel(group[0], group.length > 1 && h("span.chip.accent", `${group.length} calls`))),
        h("td.nowrap", isTimed ? duration(own) : metric(flops, "FLOP"),
          spread && h("span.faint", ` +${spread}`), bar(own / most)),
        isTimed && h("td.right.faint.wide", own > 0 && digits(flops / own / 1e9)));
    });
    put(body, rows.length ? rows : h("tr", h("td.note", "No kernel is left.")));
  }

  function render(state) {
    const matches = search.show(state);
    if (drawn !== (drawn = `${state.q} ${state.ordered} ${state.unfolded}`)) list(state, matches);
    [inOrder, unfolded].forEach((button) => button.show(state));
    chosen = kernels[position(state.kernel, kernels.length, groups[0]?.[0].number)];
    reveal(mark(rows, "cited", (n) => groups[n].includes(chosen)));
    if (chosen) describe(state);
    else put(panel);
  }

  function describe(state) {
    const variants = data.codes[chosen.code], [best, median, worst] = chosen.seconds ?? [];
    calls = kernels.filter((kernel) => kernel.code === chosen.code);
    variant = position(state.variant, variants.length, chosen.variant);
    const work = `${metric(chosen.flops, "FLOP")} on ${bytes(chosen.bytes)}${chosen.turns > 1 ? `, in ${chosen.turns} turns of a loop` : ""}`;
    const sentence = !isTimed ? `It does ${work}.` : !chosen.turns ? "It did not run on these inputs."
      : `It does ${work} in ${duration(best)} at best, which is ${percent(best / whole)} of the time. `
        + `The median run took ${duration(median)}, and the worst ${duration(worst)}.`;
    put(panel,
      h("div.toolbar", h("div.grow",
        h("h2", `Kernel ${chosen.number}: ${chosen.name}`, chosen.part && h("span.chip", chosen.part)),
        h("p.note", chosen.place && `At ${chosen.place}. `, sentence))),
      calls.length > 1 && h("div.toolbar.slim",
        h("button", { onclick: () => nextCall(0), "aria-label": "The call before" }, "‹"),
        h("button", { onclick: () => nextCall(1), "aria-label": "The next call" }, "›"),
        h("span.note", `Call ${calls.indexOf(chosen) + 1} of ${calls.length} that share these loops`)),
      variants.length > 1 && h("div.toolbar.slim.variants",
        h("p.terms", h("dfn", "Variants"), ": other loops for other sizes. The first whose test holds is run."),
        variants.map(({ condition }, n) => h("button.link", { onclick: () => shell.update({ variant: n }), "aria-pressed": n === variant },
          condition || "otherwise", n === chosen.variant && h("span.chip.good", "these sizes")))),
      pane = h("div.scroll.grow", renderListing(variants[variant].listing).element),
      h("div.details.scroll", rowFacts(chosen, ["Arguments", chosen.arguments], ["Result", [chosen.detail]])));
  }

  const nextCall = (n) => chosen && choose(calls[calls.indexOf(chosen) + 2 * n - 1]);
  const move = (n) => choose(groups[groups.findIndex((group) => group.includes(chosen)) + 2 * n - 1]?.[0]);
  return {
    element: h("section.view.column.kernels",
      answer(data.answers.Kernels, {
        Kernel: "one compiled function. Layers of one shape call the same one",
        FLOP: "one arithmetic operation",
        ...(isTimed && { Time: `the best of ${plural(data.runs, "run")} on ${plural(data.threads, "thread")}, and how much longer the median one took. It includes a few µs for timing each call from Python` }),
      }),
      h("div.pair",
        h("div.column",
          h("div.toolbar", search.element, inOrder.element, unfolded.element),
          h("div.scroll.grow", h("table",
            h("thead", h("tr", h("th", "Kernel"), h("th", isTimed ? "Time" : "Arithmetic"), isTimed && h("th.right.wide", "GFLOP/s"))), body))),
        panel)),
    render, pane: () => pane,
    keys: [
      [["ArrowUp", "ArrowDown"], "Choose a kernel", move],
      [["ArrowLeft", "ArrowRight"], "Previous or next call of it", nextCall],
      [["v"], "Its next variant", () => chosen && shell.update({ variant: (variant + 1) % data.codes[chosen.code].length })],
      [["s"], "In the order of running, or the heaviest first", inOrder.flip],
      [["f"], "Each call, or each distinct kernel", unfolded.flip],
      search.key,
    ],
  };
});
