// The timeline: the loops after each step and each pass, with what changed.

shell.add("Timeline", () => {
  const frames = data.timeline;
  const listingAt = (n) => frames.slice(0, n + 1).findLast((frame) => frame.listing)?.listing;
  const heading = h("h2"), note = h("p.note"), pane = h("div.scroll.grow");
  const diffButton = toggle("Diff", "Show what changed (d)", toggleDiff);
  let position = 0, cursor = -1, showsDiff = true, lines = [], origins = {};

  const steps = stepList(frames.map((frame) => {
    const added = sum(frame.edits.map(([, , c, d]) => d - c));
    const removed = sum(frame.edits.map(([a, b]) => b - a));
    const badge = h("span.badge", added > 0 && h("ins", `+${added}`), removed > 0 && h("del", `−${removed}`));
    return { ...frame, badge, isQuiet: !frame.listing };
  }), go);

  function go(n) {
    const frame = frames[position = clamp(n, 0, frames.length - 1)];
    const listing = listingAt(position) ?? { text: "", language: "python", origins: {} };
    const rendered = renderListing(listing, listingAt(position - 1), showsDiff ? frame.edits : []);
    ({ lines } = rendered), ({ origins } = listing), cursor = -1;
    for (const line of Object.keys(origins)) {
      lines[line].classList.add("linked");
      lines[line].onclick = () => chooseLine(+line);
    }
    put(heading, frame.title, !frame.listing && h("span.chip", "no change"));
    put(note, frame.note);
    put(pane, rendered.element).scrollTop = 0;
    reveal(pane.querySelector(".added, .removed"));
    diffButton.setAttribute("aria-pressed", showsDiff);
    steps.select(position);
    source.show(frame.origins);
  }

  function chooseLine(line) {
    cursor = line;
    reveal(mark(lines, "cited", (n) => n === line));
    source.show(origins[line]);
  }

  function moveCursor(direction) {
    const linked = Object.keys(origins).map(Number);
    if (linked.length) chooseLine(linked[clamp(linked.indexOf(cursor) + direction, 0, linked.length - 1)]);
  }

  function toggleDiff() {
    showsDiff = !showsDiff;
    go(position);
  }

  go(0);
  return {
    element: h("section.view", steps.element,
      h("div.column", h("div.toolbar", h("div.grow", heading, note), diffButton), pane)),
    cite: (line) => reveal(mark(lines, "cited", (n) => origins[n]?.includes(line))),
    keys: [
      [["ArrowLeft", "ArrowRight"], "Previous or next step", (n) => go(position + 2 * n - 1)],
      [["Home", "End"], "First or last step", (n) => go(n * frames.length)],
      [["ArrowUp", "ArrowDown"], "Choose a line, and mark its source", (n) => moveCursor(2 * n - 1)],
      [["d"], "Show or hide the diff", toggleDiff],
    ],
  };
});
