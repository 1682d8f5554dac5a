"""What each exact route would cost, and the choice among them.

A choice that could change which rows are written never looks at the cluster. The cores decide only how the
work is shared out. Costs are core-time on one modern server core, and need only be right within a factor of two.
"""

import math

from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.scoring.costs import ROW_NANOSECONDS, pair_seconds
from hybridsim_spark.scoring.neighborhoods import ARC_BYTES, Graph
from hybridsim_spark.scoring.routes import DIRECT_QUERIES, SWEEP_SHARE, Route, as_content
from hybridsim_spark.scoring.rules import Group, Rules
from hybridsim_spark.scoring.selection import Selection

ARC_NANOSECONDS = 0.08  # to add a neighbour's score to a mean in a sweep
TILE_NANOSECONDS = 3.0  # to add the two halves of a pair on the direct route
ENTRY_NANOSECONDS = {False: 20.0, True: 2.0}  # to gather and average one sparse or dense weight


def route(graph: Graph, rules: Rules, selection: Selection, *, certain: bool = False) -> Route:
    """The cheapest route. A `certain` one leaves no vertex unsettled."""
    return min(routes(graph, selection, certain=certain), key=lambda route: seconds(route, rules, selection))


def routes(graph: Graph, selection: Selection, *, certain: bool = False) -> list[Route]:
    graph, blend = as_content(graph, selection.closeness)
    scorer = graph.scorer
    if selection.floor == -math.inf and not selection.k:
        return [Route("all", graph, blend)]
    can_narrow = bool(scorer.float32_error) and not certain
    found = []
    if not blend.forward or scorer.linear:
        # Float64 settles ties at once, and costs sparse rows little more.
        narrow = can_narrow and any(space.dense for space in scorer.spaces)
        whole = Route("product" if blend.forward else "content", graph, blend, narrow)
        found += [whole, *([Route(whole.name, graph, blend, narrow, square=True)] if blend.symmetric else [])]
    if blend.forward:
        found.append(Route("direct", graph, blend, can_narrow))
        if not (certain and blend.backward):
            found.append(Route("sweep", graph, blend, can_narrow, square=bool(blend.backward)))
    return found


def depth(route: Route, selection: Selection) -> int:
    """How many candidates a vertex keeps on each list."""
    if not selection.k:
        return 0
    return min(route.graph.size, 2 * selection.k + 10 if route.two_sided else selection.k + 6 * route.narrow)


def seconds(route: Route, rules: Rules, selection: Selection) -> float:
    """Roughly, the core time of a route."""
    kept = depth(route, selection)
    return scoring_seconds(route, rules, kept) + sum(group_seconds(route, group, kept) for group in rules.groups)


def scoring_seconds(route: Route, rules: Rules, depth: int) -> float:
    """To score a route's candidates exactly."""
    scored = rules.pairs if route.name == "all" else min(rules.pairs, rules.sources * depth * (1 + route.two_sided))
    return scored * pair_seconds(route.graph)


def exact_seconds(graph: Graph, rules: Rules, selection: Selection) -> float:
    return seconds(route(graph, rules, selection), rules, selection)


def side_sizes(route: Route, group: Group) -> tuple[float, float]:
    return (group.either, group.either) if route.square else (group.sources, group.targets)


def row_entries(graph: Graph) -> dict[bool, float]:
    """The weights in a row of X and of M together: sparse ones, which fill in, and dense ones."""
    found = {False: 0.0, True: 0.0}
    for space in graph.scorer.spaces:
        fill = min(space.width, space.entries * max(1, graph.edges.mean_degree))
        found[space.dense] += space.entries + (fill if space.dense or graph.fill is None else 0)
    found[False] += graph.fill or 0
    return found


def pieces_in_memory(route: Route, group: Group, depth: int) -> tuple[int, int]:
    """Into how many pieces memory cuts a group's queries and its targets."""
    graph, heap = route.graph, 40 + depth * (8 if route.narrow else 12)
    row = graph.content.row_bytes
    if route.name == "product":
        entries = row_entries(graph)
        near = far = heap + 3 * (12 * entries[False] + (4 if route.narrow else 8) * entries[True])
    elif route.name == "content":
        near = far = heap + 2 * row
    else:  # these gather the targets' content in batches
        near, far = heap + row, heap
    budget = graph.task_bytes * (0.35 if route.name in ("sweep", "direct") else 0.5)
    sides = zip(side_sizes(route, group), (near, far), strict=True)
    rows, columns = (max(1, math.ceil(count / max(8, budget / each))) for count, each in sides)
    return rows, columns


def group_seconds(route: Route, group: Group, depth: int) -> float:
    graph, scorer, degree = route.graph, route.graph.scorer, max(1, route.graph.edges.mean_degree)
    (queries, targets), (rows, columns) = side_sizes(route, group), pieces_in_memory(route, group, depth)
    pairs, cost = (
        queries * targets * group.share,
        scorer.nanoseconds * (1 if route.narrow or not scorer.float32_error else 1.5),
    )
    if scorer.by_rows:
        cost *= graph.size / targets
    gathered = queries * columns + targets * rows
    if route.name == "product":
        entries = row_entries(graph)
        cost = 0.8 + entries[False] / 100 + entries[True] / (600 if route.filters else 90 if route.narrow else 45)
        each = sum(count * ENTRY_NANOSECONDS[dense] for dense, count in entries.items())
    elif route.name == "sweep":
        row = graph.content.row_bytes + WIDTH * (2 if route.narrow else 8)
        fits = graph.size * row + ARC_BYTES * degree * targets / columns <= SWEEP_SHARE * graph.task_bytes
        repeats = min(1 + degree, graph.size * columns / (targets * group.share)) if fits else 1 + degree
        cost, each = repeats * cost + (1 + degree) * ARC_NANOSECONDS * (1 if route.narrow else 4), repeats * row / 4
    elif route.name == "direct":
        cost = (2 + degree) * cost + (2 if route.narrow else 8) * degree * ARC_NANOSECONDS + TILE_NANOSECONDS
        each = (1 + degree) * graph.content.row_bytes * (1 + queries / DIRECT_QUERIES) / 4
    elif route.filters:
        cost, each = cost / 6, graph.content.row_bytes
    else:
        cost, each = cost if route.name == "content" else ROW_NANOSECONDS / 10, graph.content.row_bytes
    share = 0.5 if route.mirrored else 1.0
    return share * (pairs * cost + gathered * each) * 1e-9
