// Bounds: a card for each stage, from its reads to its buffer, and one for each guard that is left.

shell.add("Bounds", () => {
  const step = (label, ...content) => h("div.inference", h("span.faint", label), h("div", content));
  const joined = (texts, separator) => texts.map((text, n) => [n > 0 && h("span.faint", separator), snippet(text)]);
  const part = (title, terms, ...content) => h("div.part", h("h4", title), definitions(terms), content);

  function readSteps(read) {
    return h("div.read",
      step(`${read.reader} reads`, snippet(read.defined)),
      read.in_loops !== read.defined && step("in terms of loops", snippet(read.in_loops)),
      read.relaxed.length > 0 && step("with", joined(read.relaxed, " and ")),
      step("that covers", snippet(`[${read.intervals.join(", ")}]`)));
  }

  function dimensionSteps(dimension, number) {
    return h("div.read",
      step(`dimension ${number}: hull`, snippet(dimension.hull)),
      step("clamp", dimension.clamp),
      step("extent", dimension.extent / dimension.size >= 0 && bar(dimension.extent / dimension.size),
        snippet(dimension.extent), h("span.faint", ` of ${dimension.size}, starting at `), snippet(dimension.start)));
  }

  function stageCard(found) {
    const isPart = found.bytes !== null && found.bytes < found.whole_bytes;
    return h("article.card",
      h("div.heading", h("h2.grow", found.name), found.allocation && snippet(found.allocation),
        found.bytes !== null && h("span.chip.accent", bytes(found.bytes), isPart && ` of ${bytes(found.whole_bytes)}`)),
      h("p.part", found.answer),
      found.dimensions.length > 0 && [
        part("1. What each read covers, as the loops inside that place run", {}, found.reads.map(readSteps),
          found.more_reads > 0 && h("div.read.faint", `and ${plural(found.more_reads, "more read")}`)),
        part("2. One range for all the reads", {
          Hull: "the smallest range that covers them all",
          Clamp: "the limits that keep it inside the tensor",
          Extent: "its length, which is the buffer's",
        }, found.dimensions.map(dimensionSteps))]);
  }

  function guardCard(guard) {
    return h("article.card",
      h("div.heading", h("span.grow", snippet(guard.code)), h("span.chip.warm", guard.kind)),
      h("div.part", h("p", guard.verdict), guard.causes.map((cause) => h("p.note", cause))));
  }

  const stages = data.derivations.map((found) => ({ element: stageCard(found), origins: found.origins }));
  const guards = data.guards.map((guard) => ({ element: guardCard(guard), origins: guard.origins }));
  const cards = choosable("card", [...stages, ...guards]);
  return {
    element: h("section.view.column",
      answer(data.answers.Bounds, {
        Buffer: "the memory for the part of a tensor that is needed at one time",
        Guard: "a test, or a shortened loop, that keeps the work inside a tensor's edge",
      }),
      h("div.scroll.grow.flowing", h("div.sheet",
        h("h3", "Each stage, from the outputs back"), stages.map((card) => card.element),
        guards.length > 0 && h("h3", "Guards that are left"), guards.map((card) => card.element)))),
    render: cards.show,
    keys: [[["ArrowUp", "ArrowDown"], "Choose a card, and mark its source", cards.move]],
  };
});
