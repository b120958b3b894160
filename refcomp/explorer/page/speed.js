// Speed: the figures, the kernel's place under the roofline, and what became of each inner loop.

/** Both axes are logarithmic: FLOPs a byte across, and GFLOP/s up. */
function roofline({ flops, bytes: size, seconds, roofs, threads }) {
  const width = 860, height = 270, left = 52, right = 16, top = 22, bottom = 40;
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

  const own = threads > 1 ? roofs.at(-1) : roofs[0];
  const ceiling = Math.min(own.flops, own.bytes * intensity);
  const lines = roofs.map((roof, n) => {
    const path = `M${left},${y(roof.bytes * 10 ** x0)} L${x(ridges[n])},${y(roof.flops)} H${width - right}`;
    const text = `${plural(roof.threads, "thread")}: ${metric(roof.flops, "FLOP/s")}, ${metric(roof.bytes, "B/s")}`;
    const row = height - bottom - 12 - 18 * n, name = roof === own ? "roof own" : "roof";
    return [
      roof === own && svg("path", { d: `${path} V${height - bottom} H${left} Z`, class: "under" }),
      svg("path", { d: path, class: name }),
      svg("path", { d: `M${width - right - 30},${row - 4} h22`, class: name }),
      label(width - right - 36, row, "end", text)];
  });
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, class: "chart", role: "img", "aria-label": "Roofline" },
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
    label(x(intensity) + 10, y(rate) + 16, "start", "this kernel", "strong"));
}

shell.add("Speed", () => {
  const { speed, loops } = data, { seconds, flops } = speed;
  const how = speed.timed_share < 1 ? `scaled from ${percent(speed.timed_share)} of the work` : "the best call";
  const tone = { vector: "good", LLVM: "accent", scalar: "warm" };
  const rows = loops.map((loop) => citing(h("tr",
    h("td.nowrap", snippet(loop.name), h("span.faint", ` of ${loop.writes}`)),
    h("td.nowrap", bar(loop.share), percent(loop.share)),
    h("td", h(`span.chip.${tone[loop.verdict]}`, loop.verdict)), h("td", loop.reason)), loop.origins));
  const move = (n) => rows[clamp(rows.indexOf(document.activeElement) + 2 * n - 1, 0, rows.length - 1)]?.focus();
  const findings = [data.gaps.speed, ...data.findings].filter(Boolean);
  return {
    element: h("section.view", h("div.scroll.grow", h("div.sheet",
      figures(
        ["Arithmetic", metric(flops, "FLOP"), "as defined"],
        ["Memory", bytes(speed.bytes), "each argument once"],
        seconds && ["Time", duration(seconds), how],
        seconds && ["Rate", metric(flops / seconds, "FLOP/s"), plural(speed.threads, "thread")],
        seconds && ["Traffic", metric(speed.bytes / seconds, "B/s"), "at the least"]),
      findings.length > 0 && h("article.card", h("ul", findings.map((text) => h("li", text))),
        Boolean(seconds && flops && speed.bytes) && roofline(speed)),
      h("h3", "Inner loops"),
      h("article.card", h("table",
        h("tr", ["Loop", "Loads and stores", "Code", "Why"].map((text) => h("th", text))), rows))))),
    keys: [[["ArrowUp", "ArrowDown"], "Choose a loop, and mark its source", move]],
  };
});
