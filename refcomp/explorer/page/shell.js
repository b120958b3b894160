// The frame of the page: tabs, the theme, keys, and the state in the URL.
//
// A view is added as a function that builds it when it is first shown. That returns `element`,
// and `render(state)`, which draws a state: strings by name, as they stand after "#" in the URL.
// Whatever a reader does goes through `shell.update`, so a reload or a link gives the same view.
// It may also return `keys` as `[[key, ...], description, action]`, `pane`, which gives the
// element that the scrolling keys move, and `hidden`, which is told whether it may still `update`.

const shell = {
  views: [],
  view: null,
  theme: null, // that the reader chose
  isInFrame: window.top !== window.self, // then the URL and its history are a notebook's

  add(name, build) {
    const view = { name, build, state: {} };
    const number = this.views.push(view);
    view.tab = h("button", { role: "tab", onclick: () => this.open(name) }, h("kbd", { "aria-hidden": true }, number), name);
  },

  /** Goes to a view, as it was left unless `state` is given. Back returns from there. */
  open(name, state) {
    const view = this.views.find((other) => other.name === name);
    if (view === this.view && !state) return;
    this.view.built.hidden?.(true);
    this.show(view, state ?? view.state);
    this.record("pushState");
  },

  /** Changes the state of the present view. A value of null, false or "" is dropped. */
  update(changes) {
    const entries = Object.entries({ ...this.view.state, ...changes });
    this.show(this.view, Object.fromEntries(entries.filter(([, value]) => value || value === 0)));
    this.record("replaceState");
  },

  record(method) {
    const { name, state } = this.view;
    const query = new URLSearchParams({ view: name, ...state, ...(this.theme && { theme: this.theme }) });
    if (!this.isInFrame) history[method](null, "", `#${query}`);
  },

  readUrl() {
    const { view, theme, ...state } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    if (theme === "dark" || theme === "light") this.theme = theme;
    const hint = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    document.documentElement.dataset.theme = this.theme ?? hint;
    this.show(this.views.find((other) => other.name === view) ?? this.views[0], state);
  },

  show(view, state) {
    this.view = view;
    view.state = Object.fromEntries(Object.entries(state).map(([name, value]) => [name, String(value)]));
    if (!view.built) {
      view.built = view.build();
      fill(view.built.element, { role: "tabpanel", "aria-label": view.name }, []);
      document.getElementById("views").prepend(view.built.element);
    }
    for (const other of this.views) {
      other.tab.setAttribute("aria-selected", other === view);
      if (other.built) other.built.element.hidden = other !== view;
    }
    document.body.dataset.view = view.name;
    view.built.render?.(view.state);
    for (const pane of document.querySelectorAll(".scroll:not([tabindex])")) pane.tabIndex = 0;
  },

  keys() {
    const numbers = this.views.map((_, n) => String(n + 1)), { built } = this.view;
    const scroll = (x, y) => {
      const pane = built.pane?.() ?? built.element.querySelector(".scroll");
      const moves = pane && (x || pane.scrollHeight > pane.clientHeight);
      (moves ? pane : window).scrollBy(x, y * Math.min(pane?.clientHeight ?? Infinity, innerHeight));
    };
    return [
      ...(built.keys ?? []),
      [["PageUp", "PageDown"], "Scroll", (n) => scroll(0, n ? 0.8 : -0.8)],
      [["Shift+ArrowLeft", "Shift+ArrowRight"], "Scroll sideways", (n) => scroll(n ? 120 : -120, 0)],
      [numbers, "Choose a view", (n) => this.open(this.views[n].name)],
      [["t"], "Light or dark", () => this.toggleTheme()],
      [["?"], "These keys", () => this.toggleHelp()],
    ];
  },

  /** What has the focus keeps the keys that it needs. Only Tab, or typing, leaves the focus there. */
  press(event) {
    const { target } = event, key = event.shiftKey && event.key.startsWith("Arrow") ? `Shift+${event.key}` : event.key;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (document.getElementById("keys").open && key !== "?") return;
    if (key === "Escape" || (key === "Enter" && target.type === "search")) return target.blur();
    const isTaken = (target.type === "search" && !/^(Arrow|Page)(Up|Down)$/.test(key))
      || (target.matches("button, a, summary, [type=checkbox]") && [" ", "Enter"].includes(key))
      || (target.matches(".scroll") && /^(Arrow|Page|Home|End)/.test(key));
    const found = !isTaken && this.keys().find(([keys]) => keys.includes(key));
    if (!found) return;
    event.preventDefault();
    found[2](found[0].indexOf(key));
  },

  toggleTheme() {
    const { dataset } = document.documentElement;
    this.theme = dataset.theme = dataset.theme === "dark" ? "light" : "dark";
    this.update({});
  },

  toggleHelp() {
    const dialog = document.getElementById("keys");
    if (dialog.open) return dialog.close();
    const arrows = { Left: "←", Right: "→", Up: "↑", Down: "↓" };
    const label = (key) => key.replace(/Arrow(\w+)/, (_, way) => arrows[way]).replace(" ", "Space");
    const focus = [[["Tab"], "Go to a button to press it, or to a pane to scroll it with the arrows"],
      [["Esc"], "Leave that again, or close this"]];
    put(dialog, h("h2", "Keys"), h("table", [...this.keys(), ...focus].map(([keys, description]) =>
      h("tr", h("td", keys.map((key) => h("kbd", label(key)))), h("td", description)))));
    dialog.showModal();
  },

  start() {
    put(document.getElementById("tabs"), this.views.map((view) => view.tab));
    const sizes = Object.entries(data.sizes ?? {}).map(([name, value]) => `${name} = ${value}`);
    put(document.getElementById("facts"), [...sizes, data.machine].filter(Boolean).join("  ·  "));
    document.getElementById("theme").onclick = () => this.toggleTheme();
    document.getElementById("help").onclick = () => this.toggleHelp();
    document.getElementById("keys").onclick = () => this.toggleHelp();
    addEventListener("keydown", (event) => this.press(event));
    addEventListener("click", ({ detail }) => { // a click that came from a key has no detail
      if (detail && document.activeElement.type !== "search") document.activeElement.blur();
    });
    addEventListener("popstate", () => (this.view.built.hidden?.(false), this.readUrl()));
    this.readUrl();
  },
};

