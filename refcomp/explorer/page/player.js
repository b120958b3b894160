// The player: steps through the real loads and stores, and colours them on each tensor's grid.
//
// One loop is chosen. What its present iteration has touched is bright, and each earlier iteration
// keeps a shade of its own, which is what makes tiles show.

shell.add("Player", () => {
  const { trace } = data;
  if (!trace?.moments.length) {
    return { element: h("section.view", h("p.note.sheet", data.gaps.trace ?? "It touches no element.")) };
  }
  const moments = trace.moments.map(([line, values, loads, stores, renewed]) =>
    ({ line, values, loads, stores, renewed, loops: trace.loops[line] }));
  const last = moments.length - 1;
  const pictures = trace.grids.map((grid) => new GridPicture(grid));
  const { element: listing, lines } = renderListing(trace.listing);
  const texts = trace.listing.text.split("\n");
  const loopLines = [...new Set(Object.values(trace.loops).flat())].sort((a, b) => a - b);
  const choices = loopLines.filter((line) => !texts[line].includes(" in vectorized("));
  const readouts = new Map(loopLines.map((line) => [line, lines[line].appendChild(h("span.value"))]));
  let now = -1, chosenLoop, iterations, isPlaying = false, pace = 1, showsCounts = false;

  const slider = h("input.grow", {
    type: "range", min: 0, max: last, "aria-label": "Time", oninput: () => go(+slider.value),
  });
  const playButton = h("button.primary", { onclick: () => play(!isPlaying), title: "Space" }, "Play");
  const countsButton = toggle("Counts", "Colour by how often (c)", toggleCounts);
  const clock = h("span.clock"), legend = h("div.legend");
  const shelf = h("div.shelf", ["input", "intermediate", "output"].map((role) =>
    pictures.filter((picture) => picture.grid.role === role).map((picture) => picture.element)));
  const stage = h("div.scroll.stage", shelf);

  /** The loop at which the last stage is attached; failing that, the innermost loop over tiles. */
  function likelyLoop() {
    const indent = (line) => texts[line].search(/\S/);
    const around = (line) => choices.findLast((loop) => loop < line && indent(loop) < indent(line));
    const site = texts.findLastIndex((text, line) => text.includes("= allocate(") && indent(line) > 4);
    const outer = moments[last].loops.filter((line) => choices.includes(line));
    const tiles = outer.filter((line) => texts[line].includes("_outer")).slice(0, 2);
    return around(site) ?? tiles.at(-1) ?? outer[0];
  }

  /** Numbers the moments by the iteration, at the depth of the loop on `line`, that they are in. */
  function chooseLoop(line) {
    chosenLoop = line;
    const depth = (Object.values(trace.loops).find((loops) => loops.includes(line)) ?? []).indexOf(line) + 1;
    let number = -1, previous;
    iterations = moments.map(({ loops, values }) => {
      const key = `${loops.slice(0, depth)} ${values.slice(0, depth)}`;
      if (key !== previous) number++;
      previous = key;
      return number;
    });
    mark(lines, "cited", (n) => n === line);
    source.show(trace.listing.origins[line] ?? []);
  }

  function go(moment) {
    const target = clamp(moment, 0, last);
    if (target < now) pictures.forEach((picture) => picture.reset()), now = -1;
    while (now < target) {
      const { loads, stores, renewed } = moments[++now];
      for (const grid of renewed) pictures[grid].allocated = now;
      for (let n = 0; n < loads.length; n += 2) pictures[loads[n]].load(loads[n + 1], now);
      for (let n = 0; n < stores.length; n += 2) pictures[stores[n]].store(stores[n + 1], now);
    }
    draw();
  }

  function stepIteration(direction) {
    const isAtEnd = iterations[now + 1] !== iterations[now];
    go(iterations.lastIndexOf(iterations[now] + (direction < 0 ? -1 : +isAtEnd)));
  }

  function livePainter(picture, colour) {
    const isRecent = (moment) => iterations[moment] === iterations[now];
    const shade = (moment) => [0.2, 0.46, 0.3, 0.56, 0.38][iterations[moment] % 5];
    return (cell) => {
      const loaded = picture.loaded[cell], stored = picture.stored[cell];
      if (stored === now) return [colour.storing, 1];
      if (loaded === now) return [colour.loading, 1];
      if (isRecent(stored)) return [colour.store, 1];
      if (isRecent(loaded)) return [colour.load, 1];
      if (picture.holds(cell)) return [colour.store, shade(stored)];
      if (stored >= 0) return [colour.freed, shade(stored)];
      return loaded >= 0 && [colour.load, 0.16];
    };
  }

  function countPainter(picture, colour) {
    const isInput = picture.grid.role === "input";
    const counts = isInput ? picture.loads : picture.computed, most = Math.max(greatest(counts), 2);
    const hue = (times) => (isInput ? colour.load : times > 1 ? colour.again : colour.store);
    return (cell) => counts[cell] > 0 && [hue(counts[cell]), 0.15 + (0.85 * counts[cell]) / most];
  }

  function draw() {
    const style = getComputedStyle(document.body), { line, loops, values } = moments[now];
    const names = ["blank", "load", "loading", "store", "storing", "freed", "again"];
    const colour = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    for (const picture of pictures.filter(({ pitch }) => pitch)) {
      picture.draw(colour.blank, (showsCounts ? countPainter : livePainter)(picture, colour));
    }
    for (const [loop, readout] of readouts) {
      put(readout, loops.includes(loop) && (values[loops.indexOf(loop)] ?? "all lanes"));
    }
    reveal(mark(lines, "running", (n) => n === line));
    slider.value = now;
    put(clock, `${count(now + 1)} / ${count(last + 1)}`);
    countsButton.setAttribute("aria-pressed", showsCounts);
    const within = `in this iteration of ${texts[chosenLoop]?.trim().split(" ")[1] ?? "the program"}`;
    const entries = showsCounts
      ? [["load", "loaded: stronger is more often"], ["store", "computed once"], ["again", "computed again"]]
      : [["load", "loaded"], ["store", `stored ${within}; paler, in earlier ones`], ["freed", "freed"]];
    put(legend, entries.map(([name, text]) => h("span", h("i", { style: `background: var(--${name})` }), text)));
  }

  /** The largest cells at which all the grids fit. */
  function fit() {
    for (let pitch = 26; pitch >= 3; pitch--) {
      pictures.forEach((picture) => picture.resize(pitch));
      if (stage.scrollHeight <= stage.clientHeight && stage.scrollWidth <= stage.clientWidth) break;
    }
    draw();
  }

  let frame;
  function play(wanted) {
    cancelAnimationFrame(frame);
    put(playButton, (isPlaying = wanted) ? "Pause" : "Play");
    if (!wanted) return;
    if (now === last) go(0);
    let before = performance.now(), owed = 0;
    frame = requestAnimationFrame(function tick(time) {
      owed += (Math.max(time - before, 0) / 1000) * pace * Math.max(last / 25, 6); // moments a second
      before = time;
      if (owed >= 1) go(now + Math.floor(owed)), owed %= 1;
      if (now === last) play(false);
      else frame = requestAnimationFrame(tick);
    });
  }

  function toggleCounts() {
    showsCounts = !showsCounts;
    draw();
  }

  function switchLoop(line) {
    chooseLoop(line);
    draw();
  }

  for (const line of choices) {
    lines[line].classList.add("linked");
    lines[line].onclick = () => switchLoop(line);
  }
  chooseLoop(likelyLoop());
  go(iterations.lastIndexOf(iterations[Math.floor(0.82 * last)]));
  onResize(stage, fit);

  const cuts = trace.cuts.length ? `A small run of the same schedule: ${trace.cuts.join(", ")}.` : "The whole program.";
  const nextLoop = (n) => choices[clamp(choices.indexOf(chosenLoop) + 2 * n - 1, 0, choices.length - 1)];
  return {
    element: h("section.view.column.player",
      h("div.toolbar", playButton,
        h("button", { onclick: () => go(now - 1), title: "Back one statement (←)" }, "‹"),
        h("button", { onclick: () => go(now + 1), title: "On one statement (→)" }, "›"),
        h("button", { onclick: () => stepIteration(1), title: "On one iteration of the chosen loop (])" }, "»"),
        slider, clock, countsButton),
      stage,
      h("div.caption", legend, h("span.faint", cuts, !trace.is_complete && " Only its beginning is shown.")),
      h("div.scroll.loops", listing)),
    shown: draw,
    hidden: () => play(false),
    keys: [
      [[" "], "Play or pause", () => play(!isPlaying)],
      [["ArrowLeft", "ArrowRight"], "Step by a statement", (n) => go(now + 2 * n - 1)],
      [["[", "]"], "Step by an iteration of the chosen loop", (n) => stepIteration(2 * n - 1)],
      [["ArrowUp", "ArrowDown"], "Choose a loop", (n) => switchLoop(nextLoop(n))],
      [["Home", "End"], "Go to the start or the end", (n) => go(n * last)],
      [["-", "+"], "Slower or faster", (n) => (pace = clamp(pace * (n ? 2 : 0.5), 1 / 64, 16))],
      [["c"], "Colour by counts", toggleCounts],
    ],
  };
});
