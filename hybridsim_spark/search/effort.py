"""How hard each round of a search looks, and what that costs."""

import math
from typing import NamedTuple

from hybridsim_spark.core.settings import Settings
from hybridsim_spark.kernels.leaders import PLACES
from hybridsim_spark.runtime.blocks import task_count, whole_waves
from hybridsim_spark.scoring.costs import pair_seconds
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.rules import Group, Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search import planner
from hybridsim_spark.search.planner import ENTRY_NANOSECONDS
from hybridsim_spark.search.tokens import CHAMPIONS, SKETCH

BUCKETS, PROBES = 10, 6  # that a vertex joins: heavy tokens; cells
LARGEST_BUCKET = 2.5  # members, for each root of the vertices
CANDIDATES = 2.4  # that are scored exactly, for each partner that is wanted
KEPT = {False: 1.1, True: 1.3}  # and that are kept from one bucket of tokens, or one cell, which holds most partners
MEMBER_BYTES, MEMBER_NANOSECONDS = 64, 2500.0  # to compare one member of a bucket with the others
AUDITED = 400  # the fewest sources
SEARCH_SECONDS = {False: 7.0, True: 2.0}  # for the stages of a round, however small the graph; tokens need more passes


class Effort(NamedTuple):
    """How hard one round of search looks."""

    tokens: int  # whose buckets a vertex joins
    probes: int  # cells that it joins
    largest: int  # members in a bucket of tokens or bands
    depth: int  # partners that it keeps from each bucket
    candidates: int  # partners that it keeps from all of them, to be scored exactly
    buckets: int


def effort_of(graph: Graph, selection: Selection, partners: int, round: int, settings: Settings) -> Effort:
    """`partners` is how many a vertex is to find. Each of the first rounds looks about twice as hard as the last."""
    doublings = min(round - 1, 2)
    growth, further = 2**doublings, 2 ** min(round - 1 - doublings, 2)  # from round 4, only more is scored exactly
    tokens = min((settings.bands or BUCKETS) * growth, SKETCH)
    probes = (settings.bands or PROBES) + 2 * doublings
    largest = min(math.ceil(LARGEST_BUCKET * graph.size**0.5) * min(growth, 2), PLACES - CHAMPIONS)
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


def bucket_tasks(graph: Graph, buckets: int, cores: int) -> int:
    members = graph.size * buckets
    count = max(
        task_count(members * MEMBER_NANOSECONDS * 1e-9, cores),
        math.ceil(members * MEMBER_BYTES * 2 / max(graph.task_bytes, 2**17)),
    )
    return whole_waves(count, cores)


def audit_seconds(graph: Graph, selection: Selection, sources: int) -> float:
    size = graph.size
    return planner.exact_seconds(graph, Rules(size, (Group(0, 0, min(sources, size), size, size),)), selection)


def search_seconds(graph: Graph, selection: Selection) -> float:
    """Roughly, the core time of the audit and the first round."""
    first = effort_of(graph, selection, selection.k or 16, 1, Settings())
    scoring = (first.candidates * len(graph.scorer.spaces) + graph.edges.mean_degree) * (pair_seconds(graph) + 300e-9)
    comparing = first.buckets * len(graph.scorer.spaces) * MEMBER_NANOSECONDS * 1e-9
    smoothing = sum(count * ENTRY_NANOSECONDS[dense] for dense, count in planner.row_entries(graph).items()) * 1e-9
    stages = max((SEARCH_SECONDS[space.dense] for space in graph.scorer.spaces), default=0)
    return stages + graph.size * (scoring + comparing + smoothing) + audit_seconds(graph, selection, AUDITED)


def prefers_exact(exact: float, search: float, rounds: int) -> bool:
    """After so many rounds. The next costs about three times the last, and may itself be followed by expansions."""
    return exact < search * 1.5 * 3 ** min(rounds, 3)