/** A number from a state, within `[0, length)`. Without one, it is `otherwise`. */
function position(text, length, otherwise = 0) {
  return /^-?\d+$/.test(text) && length > 0 ? clamp(+text, 0, length - 1) : otherwise;
}

/** What a view opens with: its answer, further sentences, and `{term: meaning}` for its words. */
function answer([first, ...rest], terms = {}) {
  return h("div.answer", h("p", h("b", first), rest.map((text) => ` ${text}`)), definitions(terms));
}

function definitions(terms) {
  const entries = Object.entries(terms);
  return entries.length > 0 && h("p.terms", entries.map(([term, meaning]) => [h("dfn", term), `: ${meaning}. `]));
}

/** The list of steps at the side of a view. Each is `{phase, title, badge, isQuiet}`. */
function stepList(steps, choose) {
  const buttons = steps.map((step, n) => h(
    `button.step${step.isQuiet ? ".quiet" : ""}`,
    { onclick: () => choose(n), title: step.title, tabindex: -1 },
    h("span.title", step.title), step.badge));
  const element = h("aside.steps.scroll", { tabindex: -1 }, steps.map((step, n) =>
    [step.phase !== steps[n - 1]?.phase && h("h3", step.phase), buttons[n]]));
  return { element, select: (chosen) => reveal(mark(buttons, "chosen", (n) => n === chosen)) };
}

/** A button for the flag `name` in the state. Its `flip` serves a key, and `show` a `render`. */
function toggle(name, label, title) {
  const flip = () => shell.update({ [name]: !shell.view.state[name] && 1 });
  const element = h("button.toggle", { onclick: flip, title }, label);
  return { element, flip, show: (state) => element.setAttribute("aria-pressed", name in state) };
}

/** A field for `q` in the state. `show` gives a test of whether a text has all its words. */
function searchBox(placeholder, onChange = {}) {
  const element = h("input.grow", {
    type: "search", placeholder: `${placeholder}  ( / )`, "aria-label": placeholder,
    oninput: () => shell.update({ ...onChange, q: element.value }),
  });
  function show({ q = "" }) {
    if (element.value !== q) element.value = q;
    const words = q.toLowerCase().split(/\s+/);
    return (text) => words.every((word) => text.toLowerCase().includes(word));
  }
  return { element, show, key: [["/"], "Search", () => element.focus()] };
}
