// The panel beside the graph, which describes the selected box.

const MAX_LISTED = 30;

// Lets long names and shapes break where it reads well.
const breakable = (text) => text.split(/(?<=[/,*])/).map((piece) => [piece, html("wbr")]);

function section(title, ...items) {
  const shown = items.flat().filter(Boolean);
  const paragraphs = shown.map((item) =>
    typeof item === "string" ? html("p", {}, breakable(item)) : item);
  return shown.length ? [html("h3", {}, title), paragraphs] : null;
}

function linksTo(boxes, view, describe = () => "") {
  const links = boxes.slice(0, MAX_LISTED).map((box) => html("div", {},
    html("button", {class: "link", click: () => view.reveal(box)}, breakable(box.name)),
    html("p", {class: "note"}, describe(box))));
  return boxes.length > MAX_LISTED ? [...links, `and ${boxes.length - MAX_LISTED} more`] : links;
}

function describeValues(values) {
  return values.map(({name, type, weight, preview}) => html("div", {},
    html("p", {}, breakable(name)),
    html("p", {class: "note"}, breakable(weight ? `constant ${type} ${preview}` : type))));
}

function opList(group) {
  const rows = group.ops.map(([op, count]) =>
    ({label: op, amount: formatNumber(count), parts: [[count, "blue"]]}));
  return rows.length ? bars(rows) : null;
}

function describeNeighbours(box, view) {
  const others = (near, far) =>
    [...new Set(view.edges.filter((edge) => edge[near] === box).map((edge) => edge[far]))];
  return [
    section("Comes from", linksTo(others("target", "source"), view)),
    section("Goes to", linksTo(others("source", "target"), view)),
  ];
}

function describeNode(node, view) {
  const bad = (text) => text && html("p", {class: "bad"}, text);
  return [
    html("p", {class: "note"}, node.domain ? `${node.domain}.${node.op}` : node.op),
    section("Cluster", node.cluster),
    section("Left out", bad(node.reason)),
    section("To cluster it", node.remedy),
    section("Error", bad(node.error)),
    section("Remarks", node.remarks),
    section("Doc string", node.doc),
    section("Inputs", describeValues(node.inputs)),
    section("Outputs", describeValues(node.outputs)),
    section("Extents", node.extents),
    section("Attributes", node.attributes.map(([name, text]) => `${name} = ${text}`)),
    section("FLOPs", node.flops),
    section("Kernels", node.kernels),
    section("Added by", node.addedBy),
    describeNeighbours(node, view),
  ];
}

function describeModel(view) {
  const boxes = [...view.boxes.values()];
  const clusters = boxes.filter((box) => box.kind === "cluster");
  const leftOut = boxes.filter((box) => box.kind === "node" && !box.cluster);
  return [
    html("h2", {}, "The graph after simplification"),
    html("p", {class: "note"}, "Click a box for its details, and + to open a group. " +
      "Drag to pan, and scroll to zoom. Enter goes to the next match of a search."),
    section("Clusters", linksTo(clusters, view, (box) => box.summary)),
    section("Left out", linksTo(leftOut, view, (box) => box.reason)),
    section("Ops", opList(view.root)),
  ];
}

function describeBox(box, view) {
  if (box.kind === "node") return describeNode(box, view);
  const kind = html("p", {class: "note"}, box.kind);
  if (box.children) return [kind, section("Holds", box.summary), section("Ops", opList(box))];
  return [
    kind, section("Type", box.type), section("Extents", box.extents), section("Doc string", box.doc),
    describeNeighbours(box, view),
  ];
}

function showDetails(box, view) {
  const content = box ? [html("h2", {}, breakable(box.name)), describeBox(box, view)] : describeModel(view);
  setChildren(byId("details"), content);
  byId("details").scrollTop = 0;
}
