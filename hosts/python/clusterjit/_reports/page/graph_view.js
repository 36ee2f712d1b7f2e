// Draws the graph, and handles panning, zooming, opening groups, selecting and searching.

const PADDING = 14;
const HEADER = 26;
const LINE_HEIGHT = 14;
const SHAPE_HEIGHT = 15;
const MAX_LABEL = 100;
const READABLE_SCALE = 0.8;

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, font) {
  ruler.font = `${font} system-ui, "Helvetica Neue", Arial, sans-serif`;
  return ruler.measureText(text).width;
}

function shorten(text, limit = MAX_LABEL) {
  const letters = [...text];
  if (letters.length <= limit) return text;
  return `${letters.slice(0, limit / 2).join("")}…${letters.slice(-limit / 2).join("")}`;
}

function* ancestors(box) {
  for (let group = box.parent; group; group = group.parent) yield group;
}

function captionOf(box) {
  if (box.children) return [box.name, box.summary, box.mainOps];
  if (box.kind !== "node") return [box.name, box.type];
  return box.cluster ? [box.op, box.name] : [box.op, box.name, `left out: ${box.reason}`];
}

function linkPath({from, to}) {
  const [x0, x1] = [from.cell.x + from.offset, to.cell.x + to.offset];
  const [y0, y1] = [from.cell.bottom, to.cell.y];
  const start = `M${x0} ${from.cell.y + (from.cell.drawnHeight ?? 0)}V${y0}`;
  if (y1 < y0) {
    const side = Math.min(from.cell.x - from.cell.left, to.cell.x - to.cell.left) - 8;
    return `${start}v6H${side}V${y1 - 12}H${x1}V${y1}`;
  }
  const end = Math.max(y1 - 6, y0);
  return `${start}C${x0} ${(y0 + end) / 2} ${x1} ${(y0 + end) / 2} ${x1} ${end}V${y1}`;
}

class GraphView {
  constructor({root, edges}, onSelect) {
    this.root = root;
    this.onSelect = onSelect;
    this.boxes = new Map();
    this.index(root, null);
    this.edges = edges.map(([source, target, shape]) =>
      ({source: this.boxes.get(source), target: this.boxes.get(target), shape}));
    this.selected = null;
    this.matches = [];
    this.canvas = byId("canvas");
    this.listen();
    this.reset();
  }

  index(box, parent) {
    Object.assign(box, {parent, openAtFirst: box.open});
    this.boxes.set(box.id, box);
    for (const child of box.children ?? []) this.index(child, box);
  }

  // The box itself, or the outermost shut group around it.
  shownAs(box) {
    return [...ancestors(box)].findLast((group) => !group.open) ?? box;
  }

  // For each open group, its wires by their source: {from, to}, where the group itself stands
  // for its frame.
  routeWires() {
    const routes = new Map();
    this.shapes = new Map();
    const add = (group, source, from, to, target) => {
      const wires = getOrAdd(routes, group, () => new Map());
      const wire = getOrAdd(wires, source, () => ({from, to: new Map()}));
      getOrAdd(wire.to, to, () => new Set()).add(target);
    };
    for (const edge of this.edges) {
      const [source, target] = [this.shownAs(edge.source), this.shownAs(edge.target)];
      if (source === target) continue;
      if (edge.shape) getOrAdd(this.shapes, source, () => new Set()).add(edge.shape);
      const around = new Set(ancestors(target));
      let [from, to] = [source, target];
      for (; !around.has(from.parent); from = from.parent) {
        add(from.parent, source, from, from.parent, target);
      }
      for (; to.parent !== from.parent; to = to.parent) {
        add(to.parent, source, to.parent, to, target);
      }
      add(from.parent, source, from, to, target);
    }
    return routes;
  }

  frame(box, width, height, fill) {
    const rx = box.kind === "input" || box.kind === "output" ? height / 2 : 6;
    return svg("rect", {class: "frame", width, height, rx, fill, stroke: box.line});
  }

  toggle(box, x) {
    const click = (event) => {
      event.stopPropagation();
      this.setOpen(box, !box.open);
    };
    return svg("g", {class: "toggle", transform: `translate(${x} 6)`, stroke: box.line, click},
      svg("title", {}, box.open ? "Collapse" : "Expand"),
      svg("rect", {width: 14, height: 14, rx: 3}),
      svg("path", {d: box.open ? "M3 7h8" : "M3 7h8M7 3v8"}));
  }

  wrap(box, ...children) {
    const leftOut = box.kind === "node" && !box.cluster ? " left-out" : "";
    const click = (event) => {
      event.stopPropagation();
      this.select(box);
    };
    const dblclick = (event) => {
      event.stopPropagation();
      if (box.children && !event.target.closest(".toggle")) this.setOpen(box, !box.open);
    };
    box.element = svg("g", {class: `box ${box.kind}${leftOut}`, click, dblclick}, children);
    return box.element;
  }

