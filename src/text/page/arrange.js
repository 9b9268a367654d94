// Places a diagram's boxes on a grid, in about linear time.

/** Gives each box its `sources`, `readers`, `row` and `column`. */
function arrange({ boxes, arrows }) {
  for (const box of boxes) Object.assign(box, { sources: [], readers: [] });
  for (const { from, to } of arrows) {
    boxes[from].readers.push(boxes[to]);
    boxes[to].sources.push(boxes[from]);
  }
  assignRows(boxes);
  assignColumns(boxes);
}

const greatest = (items, measure, start = -Infinity) => items.reduce((most, item) => Math.max(most, measure(item)), start);
const least = (items, measure) => -greatest(items, item => -measure(item));

function assignRows(boxes) {
  const variable = new Set();
  for (const box of boxes) {
    box.row = greatest(box.sources, source => source.row + 1, 0);
    if (box.kind === "port" || box.sources.some(source => variable.has(source))) variable.add(box);
  }
  // Side branches and work on constants move down to their first reader, so their arrows are short.
  for (const box of boxes.toReversed()) {
    const isFree = box.sources.length <= 1 || !variable.has(box);
    if (isFree && box.readers.length) box.row = least(box.readers, reader => reader.row) - 1;
  }
}

/** A box keeps its column free down to its last reader, so no arrow passes through a box. */
function assignColumns(boxes) {
  const freeFrom = new Map();
  let row, tried;
  for (const box of boxes.toSorted((a, b) => a.row - b.row)) {
    if (box.row !== row) [row, tried] = [box.row, new Map()];
    const inner = (a, b) => (Math.abs(b) < Math.abs(a) ? b : a);
    const wanted = box.sources.length ? box.sources.map(source => source.column).reduce(inner) : 0;
    const outwards = wanted < 0 ? -1 : 1;
    let attempt = tried.get(wanted) ?? 0;
    const candidate = () => wanted + outwards * Math.ceil(attempt / 2) * (attempt % 2 ? -1 : 1);
    while (freeFrom.get(candidate()) > row) attempt++;
    tried.set(wanted, attempt);
    box.column = candidate();
    freeFrom.set(box.column, greatest(box.readers, reader => reader.row, row + 1));
  }
}

