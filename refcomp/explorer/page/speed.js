// Speed: the figures, the kernel's place under the roofline, and what became of each inner loop.

/** Both axes are logarithmic: FLOPs a byte across, and GFLOP/s up. */
function roofline({ flops, bytes: size, seconds, roofs, threads }, width) {
  const height = 270, left = 44, right = 16, top = 22, bottom = 40;
  const intensity = flops / size, rate = flops / seconds;
  const ridges = roofs.map((roof) => roof.flops / roof.bytes);
  const decades = (values, margin) => [
    Math.floor(Math.log10(Math.min(...values) / margin)), Math.ceil(Math.log10(Math.max(...values) * margin))];
  const [x0, x1] = decades([intensity, ...ridges], 4);
  const [y0, y1] = decades([rate, roofs[0].bytes * 10 ** x0, ...roofs.map((roof) => roof.flops)], 1.3);
  const x = (value) => left + ((Math.log10(value) - x0) / (x1 - x0)) * (width - left - right);
  const y = (value) => height - bottom - ((Math.log10(value) - y0) / (y1 - y0)) * (height - top - bottom);
  const powers = (low, high) => Array.from({ length: high - low + 1 }, (_, n) => 10 ** (low + n));
  const label = (px, py, anchor, text, name = "") => svg("text", { x: px, y: py, "text-anchor": anchor, class: name }, text);

  const isRight = x(intensity) > width - 100;
  const own = threads > 1 ? roofs.at(-1) : roofs[0];
  const ceiling = Math.min(own.flops, own.bytes * intensity);
  const lines = roofs.map((roof, n) => {
    const path = `M${left},${y(roof.bytes * 10 ** x0)} L${x(ridges[n])},${y(roof.flops)} H${width - right}`;
    const name = roof === own ? "roof own" : "roof";
    return [
      roof === own && svg("path", { d: `${path} V${height - bottom} H${left} Z`, class: "under" }),
      svg("path", { d: path, class: name })];
  });
  return svg("svg", { width, height, class: "chart", role: "img", "aria-label": "Roofline" },
    powers(x0, x1).map((value) => [
      svg("path", { d: `M${x(value)},${top} V${height - bottom}`, class: "rule" }),
      label(x(value), height - bottom + 16, "middle", digits(value))]),
    powers(y0, y1).map((value) => [
      svg("path", { d: `M${left},${y(value)} H${width - right}`, class: "rule" }),
      label(left - 8, y(value) + 4, "end", digits(value / 1e9))]),
    label(width - right, height - 6, "end", "FLOPs a byte"), label(0, 10, "start", "GFLOP/s"),
    lines,
    svg("path", { d: `M${x(intensity)},${y(rate)} V${y(ceiling)}`, class: "shortfall" }),
    svg("circle", { cx: x(intensity), cy: y(rate), r: 5.5, class: "point" }),
    label(x(intensity) + (isRight ? -10 : 10), y(rate) + 16, isRight ? "end" : "start", "this kernel", "strong"));
}

const MOST_LOOPS = 16;
const VERDICTS = {
  vector: ["good", "one instruction works on several numbers, its lanes, at once"],
  "lane by lane": ["warm", "it holds vectors, but does some of its work on one lane after another"],
  scalar: ["warm", "one number at a time"],
  library: ["accent", "a call of a ready-made routine"],
  merged: ["accent", "no instruction is left of it"],
};

shell.add("Speed", () => {
  const { speed } = data, { seconds, flops } = speed, loops = data.loops.slice(0, MOST_LOOPS);
  const how = speed.timed_share < 1 ? `scaled from ${percent(speed.timed_share)} of the work`
    : `best of ${speed.runs}; worst ${duration(speed.slowest)}`;
  const rows = loops.map((loop) => ({ origins: loop.origins, element: h("tr.linked",
    h("td", snippet(loop.name), h("span.faint", ` of ${loop.writes}`)),
    h("td.nowrap", bar(loop.share), percent(loop.share)),
    h("td", h(`span.chip.${VERDICTS[loop.verdict][0]}`, loop.verdict)), h("td", loop.reason)) }));
  const chooser = choosable("loop", rows), evidence = h("div"), plot = h("div.roofline");
  const assembly = data.timeline.at(-1).listing.text.split("\n");

  function render(state) {
    const loop = loops[chooser.show(state)], own = loop?.lines.filter((line) => line < assembly.length - 1) ?? [];
    put(evidence, own.length
      ? h("div.scroll.instructions", h("div.listing", own.map((line) => codeLine(line + 1, tokens(assembly[line], "asm")))))
      : h("p.part.faint", loop ? "It has no instructions to show." : "Choose a loop to see its instructions."));
  }

  const hasChart = Boolean(seconds && flops && speed.bytes);
  if (hasChart) onResize(plot, () => put(plot, roofline(speed, plot.clientWidth)));
  const limits = speed.roofs.map((roof) =>
    `${metric(roof.flops, "FLOP/s")} and ${metric(roof.bytes, "B/s")} on ${plural(roof.threads, "thread")}`);
  const used = Object.entries(VERDICTS).filter(([verdict]) => loops.some((loop) => loop.verdict === verdict));
  return {
    element: h("section.view.column", answer(data.answers.Speed, { FLOP: "one arithmetic operation" }),
      h("div.scroll.grow.flowing", h("div.sheet",
        figures(
          ["Arithmetic", metric(flops, "FLOP"), "as defined"],
          ["Memory", bytes(speed.bytes), "each argument once"],
          seconds && ["Time", duration(seconds), how],
          seconds && ["Rate", metric(flops / seconds, "FLOP/s"), plural(speed.threads, "thread")]),
        loops.length > 0 && [
          h("h3", loops.length < data.loops.length ? `The ${loops.length} busiest innermost loops` : "Innermost loops", ", judged by their instructions"),
          definitions(Object.fromEntries(used.map(([verdict, [, meaning]]) => [verdict, meaning]))),
          h("article.card", h("table.stacking",
            h("thead", h("tr", ["Loop", "Loads and stores", "Code", "Why"].map((text) => h("th", text)))),
            rows.map((row) => row.element)), evidence)],
        hasChart && [
          h("h3", "Against this machine's limits"),
          definitions({
            Roofline: "the best rate that any kernel could reach. It slopes where memory is the limit, since each byte "
              + `serves few operations, and is flat where arithmetic is. Measured here: ${limits.join("; ")}. `
              + "The solid line is the one for this kernel's threads",
          }),
          h("article.card", plot)]))),
    render,
    keys: [[["ArrowUp", "ArrowDown"], "Choose a loop, and show its instructions", chooser.move]],
  };
});
