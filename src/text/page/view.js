// One graph on a canvas. Only what is in view is drawn, so large graphs stay quick.

const BOX = { width: 184, height: 40 };
const CELL = { width: 200, height: 66 };
const STRIP_WIDTH = 16;
const READABLE_SCALE = 0.8;
const SMALLEST_TEXT_SCALE = 0.35;
const LARGEST_SCALE = 2.5;
const ZOOM_STEP = 1.4;
const CLICK_SLACK = 4;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const caption = box => [box.title, ...box.fused].join(" + ");

class View {
  marked = new Set();
  matches = new Set();
  scale = READABLE_SCALE;

  constructor(canvas, diagram, onPick) {
    arrange(diagram);
    Object.assign(this, diagram, { canvas, onPick });
    for (const box of this.boxes) Object.assign(box, { view: this, x: box.column * CELL.width, y: box.row * CELL.height });
    const extent = (axis, cell) => {
      const [low, high] = [Math.min(0, least(this.boxes, box => box[axis])), greatest(this.boxes, box => box[axis], 0)];
      return { low, high, size: high - low + cell };
    };
    this.extent = { x: extent("x", CELL.width), y: extent("y", CELL.height) };
    this.centre = { x: 0, y: (this.height / 2 / this.scale) - CELL.height / 2 };
    this.listen();
  }

  get width() { return this.canvas.clientWidth - STRIP_WIDTH; }
  get height() { return this.canvas.clientHeight; }
  get fittingScale() { return Math.min(1, this.width / this.extent.x.size, this.height / this.extent.y.size); }

  moveTo(x, y) {
    const { extent } = this;
    this.centre = { x: clamp(x, extent.x.low, extent.x.high), y: clamp(y, extent.y.low, extent.y.high) };
    this.redraw();
  }

  pan(right, down) {
    this.moveTo(this.centre.x + right / this.scale, this.centre.y + down / this.scale);
  }

  /** Keeps `anchor` where it is on the screen. */
  zoom(factor, anchor = this.centre) {
    const old = this.scale;
    this.scale = clamp(old * factor, Math.min(this.fittingScale, SMALLEST_TEXT_SCALE), LARGEST_SCALE);
    const moved = axis => anchor[axis] + (this.centre[axis] - anchor[axis]) * old / this.scale;
    this.moveTo(moved("x"), moved("y"));
  }

  fit() {
    const { x, y } = this.extent;
    this.scale = this.fittingScale;
    this.moveTo((x.low + x.high) / 2, (y.low + y.high) / 2);
  }

  reveal(box) {
    this.scale = Math.max(this.scale, READABLE_SCALE);
    this.moveTo(box.x, box.y);
  }

  /** The point of the graph under the pointer. */
  locate(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return {
      x: this.centre.x + (event.clientX - left - this.width / 2) / this.scale,
      y: this.centre.y + (event.clientY - top - this.height / 2) / this.scale,
    };
  }

  listen() {
    const { canvas } = this;
    new ResizeObserver(() => this.redraw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    canvas.addEventListener("pointerdown", event => event.button === 0 && this.drag(event));
    canvas.addEventListener("wheel", event => {
      event.preventDefault();
      if (event.ctrlKey || event.metaKey) this.zoom(ZOOM_STEP ** clamp(-event.deltaY / 40, -1, 1), this.locate(event));
      else this.pan(event.deltaX, event.deltaY);
    }, { passive: false });
    canvas.addEventListener("keydown", event => {
      const step = CELL.height;
      const move = {
        ArrowLeft: [-step, 0], ArrowRight: [step, 0], ArrowUp: [0, -step], ArrowDown: [0, step],
        PageUp: [0, -this.height], PageDown: [0, this.height],
      }[event.key];
      if (move) this.pan(...move);
    });
  }

  /** Follows the pointer from `start`: along the strip, across the graph, or nowhere, which is a click. */
  drag(start) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const isOnStrip = start.clientX - left > this.width;
    let last = start;
    const follow = event => {
      if (isOnStrip) this.moveTo(0, (event.clientY - top) / this.height * this.extent.y.size);
      else this.pan(last.clientX - event.clientX, last.clientY - event.clientY);
      last = event;
    };
    const finished = new AbortController();
    const on = (type, listener) => addEventListener(type, listener, { signal: finished.signal });
    on("pointermove", follow);
    on("pointercancel", () => finished.abort());
    on("pointerup", event => {
      finished.abort();
      if (isOnStrip || Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > CLICK_SLACK) return;
      const { x, y } = this.locate(event);
      const box = this.boxes.find(box => Math.abs(box.x - x) < BOX.width / 2 && Math.abs(box.y - y) < BOX.height / 2);
      if (box) this.onPick(box);
    });
    follow(start);
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      new Painter(this).paint();
    });
  }
}

