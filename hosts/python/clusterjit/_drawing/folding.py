"""Divides a large graph into groups, and chooses which of them are shown open."""

import collections
import itertools

from clusterjit._drawing.graph import Graph, Group, Vertex

SMALL_MODEL = 80  # Nodes. It is drawn in full.
# The first view of a larger one aims at 20 boxes, but takes up to 60 rather than show very few.
_FEW_BOXES = 10
_ENOUGH_BOXES = 20
_MAX_BOXES = 60
_MIN_SCOPE = 4  # Nodes.
_MIN_LOOSE_RUN = 8  # Nodes in a row, between scopes that are much larger.
_MAX_SCOPE_DEPTH = 8
_MAX_CHILDREN = 60
_MIN_PART = 24
_MAX_PARTS = 12


def _scope_of(vertex: Vertex) -> list[str]:
    """Exporters name a node after the modules that it came from, as in /encoder/layer.0/Add."""
    return [part for part in vertex.name.split("/")[:-1] if part][:_MAX_SCOPE_DEPTH]


def _group_by_scope(graph: Graph, group: Group, depth: int = 0) -> None:
    members: dict[str, list[Group | Vertex]] = collections.defaultdict(list)
    for child in group.children:
        if isinstance(child, Vertex) and child.node and len(_scope_of(child)) > depth:
            members[_scope_of(child)[depth]].append(child)
    replacements: dict[Group | Vertex, Group | None] = {}
    for name, vertices in members.items():
        if len(vertices) < _MIN_SCOPE:
            continue
        scope = graph.new_group("scope", name, vertices[0].colours)
        scope.children = vertices
        replacements |= dict.fromkeys(vertices)
        first = vertices[0]
        _group_by_scope(graph, scope, depth + 1)
        if len(scope.children) == 1 and isinstance(scope.children[0], Group):
            scope = scope.children[0]
            scope.name = f"{name}/{scope.name}"
        replacements[first] = scope
    if not replacements:
        return
    kept = filter(None, [replacements.get(child, child) for child in group.children])
    group.children = []
    for is_loose, children in itertools.groupby(kept, lambda child: child.kind == "node"):
        run = list(children)
        if is_loose and len(run) >= _MIN_LOOSE_RUN and len(replacements) > 4 * len(run):
            part = graph.new_group("part", "other nodes", run[0].colours)
            part.children, run = run, [part]
        group.children += run


def _crossings(graph: Graph, items: list[Group | Vertex]) -> list[int]:
    """For each position, how many earlier items have a user there or later."""
    position = {vertex: i for i, item in enumerate(items) for vertex in item.vertices()}
    last_use = list(range(len(items)))
    for source, target, _ in graph.edges:
        if source in position and target in position:
            last_use[position[source]] = max(last_use[position[source]], position[target])
    steps = [0] * (len(items) + 1)
    for first, last in enumerate(last_use):
        steps[first + 1] += 1
        steps[last + 1] -= 1
    return list(itertools.accumulate(steps))


def _group_into_parts(graph: Graph, group: Group) -> None:
    """For where names do not help: cuts the children into runs, where few values cross."""
    terminals = [c for c in group.children if c.kind in ("input", "output")]
    items = [c for c in group.children if c.kind not in ("input", "output")]
    if len(items) <= _MAX_CHILDREN:
        return
    crossings = _crossings(graph, items)
    size = max(_MIN_PART, len(items) // _MAX_PARTS)
    cuts = [0]
    while len(items) - cuts[-1] > size * 7 // 4:
        ideal = cuts[-1] + size
        candidates = range(ideal - size // 2, ideal + size // 2)
        cuts.append(min((crossings[at], abs(at - ideal), at) for at in candidates)[2])
    group.children = [terminal for terminal in terminals if terminal.kind == "input"]
    for number, (start, end) in enumerate(itertools.pairwise([*cuts, len(items)]), 1):
        part = graph.new_group("part", f"part {number} of {len(cuts)}", group.colours)
        part.children = items[start:end]
        _group_into_parts(graph, part)
        group.children.append(part)
    group.children += [terminal for terminal in terminals if terminal.kind == "output"]


def _count(boxes: list[Group | Vertex]) -> int:
    return sum(box.kind not in ("input", "output") for box in boxes)


def fold(graph: Graph) -> set[Group]:
    """Adds scopes and parts to a large graph. Returns the groups to show open."""
    if graph.analysis.node_count <= SMALL_MODEL:
        return set(graph.root.groups())
    for group in list(graph.root.groups()):
        # The nodes that lie between clusters are what a reader looks for, so they stay in sight.
        if not any(child.kind == "cluster" for child in group.children):
            _group_by_scope(graph, group)
        if len(group.children) == 1 and isinstance(only := group.children[0], Group):
            group.children = only.children if only.kind == "scope" else [only]
    for group in list(graph.root.groups()):
        _group_into_parts(graph, group)

    # A whole level opens or stays shut, so that like layers look alike. Groups of a few nodes
    # stay shut, or they would use up the boxes that the large ones need.
    opened = {graph.root}
    boxes = list(graph.root.children)
    while groups := {box: len(box.nodes()) for box in boxes if isinstance(box, Group)}:
        largest = max(groups.values())
        level = {group for group, size in groups.items() if size * 3 >= largest}
        inside = [
            child
            for box in boxes
            for child in (box.children if isinstance(box, Group) and box in level else [box])
        ]
        if _count(inside) > (_MAX_BOXES if _count(boxes) < _FEW_BOXES else _ENOUGH_BOXES):
            break
        opened |= level
        boxes = inside
    return opened