  // A node, an input, an output or a shut group, with the shape of its result below it.
  drawLeaf(box) {
    const lines = captionOf(box).map((line) => shorten(line));
    const widths = lines.map((line, i) => textWidth(line, i ? "10.5px" : "bold 13px"));
    if (box.children) widths.push(widths[0] + 36, widths[1] + 24);  // Room for the toggle.
    const width = largest(widths) + (box.kind === "node" || box.children ? 20 : 32);
    const height = lines.length * LINE_HEIGHT + 10;
    const shapes = box.kind === "input" ? [] : [...(this.shapes.get(box) ?? [])];
    const shape = shapes.length ? shorten(shapes[0], 48) + (shapes[1] ? " …" : "") : "";
    const element = this.wrap(box,
      this.frame(box, width, height, box.cluster ? "white" : box.fill),
      lines.map((line, i) => svg("text", {
        "class": i ? "line" : "title", "x": width / 2, "y": 16 + i * LINE_HEIGHT,
        "text-anchor": "middle",
      }, line)),
      shape ? svg("text", {class: "shape", x: width / 2 + 5, y: height + 12}, shape) : null,
      box.children ? this.toggle(box, 6) : null);
    return makeCell({
      box, element, left: width / 2, right: Math.max(width / 2, textWidth(shape, "10px") + 5),
      drawnHeight: height, height: height + (shape ? SHAPE_HEIGHT : 0),
    });
  }

  drawGroup(group, routes) {
    const cells = new Map(group.children.map((child) =>
      [child, child.open ? this.drawGroup(child, routes) : this.drawLeaf(child)]));
    const [entries, exits] = [new Map(), new Map()];
    const end = (box, source, ports, side) => {
      if (box === group) return {cell: getOrAdd(ports, source, makeCell), offset: 0};
      return {cell: cells.get(box), offset: cells.get(box)[side]?.get(source) ?? 0};
    };
    const wires = [...(routes.get(group) ?? [])].map(([source, {from, to}]) => ({
      source,
      from: end(from, source, entries, "exits"),
      to: [...to].map(([box, targets]) => ({...end(box, source, exits, "entries"), targets})),
    }));
    const layout = layOut({
      cells: [...cells.values()], entries: [...entries.values()], exits: [...exits.values()], wires,
    });

    const paths = layout.links.map((link) => this.drawLink(link));
    for (const cell of cells.values()) {
      cell.element.setAttribute("transform", `translate(${cell.x - cell.left} ${cell.y})`);
    }
    const content = svg("g", {}, paths, [...cells.values()].map((cell) => cell.element));
    if (group === this.root) return {element: content, width: layout.width, height: layout.height};

    // The title keeps to the left of the wires that come in.
    const title = shorten(group.name);
    const titleWidth = textWidth(title, "bold 13px") + 36;
    const firstEntry = smallest([...entries.values()].map((cell) => cell.x));
    const inset = Math.max(PADDING, titleWidth - firstEntry);
    const width = Math.max(inset + layout.width + PADDING, titleWidth);
    const top = HEADER - 14;
    const height = top + layout.height;
    content.setAttribute("transform", `translate(${inset} ${top})`);
    const stubs = [...entries].map(([source, cell]) => {
      const wire = wires.find((candidate) => candidate.source === source);
      return this.trackPath(svg("path", {class: "edge", d: `M${inset + cell.x} 0v${top}`}), wire, 0);
    });
    const offsets = (ports) =>
      new Map([...ports].map(([source, cell]) => [source, inset + cell.x - width / 2]));
    const element = this.wrap(group,
      this.frame(group, width, height, group.background),
      svg("text", {class: "title", x: 26, y: 18, style: `fill: ${group.line}`}, title),
      stubs, content, this.toggle(group, 6));
    return makeCell({
      box: group, element, left: width / 2, right: width / 2, height, drawnHeight: height,
      entries: offsets(entries), exits: offsets(exits),
    });
  }

  drawLink(link) {
    const path = svg("path", {class: "edge", d: linkPath(link)});
    if (link.to.cell.box && !link.to.cell.box.open) path.setAttribute("marker-end", "url(#arrow)");
    const wire = link.last ? {source: link.wire.source, to: [link.to]} : link.wire;
    return this.trackPath(path, wire, link.last ? -1 : link.to.cell.rank);
  }

  // The path leads to those of the wire's ends that are below `rank`.
  trackPath(path, {source, to}, rank) {
    const touches = (box) =>
      box === source || to.some((end) => end.cell.rank > rank && end.targets.has(box));
    this.paths.push({path, touches});
    return path;
  }

  draw() {
    this.paths = [];
    for (const box of this.boxes.values()) box.element = null;
    this.drawing = this.drawGroup(this.root, this.routeWires());
    setChildren(byId("scene"), this.drawing.element);
    this.highlight();
  }

