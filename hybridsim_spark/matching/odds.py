"""The odds that a pair matches, from its evidence alone.

As in Fellegi and Sunter (1969), they are fitted without labels, by expectation–maximisation. The model is a logistic
regression on the last assignment's chances. What teaches it is that a record has one match at most: the runners-up of a
sure match show how the best wrong candidates score.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.optimize import minimize
from scipy.special import expit

from hybridsim_spark.core.arrays import Floats, draws, pair_keys, places_in, positions_in, renumbered, run_bounds
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.graph.grouping import arc_schema, both_ways
from hybridsim_spark.kernels.topk import best_of_rows
from hybridsim_spark.matching.assignment import chances_in
from hybridsim_spark.matching.candidates import Block, blocks_of, keys_of
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.neighborhoods import Graph

# A record's rivals are its candidates after the first two. With the second among them, a wrong first would stand out
# more than a sure match's runner-up does, and pass for right.
LEADERS, RUNNERS_UP = 2, 5
RIVALLED = ("content", "matched", "shared")  # the scores that are set against those of a record's runners-up
SAMPLED = 20_000  # the most records to fit to
UNLIKELY, UNLIKELY_SHARE = 1e-3, 0.125  # of the pairs with a lower chance than that, this share is drawn
# The first weights. A ridge keeps the later ones near these where there are few records.
PRIOR = {"constant": -3.0, "lift": 12.0, "matched": 3.0, "shared": 3.0}
RIDGE = 0.2

Weights = dict[str, float]


@dataclass(frozen=True)
class Evidence:
    graph: Graph
    rivals: StoredTable  # by record: the mean of each score over its runners-up, as in CSLS (Conneau et al., 2018)

    @classmethod
    def of(cls, graph: Graph, blocks: Sequence[Block], linked: bool, runner: Runner) -> "Evidence":
        """`linked` pairs have the scores of their matched neighbours."""
        names, records = RIVALLED[: None if linked else 1], blocks_of(range(graph.size), graph.task_bytes)

        def mirror(block: Block) -> Batches:
            pairs = block.pairs.read()
            return both_ways(records, {name: pairs[name] for name in ("src", "dst", *names)})

        arcs = runner.shuffle("mirror the pairs", mirror, blocks, arc_schema(*names))
        return cls(
            graph,
            StoredTable.of(runner.map("score the runners-up", partial(_rivals, graph, names), records, rows=[arcs])),
        )

    def features(self, pairs: pa.RecordBatch) -> dict[str, Floats]:
        scores = {name: pairs[name].to_numpy() for name in pairs.schema.names}
        records, places = renumbered(np.append(scores.pop("src"), scores.pop("dst")), self.graph.size)
        rivals, degrees = self.rivals.take(records), np.log1p(self.graph.edges.degrees(records))[places].reshape(2, -1)
        found = {
            f"rivals' {name}": rivals[name].to_numpy()[places].reshape(2, -1).mean(axis=0)
            for name in rivals.schema.names
        }
        content, usual = _closeness(self.graph, scores.pop("content")), found["rivals' content"]
        found |= {"constant": np.ones(len(pairs)), "content": content, "content²": content**2}
        found["lift"] = (content - usual) / (np.maximum(1 - usual, 0) + 0.1)
        if self.graph.edges.count:
            found["degrees' gap"] = abs(degrees[0] - degrees[1])
        if "surroundings" in scores:
            found["surroundings"] = scores.pop("surroundings") * degrees.all(axis=0)
        for name, values in scores.items():
            found |= {name: np.nan_to_num(values)} | (
                {f"{name} missing": np.isnan(values)} if name.startswith("column") else {}
            )
        return found

    def log_odds(self, weights: Weights, pairs: pa.RecordBatch) -> Floats:
        # Not by BLAS, whose sums would depend on the block.
        terms = (weights.get(name, 0) * values for name, values in self.features(pairs).items())
        return sum(terms, np.zeros(len(pairs)))

    def fit(self, blocks: Sequence[Block], chances: StoredTable, start: Weights, seed: int, runner: Runner) -> Weights:
        draw = partial(self._examples, chances, SAMPLED / blocks[-1].numbers.stop, seed)
        examples = StoredTable.of(
            runner.map("draw the examples", draw, blocks, reads=[self.graph.edges, self.rivals, chances])
        )
        weights = runner.call("fit the odds", _fitted, examples, start)
        runner.drop(examples)
        return weights

    def _examples(self, chances: StoredTable, share: float, seed: int, block: Block) -> Part:
        pairs = block.pairs.read()
        keys = keys_of(pairs)
        likely, values = chances_in(chances, block.numbers)
        chance = np.append(values, 0)[positions_in(likely, keys)]
        shares = np.where(chance < UNLIKELY, UNLIKELY_SHARE if len(chances) > SAMPLED / 4 else 1, 1)
        drawn = (draws(keys >> 32, seed) < share) & (draws(keys, seed + 1) < shares)
        columns = {"chance": chance[drawn], "count": 1 / shares[drawn]}
        return Part.write(pa.record_batch(columns | self.features(pairs.filter(drawn))))


def _closeness(graph: Graph, scores: Floats) -> Floats:
    """Content scores as similarities of at most about 1."""
    return 1 / (1 + scores) if graph.scorer.distance else scores / (graph.scorer.best or 1)


def _rivals(graph: Graph, names: Sequence[str], block: range, batches: Batches) -> Part:
    src, dst, *columns = columns_of(batches, src=np.int32, dst=np.int32, **dict.fromkeys(names, np.float64))
    order, means = np.argsort(pair_keys(src, dst)), {}
    rows = src[order] - block.start
    for name, values in zip(names, columns, strict=True):
        values = _closeness(graph, values[order]) if name == "content" else values[order]
        best = best_of_rows(run_bounds(rows), values, LEADERS + RUNNERS_UP)
        others = best[places_in(run_bounds(rows[best])) >= LEADERS]
        means[name] = np.bincount(rows[others], values[others], len(block)) / RUNNERS_UP
    return Part.write(pa.record_batch(means))


def _fitted(examples: StoredTable, start: Weights) -> Weights:
    _, _, *names = examples.batch(0).schema.names
    chances, counts = examples.column("chance"), examples.column("count")
    features = np.array([examples.column(name) for name in names], np.float64)
    prior, first = (np.array([weights.get(name, 0.0) for name in names]) for weights in (PRIOR, start))

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds, gap = weights @ features, weights - prior
        value = counts @ (np.logaddexp(0, odds) - chances * odds) + RIDGE / 2 * gap @ gap
        return value, features @ (counts * (expit(odds) - chances)) + RIDGE * gap

    def curvature(weights: Floats) -> Floats:
        fitted = expit(weights @ features)
        return (features * (counts * fitted * (1 - fitted))) @ features.T + RIDGE * np.eye(len(names))

    found = minimize(
        loss, first, jac=True, hess=curvature, method="trust-exact", options={"gtol": 0.5, "initial_trust_radius": 10}
    )
    return dict(zip(names, found.x.round(3).tolist(), strict=True))
