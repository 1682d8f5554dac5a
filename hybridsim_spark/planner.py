"""Every cost constant, and every choice of route and size.

A choice that could change which rows are written never looks at the cluster. The cores decide only how the
work is shared out. Costs are core-time on one modern server core, and need only be right within a factor of two.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from hybridsim_spark.graph.neighborhoods import ARC_BYTES, Graph
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.scoring.routes import DIRECT_QUERIES, SWEEP_SHARE, Route, as_content
from hybridsim_spark.scoring.rules import Group, Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.settings import Settings

# Tasks
LEAST_TASK_SECONDS, MOST_TASK_SECONDS = 0.05, 60.0
MOST_BLOCK_ROWS = 65_536
BROADCAST_BYTES = 64 * 2**20
SORTED_BYTES = 256 * 2**20  # that one task sorts

# Memory
PARSING_COPIES = 32  # of its raw bytes, that parsing a row of text takes
EDGE_BLOCK_BYTES = 8000  # for each vertex, as the degrees are not known yet
CANDIDATE_BYTES = 160
SKEW = 4  # the most that a block's rows under a threshold are taken to pass the mean by
UNSAMPLED_PAIRS = 20_000_000  # with more, the rows under a threshold are forecast from a sample

FORECAST_SECONDS = 10

# Time, in nanoseconds
LOOKUP_NANOSECONDS = 6.0  # of a cached content score
CACHING_NANOSECONDS = 25.0  # to store a content score and read it again, beside computing it
SHIPPING_NANOSECONDS = 40.0  # for each task that Spark has to bring it to
ARC_NANOSECONDS = 0.08  # to add a neighbour's score to a mean in a sweep
TILE_NANOSECONDS = 3.0  # to add the two halves of a pair on the direct route
ENTRY_NANOSECONDS = {False: 40.0, True: 2.0}  # to gather and average one sparse or dense weight
PAIR_FACTOR = 10  # a content score of a listed pair costs about this many in a strip
ROW_NANOSECONDS = 1500.0  # to select and write a row

# A refresh
MOST_REFRESHED = 0.5  # the share of the vertices that may be affected
SPARE_COST = 0.08  # the share of a table's time that spare places on its lists may add
EXACT_IN_A_SEARCH = 0.5  # the share of a search's time that making the affected lists exactly may take

# The approximate method
AUDITED, MOST_AUDITED, AUDIT_SHARE = 400, 2000, 0.04  # sources at first: more while they add this little to the time
AUDIT_GROWTH = 3  # times, if the interval is too wide to decide
SKETCH = 64  # tokens
BUCKETS, PROBES, INNER_PROBES = 10, 6, 2  # that a vertex joins: heavy tokens; cells; cells within a large cell
MISSED_BY_CELLS = 0.6  # of the pairs that the target recall allows to be missed
LARGEST_BUCKET, USEFUL_HOLDERS = 2.5, 400  # members, for each root of the vertices; holders of a token
GIANT_BUCKET = 100_000  # members: a bucket of twice as many is shared among tasks
CHAMPIONS = 64  # of a token, that join every piece of its bucket
CANDIDATES = 2.4  # that are scored exactly, for each partner that is wanted
KEPT = {False: 1.1, True: 1.3}  # and that are kept from one bucket of tokens, or one cell, which holds most partners
CELL, LEAF, LARGEST_LEAF = 100, 2000, 8192  # vertices: least for a centre; in a cell within a cell; most to compare
LEAVES = 3  # of each candidate's neighbours, that the neighbor table tries too
# From each quantile of need on, the central targets that a source meets, as a multiple of the mean.
NEED_TIERS = {0.0: 0.15, 0.625: 1.2, 0.875: 4.85}
MOST_CENTRAL = 64_000  # on average; they then cost about as much as a first round
CENTRAL_PRICE = 0.02  # the recall that so much work would add in other passes
EXACT_GROUP, HUB_DEGREE = 20_000, 1024
MEMBER_BYTES, MEMBER_NANOSECONDS = 64, 4000.0
SEARCH_SECONDS = 6.0  # for the stages of a round, however small the graph


def ranges(size: int, rows: int) -> list[range]:
    return [range(start, min(start + rows, size)) for start in range(0, size, rows)]


def split(size: int, count: int) -> list[range]:
    """About `count` equal blocks, and more where a block's mere vertices would be too many."""
    return ranges(size, min(math.ceil(size / max(1, count)), 16 * MOST_BLOCK_ROWS))


