// Listings: colouring, and the difference between two of them.

const GRAMMARS = {
  python: {
    comment: /#.*/, string: /"[^"]*"|'[^']*'/,
    keyword: /\b(?:def|for|in|if|else|while|return|assert|and|or|not|lambda|from|import|as|with)\b/,
    kind: /\b(?:parallel|vectorized|unrolled|thread|allocate|ramp|broadcast|masked|checked)\b(?=\()/,
    type: /\b(?:u?int|b?float)\d+\w*|\bbool\b/, call: /\b[A-Za-z_]\w*(?=\()/,
    number: /\b\d[\d.]*(?:e[-+]?\d+)?/,
  },
  ll: {
    comment: /;.*/, string: /"[^"]*"/, kind: /<\d+ x \w+>/, call: /@[\w.]+|^[\w.]+:/, name: /%[\w.]+/,
    keyword: /(?<== |^ {2})[a-z]\w*|^define|^declare/, type: /\b(?:i\d+|float|double|ptr|void)\b/,
    number: /\b\d[\d.]*(?:e[-+]?\d+)?/,
  },
  asm: {
    call: /^[\w.]+:/, comment: /^\s*\..*|# .*/, keyword: /(?<=^\s+)[a-z][\w.]*/,
    kind: /%[xyz]mm\d+|\b[vq]\d+\b/, type: /%\w+/, number: /\$?-?\b\d+/,
  },
};

const LEXERS = Object.fromEntries(Object.entries(GRAMMARS).map(([language, rules]) => {
  const named = Object.entries(rules).map(([name, rule]) => `(?<${name}>${rule.source})`);
  return [language, new RegExp([...named, "\\w+|\\s+|[^]"].join("|"), "g")];
}));

function tokens(text, language) {
  return [...text.matchAll(LEXERS[language])].map((match) => ({
    text: match[0],
    role: Object.keys(match.groups).find((name) => match.groups[name] !== undefined),
  }));
}

function painted(list) {
  const nodes = [];
  for (const { text, role, changed } of list) {
    const selector = `span${role ? `.${role}` : ""}${changed ? ".changed" : ""}`;
    if (selector !== "span") nodes.push(h(selector, text));
    else if (typeof nodes.at(-1) === "string") nodes[nodes.length - 1] += text;
    else nodes.push(text);
  }
  return nodes;
}

const snippet = (text) => h("code", painted(tokens(text, "python")));

/** Flags the tokens outside the longest common subsequence, if the lines have much in common. */
function compareTokens(old, fresh) {
  const [a, b] = [old, fresh].map((list) => list.filter((token) => token.text.trim()));
  if (a.length * b.length > 40000) return;
  const lengths = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      lengths[i][j] = a[i].text === b[j].text
        ? lengths[i + 1][j + 1] + 1 : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
    }
  }
  if (2.5 * lengths[0][0] < Math.max(a.length, b.length)) return;
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    if (a[i]?.text === b[j]?.text) i++, j++;
    else if (j === b.length || (i < a.length && lengths[i + 1][j] >= lengths[i][j + 1])) a[i++].changed = true;
    else b[j++].changed = true;
  }
  for (const list of [old, fresh]) {
    list.forEach((token, n) => {
      if (!token.text.trim() && list[n - 1]?.changed && list[n + 1]?.changed) token.changed = true;
    });
  }
}

function codeLine(number, list) {
  return h("div.line", h("span.gutter", number), h("span.text", painted(list)));
}

/** The element for a listing, and its `lines`. With `edits`, the lines that `before` lost show too. */
function renderListing(listing, before = null, edits = []) {
  const split = ({ text, language }) => text.split("\n").map((line) => tokens(line, language));
  const fresh = split(listing), old = edits.length ? split(before) : [];
  for (const [a, b, c, d] of edits) {
    for (let n = 0; n < Math.min(b - a, d - c); n++) compareTokens(old[a + n], fresh[c + n]);
  }
  const lines = fresh.map((list, n) => codeLine(n + 1, list));
  const element = h("div.listing", lines);
  for (const [a, b, c, d] of edits) {
    lines.slice(c, d).forEach((line) => line.classList.add("added"));
    for (const list of old.slice(a, b)) {
      element.insertBefore(codeLine("", list), lines[c] ?? null).classList.add("removed");
    }
  }
  return { element, lines };
}
