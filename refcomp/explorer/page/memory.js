// Memory: each intermediate tensor as a block, over the kernels that need it and at its offset.

shell.add("Memory", () => {
  const { blocks, arena_bytes: arena } = data;
  const apart = sum(blocks.map((block) => block.bytes));
  const live = kernels.map(({ number }) =>
    sum(blocks.filter((block) => block.first <= number && number <= block.last).map((block) => block.bytes)));
  const plot = h("div.grow.plot"), caption = h("p.note");
  let shapes = [], cursor = -1;

  function choose(number) {
    const block = blocks[cursor = clamp(number, 0, blocks.length - 1)];
    if (!block) return;
    const kernel = kernels[block.first];
    mark(shapes, "cited", (n) => n === cursor);
    put(caption, snippet(block.type), `  ${bytes(block.bytes)} at offset ${count(block.offset)}. Written by kernel `,
      `${block.first} (${operators(kernel) || kernel.name}), and last read by kernel ${block.last}.`);
  }

  const open = () => blocks[cursor] && shell.show("Kernels").choose(blocks[cursor].first);

  function draw() {
    const width = plot.clientWidth, height = plot.clientHeight, left = 72, bottom = 40, top = 12;
    const x = (step) => left + (step / kernels.length) * (width - left - 8);
    const y = (offset) => height - bottom - (offset / arena) * (height - bottom - top);
    const every = Math.ceil(kernels.length / 20);
    shapes = blocks.map((block, n) => svg("rect", {
      x: x(block.first), y: y(block.offset + block.bytes), rx: 2, class: `block shade${n % 3}`,
      width: x(block.last + 1) - x(block.first), height: Math.max(y(0) - y(block.bytes), 2),
      onmouseenter: () => choose(n), onclick: open,
    }));
    put(plot, svg("svg", { width, height, class: "chart" },
      [0, 0.25, 0.5, 0.75, 1].map((share) => [
        svg("path", { d: `M${left},${y(share * arena)} H${width - 8}`, class: "rule" }),
        svg("text", { x: left - 8, y: y(share * arena) + 4, "text-anchor": "end" }, bytes(share * arena))]),
      kernels.filter(({ number }) => number % every === 0).map(({ number }) =>
        svg("text", { x: x(number + 0.5), y: height - bottom + 16, "text-anchor": "middle" }, number)),
      svg("text", { x: width - 8, y: height - 6, "text-anchor": "end" }, "kernels, in the order of running"),
      shapes));
    choose(cursor);
  }

  if (arena) onResize(plot, draw);
  else put(caption, "No tensor passes from one kernel to another, so there is no arena.");
  return {
    element: h("section.view.column.memory",
      figures(["Arena", bytes(arena), "for one running thread"],
        ["Most that is live", bytes(greatest(live)), "no plan could take less"],
        ["Without reuse", bytes(apart), plural(blocks.length, "tensor")],
        ["Weights", bytes(data.weight_bytes), "folded and packed"]),
      caption, plot),
    keys: [
      [["ArrowLeft", "ArrowRight"], "Choose a tensor", (n) => choose(cursor + 2 * n - 1)],
      [["Enter"], "Open the kernel that writes it", open],
    ],
  };
});
