// The timeline: the loops after each step and each pass, with what changed.

shell.add("Timeline", () => {
  const entries = data.timeline;
  const listingAt = (n) => entries.slice(0, n + 1).findLast((entry) => entry.listing)?.listing;
  const heading = h("h2"), note = h("p.note"), pane = h("div.scroll.grow"), footer = h("div.toolbar.footer");
  const plain = toggle("plain", "No diff", "Hide what changed (d)");
  const go = (n) => shell.update({ step: clamp(n, 0, entries.length - 1), line: null });
  let at, cursor, drawn, listing, lines, makers = [];

  const steps = stepList(entries.map((entry) => {
    const added = sum(entry.edits.map(([, , c, d]) => d - c));
    const removed = sum(entry.edits.map(([a, b]) => b - a));
    const badge = h("span.badge", added > 0 && h("ins", `+${added}`), removed > 0 && h("del", `−${removed}`));
    return { ...entry, badge, isQuiet: !entry.listing };
  }), go);

  function draw(entry, isPlain) {
    listing = listingAt(at);
    const rendered = renderListing(listing, listingAt(at - 1), isPlain ? [] : entry.edits);
    ({ lines } = rendered);
    lines.forEach((line, n) => {
      line.classList.toggle("linked", n in listing.origins);
      line.onclick = () => shell.update({ line: n });
    });
    put(heading, entry.title, !entry.listing && h("span.chip", "no change"));
    put(note, entry.note);
    put(pane, rendered.element).scrollTop = 0;
    reveal(pane.querySelector(".added, .removed"));
    steps.select(at);
  }

  function render(state) {
    const entry = entries[at = position(state.step, entries.length)];
    if (drawn !== (drawn = `${at} ${state.plain}`)) draw(entry, state.plain);
    plain.show(state);
    cursor = position(state.line, lines.length, -1);
    reveal(mark(lines, "cited", (n) => n === cursor));
    source.show(cursor < 0 ? entry.origins : listing.origins[cursor]);
    makers = [...entries.keys()].filter((n) =>
      n <= at && entries[n].steps.some((step) => listing.steps[cursor]?.includes(step)));
    put(footer, makers.length
      ? [h("span.faint", "This line comes from"), makers.map((n) => h("button.link", { onclick: () => visit(n) }, entries[n].title))]
      : h("span.faint", cursor < 0 ? "Choose a line to see where it comes from." : "No step of the schedule made this line."));
  }

  const visit = (n) => shell.open("Timeline", { step: n });

  function moveCursor(n) {
    const linked = Object.keys(listing.origins).map(Number);
    const line = n ? linked.find((other) => other > cursor) : linked.findLast((other) => other < cursor);
    if (line !== undefined) shell.update({ line });
  }

  function cite(origin) {
    const step = entries.findIndex((entry) => entry.origins.includes(origin));
    if (step >= 0) go(step);
    else shell.update({ line: Object.keys(listing.origins).find((n) => listing.origins[n].includes(origin)) });
  }

  return {
    element: h("section.view.column",
      answer(data.answers.Timeline, {
        Stage: "the loops that compute one tensor",
        Step: "one call on the schedule",
        Pass: "a rewrite that the compiler makes by itself",
      }),
      h("div.split", steps.element,
        h("div.column", h("div.toolbar", h("div.grow", heading, note), plain.element), pane, footer))),
    render, cite, pane: () => pane,
    keys: [
      [["ArrowLeft", "ArrowRight"], "Previous or next step", (n) => go(at + 2 * n - 1)],
      [["Home", "End"], "First or last step", (n) => go(n * entries.length)],
      [["ArrowUp", "ArrowDown"], "Choose a line, and mark its source", moveCursor],
      [["Enter"], "Go to the step that made the line", () => makers.length && visit(makers[0])],
      [["d"], "Hide or show the diff", plain.flip],
    ],
  };
});
