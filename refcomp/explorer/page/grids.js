// A tensor as a grid of cells on a canvas.
//
// The last dimension runs across and the one before it down. Those before that repeat the
// picture, across and down in turn.

const LONGEST_SIDE = 128; // past this, a dimension shows only the subscripts that were touched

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
    this.counts = h("div.counts");
    this.element = h("figure", { onclick: () => source.show(grid.origins) },
      h("figcaption", h("b", grid.name), h("span.faint", this.shape.join(" × ")), h("span.chip", grid.role)),
      this.canvas, this.counts);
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
    this.drawCounts();
  }

  drawCounts() {
    const { role, footprint, itemsize, cells, computed } = this.grid;
    const ratio = computed / cells.length;
    put(this.counts,
      this.grid.loads > 0 && h("span", h("b", count(sum(this.loads))), " loads"),
      role !== "input" && h("span", h("b", count(sum(this.computed))), ` of ${count(computed)} computed`),
      role === "intermediate" && [
        h(ratio > 1 ? "span.warning" : "span", h("b", `${digits(ratio)}×`), " each"),
        h("span", "footprint ", h("b", count(footprint)), ` (${bytes(footprint * itemsize)})`)]);
  }

  hover({ offsetX, offsetY }) {
    const inside = (start, at) => start * this.pitch <= at && at < (start + 1) * this.pitch;
    const cell = this.points.findIndex(([x, y]) => inside(x, offsetX) && inside(y, offsetY));
    this.canvas.title = cell < 0 ? "" : `${this.grid.name}[${this.grid.cells[cell].join(", ")}]: `
      + `loaded ${plural(this.loads[cell], "time")}, computed ${plural(this.computed[cell], "time")}`;
  }
}
