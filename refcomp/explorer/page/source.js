// The user's own source, beside the views. Whatever is chosen in a view marks its lines here.

const source = (() => {
  const lines = data.source.map(({ number, text }, at) =>
    fill(codeLine(number, tokens(text, "python")), { onclick: () => choose(at) }, []));

  const rows = data.source.map(({ file, number }, n) => {
    const before = data.source[n - 1];
    if (before?.file !== file) return [h("h3", file), lines[n]];
    return [before.number + 1 < number && h("div.gap", "⋯"), lines[n]];
  });
  document.getElementById("views").append(
    h("aside.source.scroll", { "aria-label": "Your source" }, h("div.listing", rows)));

  function show(positions = []) {
    reveal(mark(lines, "cited", (n) => positions.includes(n)));
  }

  function choose(at) {
    shell.view.built.cite?.(at);
    show([at]);
  }

  return { show };
})();

/** Lets a reader choose among `items`, each `{element, origins}`, as `name` in the state. */
function choosable(name, items) {
  let chosen;
  items.forEach(({ element }, n) => element.addEventListener("click", () => shell.update({ [name]: n })));
  return {
    show(state) {
      const before = chosen;
      chosen = position(state[name], items.length, -1);
      const element = mark(items.map((item) => item.element), "chosen", (n) => n === chosen);
      if (chosen !== before) reveal(element);
      source.show(items[chosen]?.origins);
      return chosen;
    },
    move: (n) => shell.update({ [name]: clamp(chosen + 2 * n - 1, 0, items.length - 1) }),
  };
}
