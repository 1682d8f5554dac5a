"""A sample's exact lists under many selections at once, from one pass over its pairs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints, draws, frozen
from hybridsim_spark.core.settings import Table
from hybridsim_spark.kernels.blends import push_blends
from hybridsim_spark.kernels.topk import EMPTY, Heaps
from hybridsim_spark.pipeline import Job
from hybridsim_spark.runtime.blocks import task_count
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.roles import pair_rules
from hybridsim_spark.scoring.routes import Route
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search import planner

R = TypeVar("R")

WEIGHTS = [step / 10 for step in range(11)]
SAMPLE_SECONDS, LEAST_SAMPLE = 60, 500  # on a large graph, the sample shrinks to about this much core time
BLENDING_NANOSECONDS = 15  # for a pair, under all selections
HEAP_BYTES = 64  # for each place of a list, until it is judged
PAIR_BYTES = 32  # for the four terms of a pair


class Nearest(NamedTuple):
    """Some sources' lists under one selection: pairs that are grouped by row, closest first."""

    rows: Ints  # places among the sources
    dst: Ints
    scores: Floats


Judge = Callable[[Ints, Iterator[Nearest]], R]


def hybrids(job: Job) -> list[Selection]:
    """Each table that has a content weight, at each of WEIGHTS."""
    tables: list[Table] = ["combined", "profile"] if job.has_profile else ["combined"]
    return [replace(job.selection(table), content_weight=weight) for table in tables for weight in WEIGHTS]


def every_source(job: Job) -> Rules:
    """The job's pair rules, without its list of sources."""
    if job.inputs.sources is None:
        return job.rules
    return pair_rules(job.corpus, None, job.inputs.targets, job.graph.scorer.components)


def full_graph(job: Job, seconds: float) -> Graph:
    """The graph with any surroundings, for work that takes so long unless content scores are cached."""
    return job.exact_for("profile" if job.has_profile else "combined").graph_for(seconds)


def judged(job: Job, rules: Rules, selections: Sequence[Selection], judge: Judge[R], most: int) -> list[R]:
    """Sample at most `most` of the sources, and call `judge` in a task on each piece of the sample.

    It gets the piece's ascending numbers, and their lists under each selection. All selections have one k.
    """
    first, sources, runner = selections[0], max(1.0, rules.sources), job.runner
    direct = Route("direct", job.graph, Blend.of("combined", 0.5))
    each = (planner.seconds(direct, rules, first) + rules.pairs * BLENDING_NANOSECONDS * 1e-9) / sources + 1e-9
    size = min(most, math.ceil(sources), max(LEAST_SAMPLE, int(SAMPLE_SECONDS / each)))
    graph = full_graph(job, size * each)
    sample = runner.call("draw a sample", _sample, rules, size, job.settings.seed)

    depth = min(first.k or graph.size, graph.size)
    fitting = _capacity(graph, HEAP_BYTES * depth * len(selections))
    count = max(math.ceil(len(sample) / fitting), task_count(size * each, runner.cores))
    pieces = [piece for piece in np.array_split(sample, count) if len(piece)]

    def rank(piece: Ints) -> R:
        return judge(piece, _nearest(graph, rules, selections, depth, piece))

    return runner.map("rank a sample at each weight", rank, pieces, reads=[graph, rules, judge])


def _sample(rules: Rules, size: int, seed: int) -> Ints:
    sources = rules.members(None, "sources")
    return np.sort(sources[np.argsort(draws(sources, seed), kind="stable")[:size]])


def _capacity(graph: Graph, extra: int = 0) -> int:
    return graph.capacity(extra=extra + (graph.surroundings.row_bytes if graph.surroundings else 0))


def _nearest(graph: Graph, rules: Rules, selections: Sequence[Selection], k: int, sources: Ints) -> Iterator[Nearest]:
    blends, weights = len(selections), frozen(np.array([selection.closeness for selection in selections]).T)
    heaps = Heaps.empty(np.ones(len(sources) * blends, bool), k, selections[0].floor, np.float64)
    everyone, step = rules.members(None, "targets"), _capacity(graph, PAIR_BYTES * len(sources))
    for start in range(0, len(everyone), step):
        targets = everyone[start : start + step]
        roles = rules.roles(sources), rules.roles(targets, with_links=False)
        push_blends(_terms(graph, weights, sources, targets), weights, *roles, heaps)
    for i, selection in enumerate(selections):
        partners, values = heaps.partners[i::blends], heaps.values[i::blends]
        order = np.lexsort((partners, -values))
        partners, values = np.take_along_axis(partners, order, 1), np.take_along_axis(values, order, 1)
        filled = partners != EMPTY
        yield Nearest(np.nonzero(filled)[0], partners[filled], selection.sign * values[filled])


def _terms(graph: Graph, weights: Floats, sources: Ints, targets: Ints) -> tuple[Floats, Floats, Floats, Floats]:
    """The four terms of a `Blend`, each as (sources, targets)."""
    alone = Blend(content=1.0)
    # The mean of inner products is the inner product with the mean, but a mean of sparse rows is long.
    by_product = graph.scorer.linear and all(space.dense for space in graph.scorer.spaces)
    half = Route("product" if by_product else "sweep", graph, Blend(forward=1.0))
    content = Route("content", graph, alone).matrix(sources, targets)
    surroundings = content  # which then has no weight
    if graph.surroundings and weights[-1].any():
        surroundings = Route("content", replace(graph, content=graph.surroundings), alone).matrix(sources, targets)
    return content, half.matrix(sources, targets), half.matrix(targets, sources, "F").T, surroundings
