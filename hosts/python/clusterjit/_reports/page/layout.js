// Lays out one group's boxes in layers, top to bottom, in Sugiyama's way. An open group is laid
// out first, and is then one large box with ports, where wires pass through its frame.
//
// A cell is a box, a port, or a point where a wire passes a layer. It reaches `left` and `right`
// of its `x`. All of a wire's branches share one trunk, so that a mask that feeds every layer of a
// model is one line.

const LAYER_GAP = 26;
const BOX_GAP = 20;
const WIRE_GAP = 10;
const ORDER_SWEEPS = 6;
const PLACE_SWEEPS = 40;
const MAX_KINK = 4;

function makeCell(properties = {}) {
  return {left: 0, right: 0, height: 0, rank: 0, x: 0, y: 0, above: [], below: [], ...properties};
}

// Producers first. A cycle, which shut groups can form, is cut before its earliest cell.
function sortProducersFirst(cells, users) {
  const waiting = new Map(cells.map((cell) => [cell, 0]));
  for (const cell of cells) {
    for (const user of users.get(cell)) waiting.set(user, waiting.get(user) + 1);
  }
  const sorted = new Set(cells.filter((cell) => waiting.get(cell) === 0));
  const addEarliest = () => sorted.add(cells.find((cell) => !sorted.has(cell)));
  if (cells.length && !sorted.size) addEarliest();
  let visited = 0;
  for (const cell of sorted) {
    for (const user of users.get(cell)) {
      waiting.set(user, waiting.get(user) - 1);
      if (waiting.get(user) === 0) sorted.add(user);
    }
    if (++visited === sorted.size && visited < cells.length) addEarliest();
  }
  return [...sorted];
}

// Ranks count from 1, and leave 0 for the entries. Returns the rank for the exits.
function assignRanks(cells, wires) {
  const users = new Map(cells.map((cell) => [cell, []]));
  for (const {from, to} of wires) {
    for (const end of to) {
      if (users.has(end.cell)) users.get(from.cell)?.push(end.cell);
    }
  }
  const sorted = sortProducersFirst(cells, users);
  sorted.forEach((cell, position) => Object.assign(cell, {position, rank: 1, producers: 0}));
  const laterUsers = (cell) => users.get(cell).filter((user) => user.position > cell.position);
  for (const cell of sorted) {
    for (const user of laterUsers(cell)) {
      user.rank = Math.max(user.rank, cell.rank + 1);
      user.producers += 1;
    }
  }
  // Side branches move down to where they are used.
  for (const cell of sorted.reverse()) {
    const ranks = laterUsers(cell).map((user) => user.rank);
    if (ranks.length && ranks.length >= cell.producers) cell.rank = smallest(ranks) - 1;
  }
  return largest(cells.map((cell) => cell.rank)) + 1;
}

// Cuts the wires into links between neighbouring layers, and adds the cells that this needs.
function linkLayers(wires, layers) {
  const links = [];
  const link = (wire, from, to, last) => {
    links.push({wire, from, to, last});
    if (from.cell.rank >= to.cell.rank) return;
    // Long wires and chains of boxes stay straight, and the branches between them bend.
    const weight = Boolean(from.cell.box) === Boolean(to.cell.box) ? 10 : 1;
    from.cell.below.push({cell: to.cell, offset: to.offset - from.offset, weight});
    to.cell.above.push({cell: from.cell, offset: from.offset - to.offset, weight});
  };
  for (const wire of wires) {
    const trunk = [wire.from];
    for (const end of wire.to) {
      const span = end.cell.rank - wire.from.cell.rank;
      while (trunk.length < span) {
        const cell = makeCell({rank: wire.from.cell.rank + trunk.length});
        layers[cell.rank].push(cell);
        trunk.push({cell, offset: 0});
        link(wire, trunk.at(-2), trunk.at(-1), false);
      }
      link(wire, trunk[Math.max(span - 1, 0)], end, true);
    }
  }
  return links;
}

function countCrossings(layers) {
  let crossings = 0;
  for (const layer of layers) {
    const seen = [];
    for (const cell of layer) {
      const ends = cell.below.map((next) => next.cell.order + next.offset / 1e5);
      for (const end of ends) crossings += seen.filter((earlier) => earlier > end).length;
      for (const end of ends) seen.push(end);
    }
  }
  return crossings;
}

