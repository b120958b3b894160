// Two schedules of one program, side by side: their figures, and their loops.

shell.add("Summary", () => {
  const names = (first) => h("thead", h("tr", h("th", first), data.names.map((name) => h("th.side", name))));
  const measures = data.measures.map(({ label, meaning, texts, values }) => h("tr",
    h("td", h("b", label), h("div.faint", meaning)),
    texts.map((text, n) => h("td", values[n] !== null && bar(values[n] / (greatest(values) || 1)), h("div", text)))));
  const stages = data.stages.map(([name, ...texts]) => h("tr", h("td", snippet(name)), texts.map((text) => h("td", text))));
  return {
    element: h("section.view.column", answer(data.answers), h("div.scroll.grow.flowing", h("div.sheet",
      h("article.card", h("table.sides", names(""), measures)),
      stages.length > 0 && [
        h("article.card", h("table.sides", names("Stage"), stages)),
        definitions({
          Stage: "the loops that compute one tensor",
          Buffer: "the memory for the part of it that is needed at one time. Inside a parallel loop, each thread has its own",
        })]))),
  };
});

shell.add("Loops", () => {
  const panes = data.loops.map((listing) => h("div.scroll.grow", renderListing(listing).element));
  const sides = data.names.map((name, n) => h("div.column", { onclick: () => shell.update({ side: n }) },
    h("div.toolbar", h("h2", name)),
    h("div.scroll.recipe", data.steps[n].length ? data.steps[n].map((step) => h("div", snippet(step))) : h("p.note", "No step.")),
    panes[n]));
  let side;
  const [first, second] = data.steps.map((steps, n) => `“${data.names[n]}” takes ${plural(steps.length, "step")}`);
  return {
    element: h("section.view.column",
      answer([`${first}, and ${second}.`, "Under them are the loops that they give."], { Step: "one call on the schedule" }),
      h("div.pair", sides)),
    render(state) {
      side = position(state.side, 2);
      mark(sides, "chosen", (n) => n === side);
    },
    pane: () => panes[side],
    keys: [[["ArrowLeft", "ArrowRight"], "Choose the side to scroll", (n) => shell.update({ side: n })]],
  };
});
