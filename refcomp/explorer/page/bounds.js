// Bounds: a card for each stage, from its reads to its buffer, and one for each guard that is left.

shell.add("Bounds", () => {
  const step = (label, ...content) => h("div.inference", h("span.label", label), h("div", content));
  const joined = (texts, separator) => texts.map((text, n) => [n > 0 && h("span.faint", separator), snippet(text)]);

  function readSteps(read) {
    return h("div.read",
      step("Read", snippet(read.defined), h("span.faint", " by "), h("b", read.reader)),
      read.in_loops !== read.defined && step("In loops", snippet(read.in_loops)),
      step("Relaxed", read.relaxed.length
        ? joined(read.relaxed, ",  ") : h("span.faint", "no loop inside this place moves the read")),
      step("Interval", joined(read.intervals, "  ×  ")));
  }

  function dimensionTable(dimensions) {
    const header = ["Dim", "Hull of the reads", "Clamp", "Starts at", "Extent"];
    return h("table", h("tr", header.map((text) => h("th", text))), dimensions.map((d, n) => h("tr",
      h("td.faint", n), h("td", snippet(d.hull)), h("td", d.clamp), h("td", snippet(d.start)),
      h("td.nowrap", d.extent / d.size >= 0 && bar(d.extent / d.size),
        snippet(d.extent), h("span.faint", ` of ${d.size}`)))));
  }

  function stageCard(found) {
    const isPart = found.bytes !== null && found.bytes < found.whole_bytes;
    return citing(h("article.card",
      h("div.heading", h("h2", found.name), h("span.note.grow", found.place),
        found.allocation && snippet(found.allocation),
        found.bytes !== null && h("span.chip.accent", bytes(found.bytes), isPart && ` of ${bytes(found.whole_bytes)}`)),
      found.reads.map(readSteps),
      found.more_reads > 0 && h("div.read.faint", `and ${plural(found.more_reads, "more read")}`),
      found.dimensions.length > 0 && dimensionTable(found.dimensions)), found.origins);
  }

  function guardCard(guard) {
    return citing(h("article.card",
      h("div.heading", h("span.grow", snippet(guard.code)), h("span.chip.warm", guard.kind)),
      h("div.read", guard.causes.map((cause) => step("Cause", cause)), step("Stayed", guard.verdict))),
    guard.origins);
  }

  const stages = data.derivations.map(stageCard), guards = data.guards.map(guardCard);
  const cards = [...stages, ...guards];
  const move = (n) => cards[clamp(cards.indexOf(document.activeElement) + 2 * n - 1, 0, cards.length - 1)]?.focus();
  return {
    element: h("section.view", h("div.scroll.grow", h("div.sheet",
      h("h3", "Regions, from the outputs back"), stages,
      h("h3", "Guards that are left"), guards.length ? guards : h("p.note", "No guard is left in the loops.")))),
    keys: [[["ArrowUp", "ArrowDown"], "Choose a card, and mark its source", move]],
  };
});
