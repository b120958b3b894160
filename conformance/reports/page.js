// The report's three views, in the frame of the explorer's shell.js. Their content is in the page
// already: each view adds its answer and a search, which hides the items that lack its words.

function reportView(id) {
  const content = document.getElementById(id), items = [...content.querySelectorAll("[data-words]")];
  const search = searchBox("Search operators, ranks and messages"), nothing = h("p.note", "Nothing matches.");
  content.remove();
  function filter(state, isWanted = () => true) {
    const matches = search.show(state);
    for (const item of items) item.hidden = !(matches(item.dataset.words) && isWanted(item));
    nothing.hidden = !items.length || items.some((item) => !item.hidden);
  }
  return { content: [content, nothing], items, search, filter, sentences: data.answers[id] };
}

const [findings, operators, reasons] = ["findings", "operators", "reasons"].map(reportView);

shell.add("Findings", () => {
  const { items, search } = findings;
  const only = h("button.link", { onclick: () => shell.update({ cell: null }), title: "Show all findings" });
  let chosen;

  function render(state) {
    findings.filter(state, (item) => !state.cell || item.dataset.cells.split("|").includes(state.cell));
    put(only, `Only ${state.cell} ✕`).hidden = !state.cell;
    const before = chosen, first = state.cell && !state.finding && items.find((item) => !item.hidden);
    chosen = first || items.find((item) => item.id === state.finding);
    items.forEach((item) => item.classList.toggle("chosen", item.open = item === chosen));
    if (chosen && chosen !== before) reveal(chosen, 0);
  }

  function move(n) {
    const shown = items.filter((item) => !item.hidden);
    shell.update({ finding: shown[clamp(shown.indexOf(chosen) + 2 * n - 1, 0, shown.length - 1)]?.id });
  }

  for (const item of items) {
    item.firstElementChild.onclick = (event) => {
      event.preventDefault();
      shell.update({ finding: item === chosen ? "none" : item.id });
    };
  }
  const counts = Object.entries(data.counts).filter(([, n]) => n).map(([verdict, n]) => h(`span.chip.${verdict}`, `${count(n)} ${verdict}`));
  return {
    element: h("section.view.column",
      answer(findings.sentences, {
        Case: "a model and its inputs",
        Finding: "one cause of failures, shrunk to the smallest case that shows it",
        Inaccurate: "off by more than rounding explains, but by no more than a thousandth",
      }),
      h("div.toolbar", search.element, only),
      h("div.scroll.grow.flowing", h("div.sheet",
        h("p.verdicts", counts, h("span.faint", data.settings.join(" · "))), findings.content))),
    render,
    keys: [[["ArrowUp", "ArrowDown"], "Open the previous or the next finding", move], search.key],
  };
});

shell.add("Operators", () => {
  const failed = toggle("failed", "Only failures", "Hide the operators that had none (f)");
  return {
    element: h("section.view.column",
      answer([...operators.sentences, "A cell counts its cases, and one that failed leads to its findings."], {
        "✓": "passed", "✗": "failed", "?": "undecided", "–": "unsupported",
      }),
      h("div.toolbar", operators.search.element, failed.element),
      h("div.scroll.grow", operators.content)),
    render(state) {
      failed.show(state);
      operators.filter(state, (item) => !state.failed || "failed" in item.dataset);
    },
    keys: [[["f"], "Only failures", failed.flip], operators.search.key],
  };
});

shell.add("Not judged", () => ({
  element: h("section.view.column",
    answer(reasons.sentences, {
      Unsupported: "the back end refused the case, or is declared to lack what it needs",
      Undecided: "the result differs only where the standard does not say what is right",
    }),
    h("div.toolbar", reasons.search.element),
    h("div.scroll.grow.flowing", h("div.sheet", h("div", reasons.content)))),
  render: (state) => reasons.filter(state),
  keys: [reasons.search.key],
}));
