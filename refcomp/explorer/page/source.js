// The user's own source, beside the views. Whatever is chosen in a view marks its lines here.

const source = (() => {
  const lines = data.source.map(({ number, text }, position) =>
    fill(codeLine(number, tokens(text, "python")), { onclick: () => choose(position) }, []));

  const rows = data.source.map(({ file, number }, n) => {
    const before = data.source[n - 1];
    if (before?.file !== file) return [h("h3", file), lines[n]];
    return [before.number + 1 < number && h("div.gap", "⋯"), lines[n]];
  });
  document.getElementById("views").append(h("aside.source.scroll", h("div.listing", rows)));

  function show(positions) {
    reveal(mark(lines, "cited", (n) => positions.includes(n)));
  }

  function choose(position) {
    show([position]);
    shell.current.cite?.(position);
  }

  return { show };
})();

/** Makes `node` mark its source lines when it is clicked or gets the focus. */
function citing(node, origins) {
  return fill(node, { tabindex: 0, onfocus: () => source.show(origins) }, []);
}
