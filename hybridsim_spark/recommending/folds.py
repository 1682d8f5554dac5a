"""What is hidden from the model, to train it and to test it. The first fold is for the report alone.

A fold hides edges at random, or all from some time on. A training fold also hides some vertices whole, as DropoutNet
does (Volkovs et al., 2017): a model that has never seen a vertex with no edges gain one would never list such a vertex.
"""

import math
from functools import partial

import numpy as np

from hybridsim_spark.core.arrays import Floats, draws, numbers_in, owners, pair_keys
from hybridsim_spark.core.arrow import flatten
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold
from hybridsim_spark.graph.interactions import Interactions
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import StoredTable

FOLDS = 10
LEAST_WHOLE = 0.03  # of the vertices; fewer would give the trees too few examples
# On the benchmark's logs, these leave known items the recall that they have under EASE, and new ones the rest.
DOUBT, DOUBT_LIMITS = 1.6, (3, 8)
SAMPLED_TIMES = 200_000


def folds_of(seed: int) -> list[Fold]:
    return [Fold(seed, i / FOLDS, (i + 1) / FOLDS) for i in range(FOLDS)]


def share_to_hide(new_share: float) -> float:
    """The share of the vertices that a fold takes whole: about as many as are new in the graph itself."""
    return min(max(new_share, LEAST_WHOLE), 1 / FOLDS)


def count_new(edges: Edges, among: int, runner: Runner) -> int:
    """The vertices below a number that have no edge."""

    def count(block: range) -> int:
        return int((edges.degrees(numbers_in(block)) == 0).sum())

    blocks = [block for block in edges.table.blocks if block.start < among]
    return sum(runner.map("count the new vertices", count, blocks, reads=[OwnBlock(edges.table)]))


def new_odds(new: int, returning: float, degree: float | None) -> float:
    """What to add to the log-odds of each of the `new` vertices, where about `returning` gained an edge in a fold.

    Any more than that are taken to have been passed over, rather than to be new. And unless the folds follow time, the
    trees expect a new vertex to gain at once all that an old one has, which is the less likely the higher the `degree`.
    """
    doubt = 1 if degree is None else np.clip(DOUBT * math.sqrt(degree), *DOUBT_LIMITS)
    return math.log(min(1, max(1, returning) / max(1, new)) / doubt)


def cuts_in_time(interactions: Interactions, seed: int, runner: Runner) -> list[float]:
    """Descending times, from each of which on lies about a tenth of the rows that come before the last one."""
    assert interactions.rows
    sample = partial(_times, interactions.rows, seed, SAMPLED_TIMES / interactions.edges.count)
    blocks = interactions.blocks(interactions.sides.src)
    times = np.sort(np.concatenate(runner.map("sample the times", sample, blocks, reads=[OwnBlock(interactions.rows)])))
    cuts: list[float] = []
    while len(cuts) < FOLDS and len(later := times[times > times[:1]]):
        cuts.append(float(max(times[len(times) * (FOLDS - 1) // FOLDS], later[0])))
        times = times[times < cuts[-1]]
    if len(cuts) < 2:
        raise InputError(
            "The interactions have fewer than three distinct times, so they cannot be cut into a history, "
            "rows to learn from and rows to test on. Drop --time."
        )
    return cuts


def _times(rows: StoredTable, seed: int, share: float, block: range) -> Floats:
    own = rows.slice(block)
    (bounds, items), times = flatten(own["other"]), flatten(own["time"])[1]
    return times[draws(pair_keys(block.start + owners(bounds), items), seed) < share]