  highlight() {
    const selected = this.selected && this.shownAs(this.selected);
    const matches = new Set(this.matches.map((box) => this.shownAs(box)));
    for (const box of this.boxes.values()) {
      box.element?.classList.toggle("selected", box === selected);
      box.element?.classList.toggle("match", matches.has(box));
    }
    for (const {path, touches} of this.paths) path.classList.toggle("selected", touches(selected));
  }

  select(box) {
    this.selected = box;
    this.highlight();
    this.onSelect(box, this);
  }

  // Opens the groups around a box, selects it and brings it to the middle.
  reveal(box) {
    if (!box.element) {
      for (const group of ancestors(box)) group.open = true;
      this.draw();
    }
    this.select(box);
    this.zoom(Math.max(this.scale, 1) / this.scale);
    const [frame, view] = [this.boundsOf(box), this.canvas.getBoundingClientRect()];
    this.pan(view.x + (view.width - frame.width) / 2 - frame.x,
      view.y + Math.max((view.height - frame.height) / 2, PADDING) - frame.y);
  }

  boundsOf(box) {
    return box.element.querySelector(".frame").getBoundingClientRect();
  }

  // The middle of the group's top edge stays where it is on the screen.
  setOpen(group, open) {
    const before = this.boundsOf(group);
    group.open = open;
    this.draw();
    const after = this.boundsOf(group);
    this.pan(before.x + (before.width - after.width) / 2 - after.x, before.y - after.y);
  }

  setAllOpen(isOpen) {
    for (const box of this.boxes.values()) box.open = Boolean(box.children) && isOpen(box);
    this.draw();
    this.fit(READABLE_SCALE);
  }

  reset() {
    this.setAllOpen((group) => group.openAtFirst);
    this.select(null);
  }

  // A graph that would be smaller than `leastScale` is shown from its top.
  fit(leastScale = 0) {
    const view = this.canvas.getBoundingClientRect();
    const [width, height] = [this.drawing.width + 2 * PADDING, this.drawing.height];
    const scale = Math.min(view.width / width, Math.max(view.height / height, leastScale), 1.25);
    this.scale = Math.max(scale, leastScale / 2) || 1;
    this.x = (view.width - this.drawing.width * this.scale) / 2;
    this.y = Math.max((view.height - height * this.scale) / 2, 0);
    this.pan(0, 0);
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    byId("scene").setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  // About a point of the screen; by default the middle of the view.
  zoom(factor, clientX, clientY) {
    const view = this.canvas.getBoundingClientRect();
    const x = clientX === undefined ? view.width / 2 : clientX - view.x;
    const y = clientY === undefined ? view.height / 2 : clientY - view.y;
    const scale = Math.min(Math.max(this.scale * factor, Math.min(this.scale, 0.02)), 4);
    const growth = scale / this.scale - 1;
    this.scale = scale;
    this.pan((this.x - x) * growth, (this.y - y) * growth);
  }

  search(query) {
    const wanted = query.toLowerCase();
    const texts = (box) => [box.name, box.op ?? "", ...(box.outputs ?? []).map(({name}) => name)];
    const found = [...this.boxes.values()].filter((box) =>
      query && box.parent && texts(box).some((text) => text.toLowerCase().includes(wanted)));
    this.matches = found.sort((a, b) => (b.name === query) - (a.name === query));
    this.matchIndex = -1;
    byId("matches").textContent = query ? `${found.length} found` : "";
    this.highlight();
  }

  nextMatch(step) {
    const count = this.matches.length;
    if (!count) return;
    this.matchIndex = (Math.max(this.matchIndex, -step) + step + count) % count;
    byId("matches").textContent = `${this.matchIndex + 1} of ${count}`;
    this.reveal(this.matches[this.matchIndex]);
  }

  listen() {
    let drag = null;
    populate(this.canvas, {
      pointerdown: (event) => (drag = {x: event.clientX, y: event.clientY, moved: false}),
      pointermove: (event) => {
        if (!drag || !event.buttons) return;
        const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
        if (!drag.moved && Math.hypot(dx, dy) < 4) return;
        this.canvas.setPointerCapture(event.pointerId);  // The click then reaches no box.
        drag = {x: event.clientX, y: event.clientY, moved: true};
        this.pan(dx, dy);
      },
      click: () => drag?.moved || this.select(null),
      wheel: (event) => {
        event.preventDefault();
        const pixels = event.deltaY * (event.deltaMode ? 20 : 1);
        this.zoom(Math.exp(-pixels / (event.ctrlKey ? 100 : 500)), event.clientX, event.clientY);
      },
    }, []);
    populate(byId("search"), {
      input: (event) => this.search(event.target.value),
      keydown: (event) => event.key === "Enter" && this.nextMatch(event.shiftKey ? -1 : 1),
    }, []);
    byId("expand").onclick = () => this.setAllOpen(() => true);
    byId("reset").onclick = () => this.reset();
    byId("fit").onclick = () => this.fit();
    byId("zoom-in").onclick = () => this.zoom(1.3);
    byId("zoom-out").onclick = () => this.zoom(1 / 1.3);
  }
}
