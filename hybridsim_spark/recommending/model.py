"""Gradient-boosted trees that tell a hidden edge from a pair with no edge.

They are fitted to a case-control sample: all hidden edges of some vertices, and a known share of their other
pairs. Adding the logarithm of that share to the trees' log-odds gives the log-odds among all pairs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, distinct, draws, numbers_in, offsets, pair_keys, split_keys
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold
from hybridsim_spark.kernels.trees import MOST_LEAVES, Trees, summed_leaves
from hybridsim_spark.recommending.features import CANDIDATES, Described, Sources, View
from hybridsim_spark.recommending.folds import FOLDS
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.rules import Rules, Sample

TRAINING_VERTICES = 24_000  # over all folds
MOST_SPARSITY = 10  # with fewer edges than vertices, up to so many times more are drawn
POSITIVES = 100_000  # about the most hidden edges that they may have
NEGATIVES = 120_000  # the most that are drawn among their candidates
LEAST_EXAMPLES = 100  # of hidden edges among the candidates, and of other candidates
BOOSTING = {
    "max_iter": 100,
    "learning_rate": 0.12,
    "max_leaf_nodes": 16,
    "min_samples_leaf": 30,
    "l2_regularization": 20.0,
    "max_bins": 63,
    "max_features": 0.3,
    "early_stopping": False,
}


def training_vertices(edges: Edges) -> int:
    enough = TRAINING_VERTICES * min(max(1, 2 / edges.mean_degree), MOST_SPARSITY)
    return math.ceil(min(enough, POSITIVES * FOLDS / edges.mean_degree))


@dataclass(frozen=True)
class Model:
    trees: Trees
    shares: tuple[float, float]  # of the pairs with no edge, that were drawn: of other pairs, and of candidates
    examples: int
    hidden_edges: int  # among the examples, from either end

    def log_odds(self, pairs: Described) -> Floats:
        return summed_leaves(self.trees, pairs.features) + np.log(self.shares)[pairs.is_candidate.astype(np.intp)]


@dataclass(frozen=True)
class Training:
    edges: Edges  # all of them
    views: Sequence[tuple[Fold, View]]  # each with the fold that it is to find
    seed: int

    def examples(self, item: tuple[int, range]) -> list[Part]:
        """Describe the drawn pairs of one view and block."""
        (fold, view), numbers = self.views[item[0]], numbers_in(item[1])
        seed = self.seed + 1000 * (1 + item[0])
        drawn = numbers[Sample(seed, self._vertices / len(self.views) / view.graph.size)(numbers)]
        return [Part.write(self._examples(sources, fold, seed)) for sources in view.batches(drawn)]

    def fit(self, examples: StoredTable) -> Model | None:
        """None if there is too little to learn from."""
        # Imported here, as it takes a second and only this one task needs it.
        from sklearn.ensemble import HistGradientBoostingClassifier
        from threadpoolctl import threadpool_limits

        hidden, is_candidate = examples.column("hidden"), examples.column("is_candidate")
        if np.bincount(hidden[is_candidate], minlength=2).min() < LEAST_EXAMPLES:
            return None
        values = np.concatenate([batch["features"].flatten() for batch in examples.batches()])
        features = values.reshape(len(hidden), -1)
        with threadpool_limits(1):  # a task has one core, and threads would change the order of the sums
            classifier = HistGradientBoostingClassifier(**BOOSTING, random_state=self.seed).fit(features, hidden)
        return Model(as_trees(classifier), self._shares, len(hidden), int(hidden.sum()))

    @property
    def _vertices(self) -> int:
        return min(training_vertices(self.edges), len(self.views) * len(self.edges.table))

    @property
    def _shares(self) -> tuple[float, float]:
        size = len(self.edges.table)
        return 1 / size, min(1.0, NEGATIVES / (self._vertices * min(CANDIDATES, size)))

    def _examples(self, sources: Sources, fold: Fold, seed: int) -> pa.RecordBatch:
        hidden, candidates = fold.hides(self.edges, sources.numbers), sources.candidates
        drawn = candidates[draws(candidates, seed) < self._shares[1]]
        keys = distinct(np.concatenate([hidden, drawn, np.setdiff1d(self._strangers(sources, seed), candidates)]))
        features, is_candidate = sources.describe(keys)
        rows = pa.FixedSizeListArray.from_arrays(features.T.ravel(), len(features))
        return pa.record_batch({"features": rows, "is_candidate": is_candidate, "hidden": np.isin(keys, hidden)})

    def _strangers(self, sources: Sources, seed: int) -> Ints:
        """One pair for each vertex, drawn among all others, so that any pair can be scored."""
        graph, src = sources.view.graph, sources.numbers
        keys = pair_keys(src, (graph.size * draws(pair_keys(src, np.zeros_like(src)), seed + 1)).astype(np.int32))
        return keys[Rules.everyone(graph.size, graph.edges).allow(*split_keys(keys))]


def as_trees(classifier: Any) -> Trees:
    """It has no public form of its trees. Its own `decision_function` takes 5.7 µs a candidate, and ours 0.2 µs."""
    trees = [predictor.nodes for (predictor,) in classifier._predictors]
    splits, leaves = [], np.zeros((len(trees), MOST_LEAVES))

    def visit(tree: int, place: int, first: int) -> int:
        """Number a node's leaves from `first`, and return the next number."""
        node = trees[tree][place]
        if node["is_leaf"]:
            leaves[tree, first] = node["value"]
            return first + 1
        middle = visit(tree, node["left"], first)
        splits.append((node["feature_idx"], node["num_threshold"], 2**MOST_LEAVES - 1 - (2**middle - 2**first)))
        return visit(tree, node["right"], middle)

    bounds = offsets(np.array([visit(tree, 0, 0) - 1 for tree in range(len(trees))]))
    leaves[0] += classifier._baseline_prediction.item()
    features, thresholds, masks = np.array(splits, np.float64).reshape(-1, 3).T
    # Rounded down, a threshold parts float32 values just as it did.
    narrow = thresholds.astype(np.float32)
    narrow = np.where(narrow > thresholds, np.nextafter(narrow, np.float32(-np.inf)), narrow)
    return Trees(bounds, features.astype(np.int64), narrow, masks.astype(np.uint32), leaves)
