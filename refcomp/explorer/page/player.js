// The player: steps through the real loads and stores, and colours them on each tensor's grid.
//
// One loop is chosen. What its present iteration has touched is bright, and each earlier iteration
// keeps a shade of its own, which is what makes tiles show.

const SMALLEST_CELL = 6; // pixels

shell.add("Player", () => {
  const { log } = data;
  const opening = answer(data.answers.Player, {
    Load: "a read of one element",
    Store: "a write of one. The numbers under each picture are those of the whole program, at its real size",
  });
  if (!log?.moments.length) return { element: h("section.view.column", opening) };
  const moments = log.moments.map(([line, values, loads, stores, renewed]) =>
    ({ line, values, loads, stores, renewed, loops: log.loops[line] }));
  const last = moments.length - 1;
  const pictures = log.grids.map((grid) => new GridPicture(grid));
  const { element: listing, lines } = renderListing(log.listing);
  const texts = log.listing.text.split("\n");
  const loopLines = [...new Set(Object.values(log.loops).flat())].sort((a, b) => a - b);
  const choices = loopLines.filter((line) => !texts[line].includes(" in vectorized("));
  const readouts = new Map(loopLines.map((line) => [line, lines[line].appendChild(h("span.value"))]));
  let now = -1, chosenLoop, iterations, isPlaying = false, pace = 1, showsCounts, isCrowded, nestShown;
  const seek = (moment) => shell.update({ at: clamp(moment, 0, last) });
  const pause = () => isPlaying && (play(false), seek(now));
  const playOrPause = () => (isPlaying ? pause() : play(true));

  // The grids that each outermost loop touches, for when there is no room for all of them.
  const nestOf = ({ line, loops }) => loops[0] ?? line, nests = new Map();
  for (const moment of moments) {
    const grids = nests.get(nestOf(moment)) ?? nests.set(nestOf(moment), new Set()).get(nestOf(moment));
    for (const list of [moment.loads, moment.stores]) list.forEach((grid, n) => n % 2 || grids.add(grid));
  }

  const slider = h("input.grow", {
    type: "range", min: 0, max: last, "aria-label": "Time", oninput: () => go(+slider.value), onchange: () => seek(now),
  });
  const playButton = h("button.primary", { onclick: playOrPause, title: "Space" }, "Play");
  const countsButton = toggle("counts", "Counts", "Colour by how often (c)");
  const clock = h("span.clock"), legend = h("div.legend"), crowding = h("span");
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
    const depth = (Object.values(log.loops).find((loops) => loops.includes(line)) ?? []).indexOf(line) + 1;
    let number = -1, previous;
    iterations = moments.map(({ loops, values }) => {
      const key = `${loops.slice(0, depth)} ${values.slice(0, depth)}`;
      if (key !== previous) number++;
      previous = key;
      return number;
    });
    mark(lines, "cited", (n) => n === line);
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
    const end = iterations.lastIndexOf(iterations[now] + (direction < 0 ? -1 : +isAtEnd));
    seek(end < 0 && direction > 0 ? last : end);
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
    const style = getComputedStyle(document.body), { line, loops, values, loads, stores } = moments[now];
    if (isCrowded && nestShown !== nestOf(moments[now])) showNest();
    const names = ["blank", "load", "loading", "store", "storing", "freed", "again"];
    const colour = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    for (const picture of pictures.filter(({ pitch, element }) => pitch && !element.hidden)) {
      picture.draw(colour.blank, (showsCounts ? countPainter : livePainter)(picture, colour));
    }
    for (const [loop, readout] of readouts) {
      put(readout, loops.includes(loop) && (values[loops.indexOf(loop)] ?? "all lanes"));
    }
    reveal(mark(lines, "running", (n) => n === line));
    reveal(mark(pictures.map(({ element }) => element), "active", (n) => n === (stores[0] ?? loads[0])), 0);
    slider.value = now;
    put(clock, `${count(now + 1)} / ${count(last + 1)}`);
    const within = `in this iteration of ${texts[chosenLoop]?.trim().split(" ")[1] ?? "the program"}`;
    const entries = showsCounts
      ? [["load", "loaded in these pictures: stronger is more often"], ["store", "computed once"], ["again", "computed again"]]
      : [["load", "loaded"], ["store", `stored ${within}; paler, in earlier ones`], ["freed", "no longer in the buffer"]];
    put(legend, entries.map(([name, text]) => h("span", h("i", { style: `background: var(--${name})` }), text)));
  }

  /** Gives the grids the largest cells at which they all fit, down to `least`, and says if they do. */
  function fits(least) {
    const shown = pictures.filter(({ element }) => !element.hidden);
    for (let pitch = 26; pitch >= least; pitch--) {
      shown.forEach((picture) => picture.resize(clamp(Math.floor((stage.clientWidth - 40) / picture.size[0]), 4, pitch)));
      if (stage.scrollHeight <= stage.clientHeight) return true;
    }
    return false;
  }

  function showNest() {
    const grids = nests.get(nestShown = nestOf(moments[now]));
    pictures.forEach(({ element }, n) => (element.hidden = !grids.has(n)));
    put(crowding, grids.size < pictures.length && ` The loop that is running touches these ${grids.size} of its ${pictures.length} tensors.`);
    fits(SMALLEST_CELL);
  }

  function fit() {
    pictures.forEach(({ element }) => (element.hidden = false));
    put(crowding);
    isCrowded = !fits(SMALLEST_CELL), nestShown = undefined;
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
      if (now === last) pause();
      else frame = requestAnimationFrame(tick);
    });
  }

  function render(state) {
    const loop = choices.includes(+state.loop) ? +state.loop : likelyLoop();
    if (!iterations || loop !== chosenLoop) chooseLoop(loop);
    showsCounts = "counts" in state;
    countsButton.show(state);
    source.show(log.listing.origins[loop]);
    const usual = iterations.lastIndexOf(iterations[Math.floor(0.82 * last)]);
    go(isPlaying ? now : position(state.at, moments.length, usual));
  }

  const switchLoop = (loop) => shell.update({ loop, at: now });
  for (const line of choices) {
    lines[line].classList.add("linked");
    lines[line].onclick = () => switchLoop(line);
  }
  onResize(stage, fit);

  const nextLoop = (n) => choices[clamp(choices.indexOf(chosenLoop) + 2 * n - 1, 0, choices.length - 1)];
  const step = (n) => (pause(), seek(now + 2 * n - 1));
  const stepper = (sign, label, key, onclick) => h("button", { onclick, title: `${label} (${key})`, "aria-label": label }, sign);
  const pane = h("div.scroll.loops", listing);
  return {
    element: h("section.view.column.player", opening,
      h("div.toolbar.slim", playButton,
        stepper("‹", "Back one statement", "←", () => step(0)),
        stepper("›", "On one statement", "→", () => step(1)),
        stepper("»", "On one iteration of the chosen loop", "]", () => (pause(), stepIteration(1))),
        slider, clock, countsButton.element),
      stage,
      h("div.caption", legend, log.cuts.length
        ? h("details.faint", h("summary", log.caption, crowding), h("div", log.cuts.join("\n")))
        : h("span.faint", log.caption, crowding)),
      pane),
    render, hidden: (mayUpdate) => (mayUpdate ? pause() : play(false)), pane: () => pane,
    keys: [
      [[" "], "Play or pause", playOrPause],
      [["ArrowLeft", "ArrowRight"], "Step by a statement", step],
      [["[", "]"], "Step by an iteration of the chosen loop", (n) => (pause(), stepIteration(2 * n - 1))],
      [["ArrowUp", "ArrowDown"], "Choose a loop", (n) => switchLoop(nextLoop(n))],
      [["Home", "End"], "Go to the start or the end", (n) => (pause(), seek(n * last))],
      [["-", "+"], "Slower or faster", (n) => (pace = clamp(pace * (n ? 2 : 0.5), 1 / 64, 16))],
      [["c"], "Colour by counts", countsButton.flip],
    ],
  };
});
