// Making elements, and writing numbers. Text always goes in as text nodes, never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** `h("div.card.wide", {title: "..."}, child, ...)`. Children that are null or false are left out. */
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  return fill(node, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function put(parent, ...children) {
  parent.replaceChildren();
  return fill(parent, {}, children);
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const greatest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const count = (value) => value.toLocaleString("en-US");
const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const digits = (value) => (value >= 100 ? count(Math.round(value)) : String(+value.toPrecision(3)));
const percent = (share) => `${share > 0 && share < 0.1 ? (100 * share).toFixed(1) : Math.round(100 * share)}%`;

function scaled(value, step, units) {
  const power = clamp(Math.floor(Math.log(value) / Math.log(step) + 1e-9), 0, units.length - 1);
  return `${digits(value / step ** power)} ${units[power]}`.trim();
}

const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const duration = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
const metric = (value, unit) => scaled(value, 1000, ["", "k", "M", "G", "T"].map((p) => p + unit));

/** A row of large figures. Each is `[label, value, remark]`, and the remark may be left out. */
function figures(...entries) {
  return h("div.figures", entries.filter(Boolean).map(([label, value, remark]) =>
    h("div.figure", h("span.label", label), h("b", value), remark && h("small", remark))));
}

function bar(share) {
  return h("span.bar", h("i", { style: `width: ${100 * clamp(share, 0, 1)}%` }));
}

/** Scrolls only the pane that holds `node`. `scrollIntoView` would move a notebook too. */
function reveal(node, margin = 32) {
  const pane = node?.closest(".scroll");
  if (!pane) return;
  const inner = node.getBoundingClientRect(), outer = pane.getBoundingClientRect();
  if (inner.top < outer.top + margin || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - Math.max((outer.height - inner.height) / 3, 0);
  }
}

/** Gives the class `name` to those of `nodes` that pass `test`, and returns the first of them. */
function mark(nodes, name, test) {
  return nodes.filter((node, index) => node.classList.toggle(name, Boolean(test(index))))[0];
}

/** Calls `draw` whenever `node` gets another size. */
function onResize(node, draw) {
  new ResizeObserver(() => node.clientWidth && draw()).observe(node);
}