def between(cuts: Iterable[int], size: int) -> list[range]:
    bounds = sorted({0, size, *map(int, cuts), *range(0, size, 16 * MOST_BLOCK_ROWS)})
    return [range(start, stop) for start, stop in pairwise(bounds)]


def vertex_blocks(size: int, raw_bytes: int, task_bytes: int) -> list[range]:
    # A power of two, so that the few bytes by which a table varies with its partitions leave no trace.
    fitting = 2 ** math.floor(math.log2(max(8, task_bytes * size / (PARSING_COPIES * raw_bytes + 1))))
    return ranges(size, min(max(math.ceil(size / 4), 4096), MOST_BLOCK_ROWS, fitting))


def edge_blocks(size: int, task_bytes: int) -> list[range]:
    return ranges(
        size, min(max(math.ceil(size / 8), 4096), MOST_BLOCK_ROWS * 2, max(32, task_bytes // EDGE_BLOCK_BYTES))
    )


def sort_tasks(rows: int, size_bytes: int) -> int:
    return math.ceil((32 * rows + 2 * size_bytes + 1) / SORTED_BYTES)


def packed_groups(size: int) -> int:
    """Small groups share a bucket up to this many vertices."""
    return max(1024, size // 512)


def task_count(seconds: float, cores: int) -> int:
    """Whole waves of tasks, unless the work is too little for one."""
    if seconds < cores * LEAST_TASK_SECONDS:
        return max(1, int(seconds / LEAST_TASK_SECONDS))
    return cores * math.ceil(seconds / cores / MOST_TASK_SECONDS)


def pair_seconds(graph: Graph) -> float:
    """To score one listed pair exactly."""
    scores = 4 if graph.scorer.linear else 2 * (1 + max(1, graph.edges.mean_degree))
    cost = graph.scorer.nanoseconds
    return (
        200 + scores * (cost * graph.size / 10 if graph.scorer.by_rows else min(PAIR_FACTOR * cost, cost + 100))
    ) * 1e-9


def scoring_tasks(graph: Graph, sources: float, candidates_each: float, cores: int) -> int:
    pairs = sources * candidates_each
    by_memory = math.ceil(pairs * CANDIDATE_BYTES / max(graph.task_bytes, 2**17))
    count = max(by_memory, task_count(pairs * (pair_seconds(graph) + ROW_NANOSECONDS * 1e-9), cores))
    return count if count <= cores else cores * math.ceil(count / cores)


def caching_seconds(graph: Graph, copies: int = 1) -> float:
    """To compute all content scores once and use them, where Spark brings `copies` of them to the tasks."""
    storing = (CACHING_NANOSECONDS + SHIPPING_NANOSECONDS * (copies - 1)) * max(
        1, graph.size / 20_000
    ) ** 2  # disks fill
    if graph.scorer.linear or not graph.scorer.reproducible:
        return math.inf
    return 0.5 + graph.size**2 * (graph.scorer.nanoseconds / 2 + storing) * 1e-9


def cache_blocks(graph: Graph, cores: int) -> list[range]:
    tasks = task_count(graph.size**2 / 2 * graph.scorer.nanoseconds * 1e-9, cores)
    fitting = max(8, min(math.isqrt(graph.task_bytes // 32), graph.capacity()))
    return ranges(graph.size, min(fitting, math.ceil(graph.size / _triangle_side(tasks))))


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


def with_spare_places(graph: Graph, rules: Rules, selection: Selection, most_rows: int) -> Selection:
    """Longer lists for an index, so that a vertex whose partner changes or goes seldom has to meet all others again."""
    if not selection.k:
        return selection
    places = selection.k + 1 + selection.k // 4
    deep = replace(selection, k=places)
    cheap = exact_seconds(graph, rules, deep) <= (1 + SPARE_COST) * exact_seconds(graph, rules, selection)
    return deep if cheap and places * rules.sources <= most_rows else selection


def forecast_share(graph: Graph, rules: Rules, selection: Selection) -> float:
    """The share of the sources whose rows are counted to forecast a table's."""
    affordable = FORECAST_SECONDS * rules.sources / (2 * exact_seconds(graph, rules, selection))
    return min(1.0, max(30, min(affordable, 600, 4 * UNSAMPLED_PAIRS / rules.targets)) / rules.sources)


class BlockPair(NamedTuple):
    """A bucket of the exact method: one piece, of so many, of a group's queries, and one of its targets."""

    group: Group
    queries: tuple[int, int]
    targets: tuple[int, int]
    triangle: bool


def block_pairs(route: Route, rules: Rules, depth: int, cores: int) -> list[BlockPair]:
    """Cut each group for memory, and for its share of the tasks. The costliest come first."""
    costs = [group_seconds(route, group, depth) for group in rules.groups]
    tasks, found = task_count(sum(costs), cores), []
    for group, cost in zip(rules.groups, costs, strict=True):
        rows, columns = _grid(route, group, depth, math.ceil(tasks * cost / sum(costs) - 1e-9), cores)
        for i in range(rows):
            for j in range(i if route.mirrored else 0, columns):
                bucket = BlockPair(group, (i, rows), (j, columns), triangle=route.mirrored and i == j)
                found.append((cost / (rows * columns) * (1 if bucket.triangle else 2), bucket))
    return [bucket for _, bucket in sorted(found, key=lambda item: -item[0])]


def _grid(route: Route, group: Group, depth: int, tasks: int, cores: int) -> tuple[int, int]:
    """Into how many pieces to cut a group's queries and its targets, for at least so many tasks."""
    (rows, columns), (queries, targets) = _pieces(route, group, depth), _sides(route, group)
    if route.mirrored:
        side = max(rows, _triangle_side(tasks))
        return side, side

    def leaves_cores_idle(count: int) -> bool:
        return tasks >= cores and count < 4 * cores and count % cores > 0

    while rows * columns < tasks or leaves_cores_idle(rows * columns):
        # A sweep would repeat the halos of targets that it cuts.
        if route.name == "sweep" or queries / rows > targets / columns:
            rows += 1
        else:
            columns += 1
    return rows, columns


def _triangle_side(tasks: int) -> int:
    """So many blocks that the largest of their pairs is one task's share."""
    return 1 if tasks <= 1 else math.ceil(math.sqrt(2 * tasks))


def _sides(route: Route, group: Group) -> tuple[float, float]:
    return (group.either, group.either) if route.square else (group.sources, group.targets)


def _entries(graph: Graph) -> dict[bool, float]:
    """The weights in a row of X and of M together: sparse ones, which fill in, and dense ones."""
    found = {False: 0.0, True: 0.0}
    for space in graph.scorer.spaces:
        found[space.dense] += space.entries + min(space.width, space.entries * max(1, graph.edges.mean_degree))
    return found


def _pieces(route: Route, group: Group, depth: int) -> tuple[int, int]:
    """Into how many pieces memory cuts a group's queries and its targets."""
    graph, heap = route.graph, 40 + depth * (8 if route.narrow else 12)
    row = graph.content.row_bytes
    if route.name == "product":
        entries = _entries(graph)
        near = far = heap + 3 * (12 * entries[False] + (4 if route.narrow else 8) * entries[True])
    elif route.name == "content":
        near = far = heap + 2 * row
    else:  # these gather the targets' content in batches
        near, far = heap + row, heap
    budget = graph.task_bytes * (0.35 if route.name in ("sweep", "direct") else 0.5)
    sides = zip(_sides(route, group), (near, far), strict=True)
    rows, columns = (max(1, math.ceil(count / max(8, budget / each))) for count, each in sides)
    return rows, columns


def group_seconds(route: Route, group: Group, depth: int) -> float:
    graph, scorer, degree = route.graph, route.graph.scorer, max(1, route.graph.edges.mean_degree)
    (queries, targets), (rows, columns) = _sides(route, group), _pieces(route, group, depth)
    pairs, cost = queries * targets, scorer.nanoseconds * (1 if route.narrow or not scorer.float32_error else 1.5)
    if scorer.by_rows:
        cost *= graph.size / targets
    gathered = queries * columns + targets * rows
    if route.name == "product":
        entries = _entries(graph)
        cost = 0.8 + entries[False] / 100 + entries[True] / (160 if route.filters else 90 if route.narrow else 45)
        each = sum(count * ENTRY_NANOSECONDS[dense] for dense, count in entries.items())
    elif route.name == "sweep":
        row = graph.content.row_bytes + WIDTH * (2 if route.narrow else 8)
        fits = graph.size * row + ARC_BYTES * degree * targets / columns <= SWEEP_SHARE * graph.task_bytes
        repeats = min(1 + degree, graph.size * columns / targets) if fits else 1 + degree
        cost, each = repeats * cost + (1 + degree) * ARC_NANOSECONDS * (1 if route.narrow else 4), repeats * row / 4
    elif route.name == "direct":
        cost = (2 + degree) * cost + (2 if route.narrow else 8) * degree * ARC_NANOSECONDS + TILE_NANOSECONDS
        each = (1 + degree) * graph.content.row_bytes * (1 + queries / DIRECT_QUERIES) / 4
    else:
        cost, each = cost if route.name == "content" else ROW_NANOSECONDS / 10, graph.content.row_bytes
    share = 0.5 if route.mirrored else 1.0
    return share * (pairs * cost + gathered * each) * 1e-9


class Effort(NamedTuple):
    """How hard one round of search looks."""

    tokens: int  # whose buckets a vertex joins
    probes: int  # cells that it joins
    largest: int  # members in a bucket of tokens or bands
    depth: int  # partners that it keeps from each bucket
    candidates: int  # partners that it keeps from all of them, to be scored exactly
    buckets: int


def effort(graph: Graph, selection: Selection, partners: int, round: int, settings: Settings) -> Effort:
    """`partners` is how many a vertex is to find. Each of the first rounds looks about twice as hard as the last."""
    doublings = min(round - 1, 2)
    growth, further = 2**doublings, 2 ** min(round - 1 - doublings, 2)  # from round 4, only more is scored exactly
    tokens = min((settings.bands or BUCKETS) * growth, SKETCH)
    probes = (settings.bands or PROBES) + 2 * doublings
    largest = math.ceil(LARGEST_BUCKET * graph.size**0.5) * min(growth, 2)
    if selection.k:
        wanted = (partners + 4) / 1.4  # a short list needs relatively more
        depth = math.ceil(max(KEPT[space.dense] for space in graph.scorer.spaces) * wanted * growth**0.5 - 1e-9)
        candidates = math.ceil(CANDIDATES * wanted * growth * further)
    else:
        candidates = depth = min(max(partners, 16), 256) * growth
    buckets = max(probes if space.dense else tokens for space in graph.scorer.spaces)
    return Effort(tokens, probes, largest, depth, candidates, buckets)


def expansion_limit(partners: int, round: int) -> int:
    return 3 * max(partners, 6) * 2 ** min(round - 1, 2)


def central_targets(size: int) -> list[int]:
    """How many a source might meet on average, from few to many."""
    return [math.ceil(min(MOST_CENTRAL, size / 8) / 1.5**step) for step in range(9, -1, -1)]


def worthwhile(counts: list[int], gains: list[float], enough: list[bool]) -> int | None:
    """The place of the least count of central targets that is enough, or else of the one that pays best, if any."""
    profits = [gain - CENTRAL_PRICE * (0.5 + count / MOST_CENTRAL) for count, gain in zip(counts, gains, strict=True)]
    return enough.index(True) if any(enough) else profits.index(max(profits)) if max(profits) > 0 else None


def jaccard_threshold(selection: Selection) -> float:
    assert selection.threshold is not None
    return 1 - selection.threshold if selection.distance else selection.threshold


def banding(selection: Selection, settings: Settings) -> tuple[int, int]:
    """The bands and rows of MinHash under a threshold.

    b bands of r rows miss a pair that scores t with the probability (1 − tʳ)ᵇ. That is held to a fifth of
    what the target recall allows, with as many rows as the bands allow.
    """
    agreement, miss = min(jaccard_threshold(selection), 1 - 1e-9), max(1 - settings.target_recall, 1e-4) / 5

    def needed(rows: int) -> float:
        return math.log(miss) / math.log1p(-max(agreement**rows, 1e-12))

    most = settings.bands or 40
    rows = settings.rows or max([1, *(rows for rows in range(1, 25) if needed(rows) <= most)])
    return settings.bands or min(math.ceil(needed(rows)), 160 if settings.rows else most), rows


def cells(size: int) -> int:
    """So many that finding a vertex's cells costs about as much as comparing within them."""
    return max(1, min(size // CELL, 5 * math.isqrt(size)))


def largest_cell(width: int, task_bytes: int) -> int:
    return max(64, task_bytes // 8 // (4 * width + 400))


def bucket_tasks(graph: Graph, buckets: int, cores: int) -> int:
    members = graph.size * buckets
    count = max(
        task_count(members * MEMBER_NANOSECONDS * 1e-9, cores),
        math.ceil(members * MEMBER_BYTES * 2 / max(graph.task_bytes, 2**17)),
    )
    return count if count <= cores else cores * math.ceil(count / cores)


def exchanges(blocks: int) -> bool:
    """Whether pairs should travel to the halos that they need, rather than every block gather most halos."""
    return blocks > 4


def audit_shares(graph: Graph, rules: Rules, selection: Selection) -> tuple[float, float]:
    """The share of the sources that is audited at first, and the most that may be.

    A larger sample narrows the interval, and so spares passes that only its noise would have asked for.
    """
    each = (_audit_seconds(graph, selection, 2 * AUDITED) - _audit_seconds(graph, selection, AUDITED)) / AUDITED
    first = min(MOST_AUDITED, AUDITED + AUDIT_SHARE * search_seconds(graph, selection) / max(each, 1e-9))
    most = max(3000, min(rules.sources / 4, 4e8 / rules.size))
    return min(1.0, first / rules.sources), min(1.0, most / rules.sources)


def _audit_seconds(graph: Graph, selection: Selection, sources: int) -> float:
    size = graph.size
    return exact_seconds(graph, Rules(size, (Group(0, 0, min(sources, size), size, size),)), selection)


def search_seconds(graph: Graph, selection: Selection) -> float:
    """Roughly, the core time of the audit and the first round."""
    first = effort(graph, selection, selection.k or 16, 1, Settings())
    scoring = (first.candidates * len(graph.scorer.spaces) + graph.edges.mean_degree) * (pair_seconds(graph) + 300e-9)
    comparing = first.buckets * len(graph.scorer.spaces) * MEMBER_NANOSECONDS * 1e-9
    smoothing = sum(count * ENTRY_NANOSECONDS[dense] for dense, count in _entries(graph).items()) * 1e-9
    return SEARCH_SECONDS + graph.size * (scoring + comparing + smoothing) + _audit_seconds(graph, selection, AUDITED)


def prefers_exact(exact: float, search: float, rounds: int) -> bool:
    """After so many rounds. The next costs about three times the last, and may itself be followed by expansions."""
    return exact < search * 1.5 * 3 ** min(rounds, 3)
