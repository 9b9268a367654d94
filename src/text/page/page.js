// The summary, the reasons, search and selection. Names only ever become text nodes.

const find = selector => document.querySelector(selector);
const { report, ...diagrams } = JSON.parse(find("#data").textContent);

function element(tag, children, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of [children].flat()) made.append(child);
  return made;
}

const link = (text, onclick) => element("button", text, { className: "link", onclick });
const linkTo = box => link(`${caption(box)} ${box.origin === null ? "" : box.name}`, () => select(box));
const sum = counts => Object.values(counts).reduce((total, count) => total + count, 0);

function table(title, headings, rows) {
  if (!rows.length) return [];
  const isNumeric = rows[0].map(content => typeof content === "number");
  const cell = tag => (content, column) =>
    isNumeric[column] ? element(tag, content.toLocaleString("en"), { className: "number" }) : element(tag, content);
  const lines = [headings.map(cell("th")), ...rows.map(row => row.map(cell("td")))];
  return [element("h2", title), element("table", lines.map(cells => element("tr", cells)))];
}

function showSummary() {
  const { operators_before: before, operators_after: after } = report;
  const figures = [
    [report.target, "target"],
    [`${sum(before)} → ${sum(after)}`, "nodes"],
    [report.blocked_convolutions, "blocked convolutions"],
    [report.plain_convolutions, "plain convolutions"],
    [diagrams.after.boxes.filter(box => box.fused.length).length, "fused"],
    [report.reorders, "reorders"],
  ];
  find("#figures").append(...figures.map(([figure, label]) => element("li", [`${label}: `, element("b", figure)])));

  const notes = [...report.notes];
  const rounding = report.weight_rounding?.toPrecision(2);
  if (rounding) notes.push(`Float16 weights are off by at most ${rounding} of the largest in their tensor.`);
  const count = (counts, operator) => (Object.hasOwn(counts, operator) ? counts[operator] : 0);
  const operators = Object.keys({ ...before, ...after }).sort().map(name => [name, count(before, name), count(after, name)]);
  find("#summary").append(
    ...(notes.length ? [element("h2", "Notes"), ...notes.map(note => element("p", note))] : []),
    ...table("Operators", ["Operator", "Before", "After"], operators),
    ...table("Rewrites", ["Pass", "Count"], Object.entries(report.rewrites)),
  );
}

const reasonsByNode = Map.groupBy(report.reasons, reason => reason.node);

/** Of the nodes that descend from one original, a reorder's reason goes to the reorders. */
function attachReasons() {
  for (const box of diagrams.before.boxes) box.reasons = reasonsByNode.get(box.origin ?? box.name) ?? [];
  for (const box of diagrams.after.boxes) {
    const applies = reason => (reason.kind === "reorder" ? box.kind === "reorder" : box.kind === "plain" && box.title.includes("Conv"));
    // A reorder's reason names the plain node beside it.
    const near = box.kind === "reorder" ? [box, ...box.sources, ...box.readers] : [box];
    box.reasons = [...new Set(near.map(({ origin }) => origin))].flatMap(origin => reasonsByNode.get(origin) ?? []).filter(applies);
  }
}

function showReasons() {
  const boxes = [...diagrams.after.boxes, ...diagrams.before.boxes];
  const subject = reason => boxes.find(box => box.reasons.includes(reason));
  const row = reason => [
    link(reason.node, () => select(subject(reason))),
    reason.kind.replaceAll("_", " "),
    Math.round(reason.microseconds * 10) / 10,
    reason.cause,
    reason.remedy ?? "",
  ];
  const rows = report.reasons.map(row);
  const content = table(`Reasons (${rows.length})`, ["Node", "What", "Est. µs", "Why", "Remedy"], rows);
  find("#reasons").append(...(rows.length ? content : ["There is no plain convolution or reorder to explain."]));
}

function createView(side) {
  const view = new View(find(`#${side} canvas`), diagrams[side], box => select(box, { reveal: false }));
  const button = (text, title, onclick) => element("button", text, { title, onclick });
  find(`#${side} h2`).append(
    element("small", `${sum(report[`operators_${side}`])} nodes`),
    button("−", "Zoom out", () => view.zoom(1 / ZOOM_STEP)),
    button("+", "Zoom in", () => view.zoom(ZOOM_STEP)),
    button("Fit", "Show the whole graph", () => view.fit()),
  );
  view.byOrigin = Map.groupBy(view.boxes, lineage);
  return view;
}

/** Equal for a node and what it became, and for the same input or output in both graphs. */
const lineage = box => (box.origin === null ? box.title : `node ${box.origin}`);

function select(box, { reveal = true } = {}) {
  if (!box) return;
  const other = box.view === views.before ? views.after : views.before;
  const relatives = box => other.byOrigin.get(lineage(box)) ?? [];
  box.view.marked = new Set([box]);
  other.marked = new Set(relatives(box));
  // For a node that is gone, the other graph shows the nearest one above that is not.
  let landmark = box;
  while (landmark && !relatives(landmark).length) landmark = landmark.sources[0];
  if (landmark) other.reveal(relatives(landmark)[0]);
  if (reveal) box.view.reveal(box);
  box.view.redraw();
  other.redraw();
  showDetails(box, relatives(box));
}

function showDetails(box, relatives) {
  const list = (title, items) =>
    items.length ? [element("h3", title), element("ul", items.map(item => element("li", item)))] : [];
  const cause = ({ cause, remedy }) => element("p", remedy ? `${cause}; ${remedy}` : cause, { className: "cause" });
  const isBefore = box.view === views.before;
  find("#details").replaceChildren(
    element("h2", caption(box)),
    element("p", box.origin === null ? box.type : box.name),
    ...box.reasons.map(cause),
    ...list("In the subgraph", box.within ? [box.within] : []),
    ...list("Inputs", box.inputs),
    ...list("Outputs", box.outputs),
    ...list("Attributes", box.attributes),
    ...list(isBefore ? "Became" : "Came from", relatives.map(linkTo)),
    ...list("Became", isBefore && !relatives.length ? ["nothing of its own: it was fused, folded or removed"] : []),
    ...list("Reads", box.sources.map(linkTo)),
    ...list("Read by", box.readers.map(linkTo)),
  );
  find("aside").scrollTop = 0;
}

function enableSearch() {
  const input = find("#search");
  let matches = [];
  let current = 0;
  const show = () => {
    const position = matches.length ? `${current + 1} of ${matches.length}, Enter for the next` : "no match";
    find("#matches").textContent = input.value ? position : "";
    select(matches[current]);
  };
  input.addEventListener("input", () => {
    const query = input.value.trim().toLowerCase();
    const texts = box => [caption(box), box.name, box.origin ?? "", ...box.outputs];
    const isMatch = box => texts(box).some(text => text.toLowerCase().includes(query));
    matches = [views.after, views.before].flatMap(view => {
      view.matches = new Set(query ? view.boxes.filter(isMatch) : []);
      view.redraw();
      return [...view.matches];
    });
    current = 0;
    show();
  });
  input.addEventListener("keydown", event => {
    if (event.key !== "Enter" || !matches.length) return;
    current = (current + (event.shiftKey ? matches.length - 1 : 1)) % matches.length;
    show();
  });
}

const views = { before: createView("before"), after: createView("after") };
attachReasons();
showSummary();
showReasons();
enableSearch();
