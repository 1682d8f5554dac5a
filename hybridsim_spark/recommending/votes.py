"""How much say each walk has in choosing the candidates. Those that find nothing would crowd out those that do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.optimize import nnls

from hybridsim_spark.core.arrays import distinct, numbers_in, split_keys
from hybridsim_spark.recommending.features import View
from hybridsim_spark.runtime.runner import Runner

SAMPLED = 2000  # the most vertices to go by
LEAST_VOTE = 0.05  # of the greatest, for the vertices that only a poor walk serves
RIDGE = 1e-3

V = TypeVar("V", bound=View)


def with_votes(views: Sequence[V], blocks: Sequence[range], seed: int, runner: Runner) -> list[V]:
    """The last view is one for training, and the blocks are those of the sources."""
    votes = runner.call("weigh the walks", _fitted, views[-1], blocks, seed)
    return [replace(view, votes=votes) for view in views]


def _fitted(view: View, blocks: Sequence[range], seed: int) -> tuple[float, ...]:
    """Non-negative least squares, from the walks' shares to the edges that the view lacks."""
    sample = view.losing(SAMPLED, seed + 2)
    hidden = view.hidden(np.concatenate([own[sample(own)] for own in map(numbers_in, blocks)]))
    src, _ = split_keys(hidden)
    products = []
    for sources in view.batches(distinct(src)):
        keys = sources.reached()[0]
        columns, starts = np.vstack([sources.shares(keys), np.isin(keys, hidden)]), split_keys(keys)[0]
        lost = np.searchsorted(src, starts, "right") - np.searchsorted(src, starts)  # so that hubs do not decide
        products.append((columns[:-1] / lost) @ columns.T)
    if not products:
        return ()
    # With the normal equations' matrix as L Lᵀ, the same problem has one row for each walk.
    total = np.sum(products, axis=0)
    lower = np.linalg.cholesky(total[:, :-1] + RIDGE * np.eye(len(total)))
    weights = nnls(lower.T, np.linalg.solve(lower, total[:, -1]))[0]
    # Rounded, so that the order of the sums leaves no trace.
    return tuple(np.maximum(weights / (weights.max() or 1), LEAST_VOTE).round(2).tolist())
