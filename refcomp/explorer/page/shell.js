// The frame of the page: tabs, the theme, and keys.
//
// A view is added as a function that builds it when it is first shown. That returns `element`,
// and optionally `keys` as `[[key, ...], description, action]`, and `shown` and `hidden`.

const shell = {
  views: [],
  current: null,

  add(name, build) {
    const view = { name, build };
    const number = this.views.push(view);
    view.tab = h("button", { role: "tab", onclick: () => this.show(name) }, h("kbd", number), name);
  },

  /** Shows a view, and returns what its builder did. */
  show(name) {
    const view = this.views.find((other) => other.name === name);
    this.current?.hidden?.();
    if (!view.built) {
      view.built = view.build();
      view.built.element.setAttribute("role", "tabpanel");
      document.getElementById("views").prepend(view.built.element);
    }
    for (const other of this.views) {
      other.tab.setAttribute("aria-selected", other === view);
      if (other.built) other.built.element.hidden = other !== view;
    }
    document.body.dataset.view = name;
    this.current = view.built;
    this.current.shown?.();
    return this.current;
  },

  keys() {
    const numbers = this.views.map((_, n) => String(n + 1));
    return [
      ...(this.current.keys ?? []),
      [numbers, "Choose a view", (n) => this.show(this.views[n].name)],
      [["t"], "Light or dark", () => this.toggleTheme()],
      [["?"], "These keys", () => this.toggleHelp()],
    ];
  },

  press(event) {
    const { key, target } = event;
    const isTyping = target.type === "search" && !/^(Arrow(Up|Down)|Enter)$/.test(key);
    const isPressingButton = target.matches("button:focus-visible") && [" ", "Enter"].includes(key);
    if (key === "Escape" && isTyping) target.blur();
    if (event.ctrlKey || event.metaKey || event.altKey || isTyping || isPressingButton) return;
    const found = this.keys().find(([keys]) => keys.includes(key));
    if (!found) return;
    event.preventDefault();
    found[2](found[0].indexOf(key));
  },

  toggleTheme() {
    const { dataset } = document.documentElement;
    dataset.theme = dataset.theme === "dark" ? "light" : "dark";
    this.current.shown?.();
  },

  toggleHelp() {
    const dialog = document.getElementById("keys");
    if (dialog.open) return dialog.close();
    const labels = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space" };
    put(dialog, h("h2", "Keys"), h("table", this.keys().map(([keys, description]) =>
      h("tr", h("td", keys.map((key) => h("kbd", labels[key] ?? key))), h("td", description)))));
    dialog.showModal();
  },

  start() {
    const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
    document.documentElement.dataset.theme = prefersDark ? "dark" : "light";
    put(document.getElementById("tabs"), this.views.map((view) => view.tab));
    const given = Object.entries(data.sizes ?? data.shapes);
    const facts = given.map(([name, value]) => `${name} = ${JSON.stringify(value)}`);
    put(document.getElementById("facts"), [...facts, data.machine].join("  ·  "));
    document.getElementById("theme").onclick = () => this.toggleTheme();
    document.getElementById("help").onclick = () => this.toggleHelp();
    document.getElementById("keys").onclick = () => this.toggleHelp();
    addEventListener("keydown", (event) => this.press(event));
    this.show(this.views[0].name);
  },
};

/** The list of steps at the side of a view. Each is `{phase, title, badge, isQuiet}`. */
function stepList(steps, choose) {
  const buttons = steps.map((step, n) => h(
    `button.step${step.isQuiet ? ".quiet" : ""}`,
    { onclick: () => choose(n), title: step.title },
    h("span.title", step.title), step.badge));
  const element = h("aside.steps.scroll", steps.map((step, n) =>
    [step.phase !== steps[n - 1]?.phase && h("h3", step.phase), buttons[n]]));
  return { element, select: (chosen) => reveal(mark(buttons, "chosen", (n) => n === chosen)) };
}

/** A button that is on or off. */
function toggle(label, title, action) {
  return h("button.toggle", { onclick: action, title }, label);
}
