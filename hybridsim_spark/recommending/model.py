"""Gradient-boosted trees that tell a hidden edge from a pair with no edge.

They are fitted to a case-control sample: all hidden edges of some vertices, and a known share of their other
pairs. Adding the logarithm of that share to the trees' log-odds gives the log-odds among all pairs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import logit

from hybridsim_spark.core.arrays import Floats, Ints, distinct, draws, numbers_in, offsets, pair_keys, split_keys
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.kernels.trees import MOST_LEAVES, Trees, summed_leaves
from hybridsim_spark.recommending.features import CANDIDATES, Described, Sources, View, mean_degree
from hybridsim_spark.recommending.folds import FOLDS
from hybridsim_spark.runtime.runner import Runner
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


def training_vertices(edges: Edges, sources: range) -> int:
    degree = max(mean_degree(edges, sources), 1e-9)
    return math.ceil(min(TRAINING_VERTICES * min(max(1, 2 / degree), MOST_SPARSITY), POSITIVES * FOLDS / degree))


def training_folds(edges: Edges, sources: range) -> int:
    """As many as give that many vertices."""
    return min(FOLDS - 1, math.ceil(training_vertices(edges, sources) / len(sources)))


@dataclass(frozen=True)
class Model:
    trees: Trees
    shares: tuple[float, float]  # of the pairs with no edge, that were drawn: of other pairs, and of candidates
    examples: int
    hidden_edges: int  # among the examples, from either end

    def log_odds(self, pairs: Described) -> Floats:
        sampling = np.log(self.shares)[pairs.is_candidate.astype(np.intp)]
        return summed_leaves(self.trees, pairs.features) + sampling + pairs.prior


class ByVotes:
    """For want of examples: a pair's chance is taken to be its share of the walks' votes."""

    def log_odds(self, pairs: Described) -> Floats:
        return logit(pairs.features[0].astype(np.float64).clip(0, 1))


@dataclass(frozen=True)
class Training:
    views: Sequence[View]
    seed: int

    def model(self, blocks: Sequence[range], runner: Runner) -> Model | None:
        """Take the blocks of the sources."""
        with runner.step("learn"):
            items = list(product(range(len(self.views)), blocks))
            parts = chain.from_iterable(runner.map("draw the examples", self.examples, items, reads=[self.views]))
            examples = StoredTable.of(parts)
            return runner.call("fit the trees", self.fit, examples) if len(examples) else None

    def notes(self, model: Model) -> dict[str, int]:
        return {"folds": len(self.views), "examples": model.examples, "hidden_edges": model.hidden_edges}

    def examples(self, item: tuple[int, range]) -> list[Part]:
        """Describe the drawn pairs of one view and block."""
        view, numbers = self.views[item[0]], numbers_in(item[1])
        seed = self.seed + 1000 * (1 + item[0])
        drawn = numbers[Sample(seed, self._vertices / len(self.views) / len(view.sources))(numbers)]
        if view.sources != view.targets:  # every user that gets a list has an item
            drawn = drawn[view.edges.degrees(drawn) > 0]
        return [Part.write(self._examples(sources, seed)) for sources in view.batches(drawn)]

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
        first = self.views[0]
        return min(training_vertices(first.known, first.sources), len(self.views) * len(first.sources))

    @property
    def _shares(self) -> tuple[float, float]:
        size = len(self.views[0].targets)
        return 1 / size, min(1.0, NEGATIVES / (self._vertices * min(CANDIDATES, size)))

    def _examples(self, sources: Sources, seed: int) -> pa.RecordBatch:
        view, candidates = sources.view, sources.candidates
        hidden = view.hidden(sources.numbers)
        drawn = candidates[draws(candidates, seed) < self._shares[1]]
        keys = distinct(np.concatenate([hidden, drawn, np.setdiff1d(self._strangers(sources, seed), candidates)]))
        # A target that has no known edge may be new rather than unwanted, so it is no example of either.
        keys = keys[view.new_ends(view.known, *split_keys(keys)) == 0]
        features, is_candidate, _ = sources.describe(keys)
        rows = pa.FixedSizeListArray.from_arrays(features.T.ravel(), len(features))
        return pa.record_batch({"features": rows, "is_candidate": is_candidate, "hidden": np.isin(keys, hidden)})

    def _strangers(self, sources: Sources, seed: int) -> Ints:
        """One pair for each vertex, drawn among all others, so that any pair can be scored."""
        view, src = sources.view, sources.numbers
        dst = len(view.targets) * draws(pair_keys(src, np.zeros_like(src)), seed + 1)
        keys = pair_keys(src, dst.astype(np.int32))
        return keys[Rules.everyone(len(view.edges.table), view.edges).allow(*split_keys(keys))]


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