/** Draws one frame of a view. */
class Painter {
  constructor(view) {
    const style = getComputedStyle(view.canvas);
    const names = ["ink", "faint", "accent", "paper", "port", "plain", "blocked", "reorder", "reason", "plain-line", "blocked-line"];
    this.colours = Object.fromEntries(names.map(name => [name, style.getPropertyValue(`--${name}`)]));
    this.view = view;
    this.pen = view.canvas.getContext("2d");
  }

  paint() {
    const { pen, view } = this;
    const { canvas, centre, scale, boxes } = view;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.save();
    pen.translate(view.width / 2, view.height / 2);
    pen.scale(scale, scale);
    pen.translate(-centre.x, -centre.y);
    const reach = { x: view.width / 2 / scale + CELL.width, y: view.height / 2 / scale + CELL.height };
    const overlaps = (a, b, axis) =>
      Math.min(a[axis], b[axis]) < centre[axis] + reach[axis] && Math.max(a[axis], b[axis]) > centre[axis] - reach[axis];
    const isInView = (a, b = a) => overlaps(a, b, "y") && overlaps(a, b, "x");
    for (const { from, to, blocked } of view.arrows) {
      if (isInView(boxes[from], boxes[to])) this.arrow(boxes[from], boxes[to], blocked);
    }
    for (const box of boxes) if (isInView(box)) this.box(box);
    pen.restore();
    this.strip();
  }

  arrow(from, to, isBlocked) {
    const { pen } = this;
    const [bend, end] = [to.y - CELL.height + BOX.height / 2, to.y - BOX.height / 2];
    pen.strokeStyle = this.colours[isBlocked ? "blocked-line" : "plain-line"];
    pen.lineWidth = isBlocked ? 2.5 : 1.25;
    pen.beginPath();
    pen.moveTo(from.x, from.y);
    pen.lineTo(from.x, bend);
    pen.bezierCurveTo(from.x, end, to.x, bend, to.x, end);
    pen.stroke();
  }

  box(box) {
    const { pen, view, colours } = this;
    const [left, top] = [box.x - BOX.width / 2, box.y - BOX.height / 2];
    const isLit = view.marked.has(box) || view.matches.has(box);
    pen.fillStyle = colours[box.kind];
    pen.strokeStyle = isLit ? colours.accent : colours["plain-line"];
    pen.lineWidth = view.marked.has(box) ? 4 : isLit ? 2 : 0.75;
    pen.beginPath();
    pen.roundRect(left, top, BOX.width, BOX.height, box.kind === "port" ? BOX.height / 2 : 5);
    pen.fill();
    pen.stroke();
    if (box.reasons.length) {
      pen.fillStyle = colours.reason;
      pen.beginPath();
      pen.arc(left + BOX.width - 2, top + 2, 7, 0, 2 * Math.PI);
      pen.fill();
    }
    if (view.scale < SMALLEST_TEXT_SCALE) return;
    this.label(caption(box), box.x, box.y - 3, "600 13px", colours.ink);
    this.label(box.type, box.x, box.y + 13, "11px", colours.faint);
  }

  label(text, x, y, font, colour) {
    const LONGEST = 36;
    Object.assign(this.pen, { font: `${font} system-ui, sans-serif`, fillStyle: colour, textAlign: "center" });
    this.pen.fillText(text.length > LONGEST ? `${text.slice(0, LONGEST - 1)}…` : text, x, y, BOX.width - 12);
  }

  /** The whole graph from top to bottom, with a frame round the part in view. Rarer colours are drawn last. */
  strip() {
    const { pen, view, colours } = this;
    const perUnit = view.height / view.extent.y.size;
    const mark = (colour, test, width = STRIP_WIDTH) => {
      pen.fillStyle = colours[colour];
      for (const box of view.boxes) {
        if (test(box)) pen.fillRect(view.width, box.y * perUnit, width, Math.max(CELL.height * perUnit, 1.5));
      }
    };
    pen.fillStyle = colours.plain;
    pen.fillRect(view.width, 0, STRIP_WIDTH, view.height);
    mark("blocked", box => box.kind === "blocked");
    mark("reorder", box => box.kind === "reorder");
    mark("reason", box => box.reasons.length, STRIP_WIDTH / 4);
    mark("accent", box => view.matches.has(box), STRIP_WIDTH / 2);
    const shown = Math.max(view.height / view.scale * perUnit, 4);
    Object.assign(pen, { strokeStyle: colours.ink, lineWidth: 1.5 });
    pen.strokeRect(view.width + 1, (view.centre.y + CELL.height / 2) * perUnit - shown / 2, STRIP_WIDTH - 2, shown);
  }
}

