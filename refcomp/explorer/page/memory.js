// Memory: each intermediate tensor as a block, over the kernels that need it and at its offset.

const MOST_STEPS_DRAWN = 120; // past this, the chart is a window around the chosen kernel

shell.add("Memory", () => {
  const { blocks, live, arena_bytes: arena } = data, peak = live.indexOf(greatest(live));
  const plot = h("div.plot"), heading = h("div.grow"), list = h("div.scroll.alive");
  const whole = toggle("whole", "Whole model", "Draw every kernel, and not only those nearby (f)");
  const go = (kernel) => shell.update({ kernel: clamp(kernel, 0, kernels.length - 1) });
  const open = (kernel) => shell.open("Kernels", { kernel });
  const isAlive = (block) => block.first <= now && now <= block.last;
  let now, first, steps;

  function render(state) {
    if (!blocks.length) return;
    now = position(state.kernel, kernels.length, peak);
    steps = state.whole ? kernels.length : Math.min(kernels.length, MOST_STEPS_DRAWN);
    first = clamp(Math.round(now / 30) * 30 - MOST_STEPS_DRAWN / 2, 0, kernels.length - steps);
    whole.show(state);
    whole.element.hidden = kernels.length <= MOST_STEPS_DRAWN;
    const alive = blocks.filter(isAlive).sort((a, b) => b.bytes - a.bytes), { name, place } = kernels[now];
    put(heading, h("h2", `Alive during kernel ${now}: ${bytes(live[now])}`, live[now] === live[peak] && h("span.chip.warm", "the peak")),
      h("p.note", name, place && ` at ${place}`));
    put(list, h("table.stacking", alive.map((block) => h("tr.linked", { onclick: () => open(block.first) },
      h("td.nowrap", bytes(block.bytes)), h("td", block.name), h("td", snippet(block.type)),
      h("td.faint.nowrap", `kernels ${block.first} to ${block.last}`)))));
    draw();
  }

  function draw() {
    const width = plot.clientWidth, height = plot.clientHeight, left = 64, bottom = 38, top = 24;
    const x = (step) => left + (clamp(step - first, 0, steps) / steps) * (width - left - 12);
    const y = (offset) => height - bottom - (offset / (arena || 1)) * (height - bottom - top);
    const shown = kernels.slice(first, first + steps), every = Math.ceil((steps * 44) / (width - left));
    const label = (px, py, anchor, text, name = "") => svg("text", { x: px, y: py, "text-anchor": anchor, class: name }, text);
    const onclick = ({ clientX }) => go(first + Math.floor((clientX - plot.getBoundingClientRect().left - left) / (x(first + 1) - left)));
    put(plot, svg("svg", { width, height, class: "chart", role: "img", "aria-label": "The arena over time", onclick },
      [0, 0.25, 0.5, 0.75, 1].map((share) => [
        svg("path", { d: `M${left},${y(share * arena)} H${width - 12}`, class: "rule" }),
        label(left - 8, y(share * arena) + 4, "end", bytes(share * arena))]),
      shown.filter(({ number }) => number % every === 0).map(({ number }) => label(x(number + 0.5), height - bottom + 16, "middle", number)),
      label(width - 12, height - 6, "end", "kernels, in the order of running"),
      blocks.map((block, n) => x(block.last + 1) > x(block.first) && svg("rect", {
        x: x(block.first), y: y(block.offset + block.bytes), rx: 2, class: `tensor shade${n % 3}${isAlive(block) ? " alive" : ""}`,
        width: x(block.last + 1) - x(block.first), height: Math.max(y(0) - y(block.bytes), 2),
      }, svg("title", {}, `${block.name}\n${block.type}, ${bytes(block.bytes)}`))),
      svg("path", { d: `M${x(now + 0.5)},${top} V${height - bottom}`, class: "now" }),
      first <= peak && peak < first + steps && [
        svg("path", { d: `M${x(peak + 0.5)},${top - 2} l-5,-9 h10 Z`, class: "peak" }),
        label(x(peak + 0.5) + (x(peak) > width / 2 ? -10 : 10), top - 4, x(peak) > width / 2 ? "end" : "start", `peak: ${bytes(live[peak])}`, "strong")]));
  }

  if (blocks.length) onResize(plot, draw);
  return {
    element: h("section.view.column.memory",
      answer([...data.answers.Memory, `The weights take ${bytes(data.weight_bytes)} besides.`], {
        Arena: "one block of memory that the tensors between kernels take turns in. The height of a tensor is its size, at its place in the arena",
        Alive: "written, and still to be read",
      }),
      blocks.length > 0 && [plot, h("div.toolbar.footer", heading,
        h("button", { onclick: () => go(now - 1), "aria-label": "The kernel before" }, "‹"),
        h("button", { onclick: () => go(now + 1), "aria-label": "The next kernel" }, "›"),
        h("button", { onclick: () => go(peak) }, "Peak"), whole.element), list]),
    render,
    keys: blocks.length ? [
      [["ArrowLeft", "ArrowRight"], "Previous or next kernel", (n) => go(now + 2 * n - 1)],
      [["p"], "Go to the peak", () => go(peak)],
      [["f"], "The whole model, or the kernels nearby", whole.flip],
      [["Enter"], "Open that kernel", () => open(now)],
    ] : [],
  };
});
