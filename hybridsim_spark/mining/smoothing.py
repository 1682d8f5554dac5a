"""Clusters of the content, smoothed over the graph.

The content's topics are averaged over 1 to h hops, as in simple spectral graph convolution. Few hops keep noise, and
many blur the groups, each in its own way. So k-means runs at several h, and what the runs have in common is kept: a
cluster ensemble. The h whose runs agree best with that consensus gives the points that are clustered in the end.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.metrics import normalized_mutual_info_score

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.measures.products import scaled, unit_rows
from hybridsim_spark.mining.kmeans import k_means, lloyd, sample_of
from hybridsim_spark.mining.points import Points, point_blocks, stored
from hybridsim_spark.mining.topics import topics_of
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.neighborhoods import Graph

HOPS = (1, 2, 4, 8, 16)
LEAST_TOPICS, MOST_TOPICS = 64, 256
RUNS, RESTARTS = 3, 2  # of k-means: runs at each number of hops, and restarts in each
MOST_CONSENSUS_CELLS = 8_000_000  # of its centres
ERRORS = 2.0  # a correlation counts from this many standard errors on


def smoothed_clusters(
    graph: Graph, clusters: int, hops: int | None, seed: int, runner: Runner
) -> tuple[StoredTable, int]:
    """Return each vertex's `group` and `fit`, and the number of hops."""
    width = min(max(LEAST_TOPICS, clusters), MOST_TOPICS)
    blocks = point_blocks(graph.size, width, 2 * graph.edges.count, graph.task_bytes)
    topics = topics_of(graph, width, seed, blocks, runner)
    tried: Sequence[int] = HOPS if hops is None else [hops]
    if hops is None and not _neighbours_agree(graph, topics, clusters, blocks, runner):
        tried = [0]
    points = smoothed(graph, topics, tried, blocks, runner)

    sample = sample_of(topics, clusters, seed, graph.task_bytes)
    repeats = max(1, min(RUNS * len(HOPS), MOST_CONSENSUS_CELLS // clusters**2, 600 // clusters) // len(tried))
    runs = [(points[count], seed * 1000 + run) for count in tried for run in range(repeats)]
    found = np.array(runner.map("k-means on a sample", partial(_run, sample, clusters), runs))
    groups, agreement = runner.call("find the consensus", _consensus, found, clusters, seed)
    chosen = tried[int(agreement.reshape(len(tried), repeats).mean(axis=1).round(9).argmax())]
    return lloyd(points[chosen], sample, groups, blocks, runner, whitened=True), chosen


def smoothed(
    graph: Graph, topics: Points, hops: Sequence[int], blocks: list[range], runner: Runner
) -> dict[int, Points]:
    """For each h in `hops`, the direction of T₁ + … + Tₕ. For 0, the topics.

    T₀ is the topics, and Tₖ is D^-½ (A + I) D^-½ Tₖ₋₁ with its rows at length 1. Each hop is one edge join.
    """
    found, width = {0: topics}, topics.width
    if not max(hops):
        return found
    links, first = OwnBlock(graph.edges.table), partial(_first, graph.edges, topics)
    term = Points.of(runner.map("scale by degree", first, blocks, reads=[links, OwnBlock(topics.table)]), width)
    total: Points | None = None
    for hop in range(1, max(hops) + 1):
        reads = [links, term, *([OwnBlock(total.table)] if total else [])]
        parts = runner.map(f"smooth: hop {hop}", partial(_hop, graph, term, total, hop in hops), blocks, reads=reads)
        runner.drop(term, total)
        term, total, *wanted = (Points.of(column, width) for column in zip(*parts, strict=True))
        found |= dict(zip([hop], wanted, strict=False))
    runner.drop(term, total)
    return found


def _damped(rows: Floats, shares: sparse.csr_array) -> Floats:
    """Rows are stored divided by the root of their degree, so that no task needs its neighbours' degrees."""
    return scaled(rows, (1.0 + np.diff(shares.indptr)) ** -0.5).astype(np.float32)


def _first(edges: Edges, topics: Points, block: range) -> Part:
    numbers = numbers_in(block)
    return stored(_damped(topics[numbers], edges.shares(numbers)))


def _hop(graph: Graph, term: Points, total: Points | None, wanted: bool, block: range) -> list[Part]:
    numbers = numbers_in(block)
    shares = graph.edges.shares(numbers)
    # A vertex's edge weights are scaled to a mean of 1, so that their unit does not matter.
    rows = unit_rows(term[numbers] + term.weighted_sums(scaled(shares, np.diff(shares.indptr)), graph.task_bytes))
    sums = rows if total is None else rows + total[numbers]
    found = [_damped(rows, shares), sums, *([unit_rows(sums)] if wanted else [])]
    return [stored(table.astype(np.float32)) for table in found]


def _moments(graph: Graph, topics: Points, block: range) -> tuple[int, float, Floats, Floats, Floats, Floats]:
    """Sums over the vertices that have neighbours: of 1, of their squared shares, and of x, m, x xᵀ and x mᵀ.

    x is a vertex's topics, and m its neighbours' mean.
    """
    numbers = numbers_in(block)
    shares = graph.edges.shares(numbers)
    linked = shares.indices[shares.indptr[:-1]] != numbers
    shares, x = shares[linked], topics[numbers[linked]].astype(np.float64)
    m = topics.weighted_sums(shares, graph.task_bytes)
    return len(x), shares.data @ shares.data, x.sum(axis=0), m.sum(axis=0), x.T @ x, x.T @ m


def _neighbours_agree(graph: Graph, topics: Points, clusters: int, blocks: list[range], runner: Runner) -> bool:
    """Whether smoothing keeps what sets contents apart, by Moran's I: the correlation of a vertex with its neighbours.

    It does not if the links ignore the content, or join opposite ends of one of its main axes.
    """
    reads = [OwnBlock(graph.edges.table), topics]
    found = runner.map("compare with the neighbours", partial(_moments, graph, topics), blocks, reads=reads)
    count, squares, x, m, xx, xm = map(sum, zip(*found, strict=True))
    if count < 2:
        return False
    variances, axes = np.linalg.eigh(xx - np.outer(x, x) / count)
    if variances[-1] < 1e-9 * count:
        return False
    shared = np.einsum("ia,ij,ja->a", axes, xm - np.outer(x, m) / count, axes)
    main, error = np.flatnonzero(variances > variances[-1] / 2)[-max(1, clusters - 1) :], math.sqrt(2 * squares) / count

    def related(chosen: Ints | slice) -> bool:
        # Unrelated neighbours have the correlation −1 / (count − 1), give or take `error` on each axis.
        expected = -variances[chosen].sum() / (count - 1)
        return bool(shared[chosen].sum() - expected > ERRORS * error * np.linalg.norm(variances[chosen]))

    opposed = (shared[main] / variances[main]).min() < min(0, shared.sum() / variances.sum() - ERRORS * error)
    return (related(main) or related(slice(None))) and not opposed


def _run(sample: Ints, clusters: int, run: tuple[Points, int]) -> Ints:
    points, seed = run
    return k_means(points[sample], clusters, seed, RESTARTS).astype(np.int32)


def _consensus(runs: Ints, clusters: int, seed: int) -> tuple[Ints, Floats]:
    """Cluster the sample by the groups that (runs, sample) gave it. Also return each run's NMI with the result."""
    groups = runs[len(runs) // 2]
    if len(runs) * clusters**2 <= MOST_CONSENSUS_CELLS:
        columns = (runs + clusters * np.arange(len(runs))[:, None]).T.ravel().astype(np.int32)
        bounds = np.arange(0, runs.size + 1, len(runs), dtype=np.int32)
        groups = k_means(sparse.csr_array((np.ones(runs.size), columns, bounds)), clusters, seed)
    return groups, np.array([normalized_mutual_info_score(groups, run) for run in runs])
