// A tensor as a grid of cells on a canvas.
//
// The last dimension runs across and the one before it down. Those before that repeat the
// picture, across and down in turn.

const LONGEST_SIDE = 128; // past this, a dimension shows only the subscripts that were touched

/** The figures under a picture. They are those of the whole program, at its real size. */
function realCounts(counts) {
  if (!counts) return h("div.counts", "only in the small copy");
  const { role, loads, stores, computed, elements } = counts, times = computed / elements;
  const figure = (value, noun) => value !== 0 && h("span", value === null ? `${noun} not counted` : [h("b", count(value)), ` ${noun}`]);
  const line = (...parts) => h("div", parts.filter(Boolean).map((part, n) => [n > 0 && ", ", part]));
  return h("div.counts", line(figure(loads, "loads"), figure(stores, "stores")),
    role === "intermediate" && line(
      elements > 0 && h(times > 1 ? "span.warning" : "span", "each computed ", h("b", times > 1 ? `${digits(times)} times` : "once")),
      counts.bytes !== null && h("span", "in ", h("b", bytes(counts.bytes)))));
}

class GridPicture {
  constructor(grid) {
    this.grid = grid;
    const rank = grid.cells[0].length;
    const ticks = Array.from({ length: rank }, (_, d) => {
      const used = [...new Set(grid.cells.map((cell) => cell[d]))].sort((a, b) => a - b);
      const length = used.at(-1) - used[0] + 1;
      return length > LONGEST_SIDE ? used : Array.from({ length }, (_, n) => used[0] + n);
    });
    this.shape = ticks.map((list) => list.length);

    this.size = [1, 1];
    const moves = [];
    for (let d = rank - 1; d >= 0; d--) {
      if (this.shape[d] === 1) continue;
      const side = moves.length % 2, gap = this.size[side] > 1 ? 0.6 : 0;
      const places = new Map(ticks[d].map((tick, n) => [tick, n * (this.size[side] + gap)]));
      moves.push({ d, side, places });
      this.size[side] = this.shape[d] * (this.size[side] + gap) - gap;
    }
    this.points = grid.cells.map((cell) => {
      const point = [0, 0];
      for (const { d, side, places } of moves) point[side] += places.get(cell[d]);
      return point;
    });

    this.canvas = h("canvas", { role: "img", "aria-label": grid.name, onmousemove: (e) => this.hover(e) });
    this.element = h("figure", { onclick: () => source.show(grid.origins) },
      h("figcaption", h("b", grid.name), h("span.chip", grid.role)), this.canvas, realCounts(grid.counts));
    this.reset();
  }

  /** Each cell's counts, and the moments at which it was last loaded and stored. */
  reset() {
    const each = (value) => new Int32Array(this.grid.cells.length).fill(value);
    Object.assign(this, { loads: each(0), computed: each(0), loaded: each(-1), stored: each(-1) });
    this.allocated = 0;
  }

  load(cell, moment) {
    this.loads[cell]++;
    this.loaded[cell] = moment;
  }

  store(cell, moment) {
    if (!this.holds(cell)) this.computed[cell]++;
    this.stored[cell] = moment;
  }

  /** Whether the buffer that exists now has this cell in it. */
  holds(cell) {
    return this.stored[cell] >= this.allocated;
  }

  resize(pitch) {
    this.pitch = pitch;
    const [width, height] = this.size.map((cells) => Math.ceil(cells * pitch));
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
  }

  /** `paint(cell)` gives a colour and an opacity, or nothing for a blank cell. */
  draw(blank, paint) {
    const context = this.canvas.getContext("2d"), pitch = this.pitch * devicePixelRatio;
    const side = Math.max(Math.round(pitch) - (this.pitch >= 4 ? Math.round(devicePixelRatio) : 0), 1);
    context.clearRect(0, 0, this.canvas.width, this.canvas.height);
    this.points.forEach(([x, y], cell) => {
      for (const [colour, opacity] of [[blank, 1], paint(cell)].filter(Boolean)) {
        Object.assign(context, { fillStyle: colour, globalAlpha: opacity });
        context.fillRect(Math.round(x * pitch), Math.round(y * pitch), side, side);
      }
    });
  }

  hover({ offsetX, offsetY }) {
    const inside = (start, at) => start * this.pitch <= at && at < (start + 1) * this.pitch;
    const cell = this.points.findIndex(([x, y]) => inside(x, offsetX) && inside(y, offsetY));
    this.canvas.title = cell < 0 ? "" : `${this.grid.name}[${this.grid.cells[cell].join(", ")}]: `
      + `in this picture so far, loaded ${plural(this.loads[cell], "time")}, computed ${plural(this.computed[cell], "time")}`;
  }
}
