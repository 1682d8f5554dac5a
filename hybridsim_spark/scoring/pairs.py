"""Exact scores for listed pairs. Every written score comes from here, in float64, whatever found the pair."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, frozen, pair_keys, renumbered, run_bounds, split_keys
from hybridsim_spark.measures.scorer import Content, Neighborhoods
from hybridsim_spark.scoring.lists import Scored
from hybridsim_spark.scoring.neighborhoods import Batch, Encoded, Graph


def score_pairs(graph: Graph, src: Ints, dst: Ints, forward: Floats | None = None) -> Scored:
    """`forward` is neighbor(src, dst), if it was computed where the neighbourhood of dst was at hand."""
    content, backward = half_scores(graph, dst, src)
    surroundings = content_scores(graph, graph.surroundings, dst, src) if graph.surroundings else None
    forward = half_scores(graph, src, dst)[1] if forward is None else forward
    return Scored(src, dst, content, forward, backward, surroundings)


def half_scores(graph: Graph, queries: Ints, targets: Ints) -> Floats:
    """Return content(q, t) and neighbor(q, t), as (2, pairs). Each neighbourhood is gathered once."""
    return _by_target(graph, graph.content, queries, targets, with_halos=True)


def content_scores(graph: Graph, content: Encoded, queries: Ints, targets: Ints) -> Floats:
    return _by_target(graph, content, queries, targets, with_halos=False)[0]


def _by_target(graph: Graph, content: Encoded, queries: Ints, targets: Ints, *, with_halos: bool) -> Floats:
    if (targets[1:] >= targets[:-1]).all():
        order: Ints = np.arange(len(targets))
    else:
        targets, order = split_keys(np.sort(pair_keys(targets, np.arange(len(targets)))))
    queries, bounds, out = queries[order], run_bounds(targets), np.empty((2, len(order)))
    numbers, most = targets[bounds[:-1]].astype(np.int32), Graph(content, graph.edges, graph.task_bytes).capacity()
    for batch in graph.batches(numbers) if with_halos else _alone(content, numbers, most):
        counts = np.diff(bounds[batch.rows.start : batch.rows.stop + 1])
        rows, first = np.repeat(np.arange(len(counts), dtype=np.int32), counts), bounds[batch.rows.start]
        for pairs, asked, asked_rows in _gathered(content, queries[first : first + len(rows)], most):
            scores = batch.pair_means(content.scorer, asked, frozen(asked_rows), frozen(rows[pairs]))
            out[:, order[first : first + len(rows)][pairs]] = scores
    return out


def _alone(content: Encoded, numbers: Ints, most: int) -> Iterator[Batch]:
    for start in range(0, len(numbers), most):
        own = numbers[start : start + most]
        yield Batch(slice(start, start + len(own)), [Neighborhoods(content[own], sparse.csr_array((len(own),) * 2))])


def _gathered(content: Encoded, numbers: Ints, most: int) -> Iterator[tuple[slice, Content, Ints]]:
    """Cut a list of numbers into runs whose distinct rows fit. Yield each, those rows, and its places among them."""
    members, places = renumbered(numbers, content.size)
    if len(members) <= most:
        yield slice(None), content[members], places
        return
    for start in range(0, len(numbers), most):
        members, places = renumbered(numbers[start : start + most], content.size)
        yield slice(start, start + most), content[members], places
