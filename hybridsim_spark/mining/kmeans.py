"""k-means at any size: restarts on a seeded sample, and then Lloyd's rounds over all points.

Blocks do not depend on the cores and their sums are added in order, so any cluster gives the same result.
"""

import threading
import warnings
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, run_bounds
from hybridsim_spark.kernels.kmeans import group_sums, nearest
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.products import squares_of
from hybridsim_spark.mining.points import CELL_BYTES, Points
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable

SAMPLE, SAMPLED_PER_CLUSTER, LEAST_PER_CLUSTER = 20_000, 30, 8
ROUNDS = 5
RESTART_CELLS = 4_000_000  # points × clusters, over all restarts


class _Quiet:
    """Hides the warning that too few rows differ.

    The filters are one setting for the whole process, so they are restored when the last thread has left.
    """

    def __init__(self) -> None:
        self._lock, self._threads, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._threads:
                self._undo.enter_context(warnings.catch_warnings())
                warnings.simplefilter("ignore", ConvergenceWarning)
            self._threads += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._threads -= 1
            if not self._threads:
                self._undo.close()


_quiet = _Quiet()
_libraries = ThreadpoolController()  # those that scikit-learn has loaded


def sample_of(points: Points, clusters: int, seed: int, task_bytes: int) -> Ints:
    size = min(max(SAMPLE, SAMPLED_PER_CLUSTER * clusters), task_bytes // (CELL_BYTES * points.width))
    size = min(len(points), max(size, LEAST_PER_CLUSTER * clusters, 100))
    return np.sort(np.random.default_rng(seed).choice(len(points), size, replace=False))


def k_means(rows: Matrix, clusters: int, seed: int, restarts: int = 10) -> Ints:
    """Groups from 0 with no gap. There are fewer than `clusters` only if so few rows differ."""
    restarts = max(1, min(restarts, RESTART_CELLS // (rows.shape[0] * clusters)))
    # Threads would add their sums in any order.
    with _libraries.limit(limits=1), _quiet:
        groups = KMeans(clusters, n_init=restarts, random_state=seed % 2**32).fit_predict(rows)
    return np.unique(groups, return_inverse=True)[1]


def lloyd(
    points: Points, sample: Ints, groups: Ints, blocks: list[range], runner: Runner, *, whitened: bool = False
) -> StoredTable:
    """Extend the sample's groups to all points. Return, by vertex, its `group` and its `fit`: closeness to the centre.

    `whitened` takes distances under the covariance within the clusters, as linear discriminant analysis does.
    """
    sums, anchors = runner.call("find the first centres", _start, points, sample, groups)
    earlier = None
    for _ in range(ROUNDS):
        assign = partial(_assign, points, sums.centres, sums.whitening if whitened else None, anchors)
        parts, found = zip(
            *runner.map("assign to the nearest centre", assign, blocks, reads=[OwnBlock(points.table)]), strict=True
        )
        runner.drop(earlier)
        earlier, before, sums = StoredTable.of(parts), sums, _Sums._make(map(sum, zip(*found, strict=True)))
        if np.array_equal(before.totals, sums.totals):
            break
    assert earlier is not None
    return earlier


class _Sums(NamedTuple):
    sizes: Ints
    totals: Floats  # (clusters, width)
    products: Floats  # (width, width)

    @classmethod
    def of(cls, rows: Floats, groups: Ints, clusters: int) -> "_Sums":
        return cls(*group_sums(rows, groups, clusters), rows.T @ rows)

    @property
    def centres(self) -> Floats:
        return self.totals / self.sizes[:, None]

    @property
    def whitening(self) -> Floats:
        """The covariance is shrunk halfway to a sphere, so that no direction counts without bound."""
        variances, axes = np.linalg.eigh((self.products - self.totals.T @ self.centres) / self.sizes.sum())
        return axes / np.sqrt(np.abs(variances) + np.abs(variances).mean() + 1e-9)


def _start(points: Points, sample: Ints, groups: Ints) -> tuple[_Sums, Ints]:
    """Also return each group's most central vertex. That stays in its group, so none can become empty."""
    rows = points[sample].astype(np.float64)
    sums = _Sums.of(rows, groups, groups.max() + 1)
    order = np.lexsort((squares_of(rows - sums.centres[groups]), groups))
    return sums, sample[order[run_bounds(groups[order])[:-1]]]


def _assign(
    points: Points, centres: Floats, whitening: Floats | None, anchors: Ints, block: range
) -> tuple[Part, _Sums]:
    rows = points[numbers_in(block)].astype(np.float64)
    seen, seen_centres = (rows, centres) if whitening is None else (rows @ whitening, centres @ whitening)
    groups = nearest(seen, seen_centres, 1)[:, 0]
    here = np.flatnonzero((anchors >= block.start) & (anchors < block.stop))
    groups[anchors[here] - block.start] = here
    columns = {"group": groups, "fit": np.einsum("ij,ij->i", rows, centres[groups])}
    return Part.write(pa.record_batch(columns)), _Sums.of(rows, groups, len(centres))