// Sorts each layer by the mean position of its neighbours, and keeps the best of a few sweeps.
function orderLayers(layers) {
  const number = (layer) => layer.forEach((cell, order) => (cell.order = order));
  layers.forEach(number);
  let best = {crossings: Infinity};
  for (let sweep = 0; sweep < ORDER_SWEEPS && best.crossings > 0; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const layer of sweep % 2 ? [...layers].reverse() : layers) {
      const movable = layer.filter((cell) => cell[side].length);
      for (const cell of movable) {
        const orders = cell[side].map((next) => next.cell.order + next.offset / 1e5);
        cell.key = sum(orders) / orders.length;
      }
      const places = movable.map((cell) => cell.order);
      movable.sort((a, b) => a.key - b.key).forEach((cell, i) => (layer[places[i]] = cell));
      number(layer);
    }
    const crossings = countCrossings(layers);
    if (crossings < best.crossings) best = {crossings, layers: layers.map((layer) => [...layer])};
  }
  return best.layers;
}

// Moves cells as near to their neighbours as their order allows, by pooling those that collide.
function placeLayer(layer, sides) {
  const pools = [];
  let packed = 0;
  layer.forEach((cell, i) => {
    const before = layer[i - 1];
    if (before) packed += before.right + (before.box || cell.box ? BOX_GAP : WIRE_GAP) + cell.left;
    cell.packed = packed;
    const pool = {cells: [cell], weight: 1e-3, moment: 1e-3 * (cell.x - packed)};
    for (const next of sides.flatMap((side) => cell[side])) {
      const wanted = next.cell.x + next.offset;
      // Near neighbours count for more, which lines a cell up with one and not between two.
      const weight = next.weight / (sides.length === 1 ? 1 : Math.abs(wanted - cell.x) + 0.5);
      pool.weight += weight;
      pool.moment += weight * (wanted - packed);
    }
    while (pools.length && pools.at(-1).moment / pools.at(-1).weight > pool.moment / pool.weight) {
      const last = pools.pop();
      pool.cells = last.cells.concat(pool.cells);
      pool.weight += last.weight;
      pool.moment += last.moment;
    }
    pools.push(pool);
  });
  for (const pool of pools) {
    for (const cell of pool.cells) cell.x = pool.moment / pool.weight + cell.packed;
  }
}

// Sets `x` and `y` of every cell, from 0. A wire is {from, to: [...]}, each end {cell, offset}.
function layOut({cells, entries, exits, wires}) {
  const lastRank = assignRanks(cells, wires);
  for (const cell of exits) cell.rank = lastRank;
  let layers = Array.from({length: lastRank + 1}, () => []);
  for (const cell of [...entries, ...cells, ...exits]) layers[cell.rank].push(cell);
  const links = linkLayers(wires, layers);
  layers = orderLayers(layers);
  for (let sweep = 0; sweep < PLACE_SWEEPS; sweep++) {
    const sides = sweep >= 4 ? ["above", "below"] : [sweep % 2 ? "below" : "above"];
    for (const layer of sweep % 2 ? [...layers].reverse() : layers) placeLayer(layer, sides);
  }

  // The sweeps leave kinks of a few pixels, which the gaps can take up.
  for (const cell of layers.flat()) {
    const near = cell.above.find((next) => Math.abs(next.cell.x + next.offset - cell.x) < MAX_KINK);
    if (near) cell.x = near.cell.x + near.offset;
  }

  const all = layers.flat();
  const origin = all.length ? smallest(all.map((cell) => cell.x - cell.left)) : 0;
  let y = 0;
  for (const layer of layers) {
    const height = largest(layer.map((cell) => cell.height));
    for (const cell of layer) Object.assign(cell, {x: cell.x - origin, y, bottom: y + height});
    const slant = largest(layer.flatMap((cell) =>
      cell.below.map((next) => Math.abs(next.cell.x + next.offset - origin - cell.x))));
    y += height + (layer === layers.at(-1) ? 0 : slant ? LAYER_GAP + Math.min(slant / 16, 30) : 18);
  }
  return {links, width: largest(all.map((cell) => cell.x + cell.right)), height: y};
}
