"""Buckets for sparse content: a vertex's heaviest tokens, or its MinHash bands."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, frozen, owners, pair_keys, scramble
from hybridsim_spark.core.arrow import flatten, lists
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.buckets import as_codes, compare_sparse, heaviest
from hybridsim_spark.kernels.hashing import min_hash_keys
from hybridsim_spark.kernels.lanes import WIDTH, aligned_zeros
from hybridsim_spark.kernels.leaders import Leaders
from hybridsim_spark.kernels.overlap import LaneTable
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.scorer import Space
from hybridsim_spark.runtime.storage import StoredTable
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.pairs import content_scores
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search.buckets import Blocking, BucketJoin, Members

SKETCH = 64  # tokens
USEFUL_HOLDERS = 400  # a token with more is no likelier to make a good bucket
CHAMPIONS = 64  # of a token, that join every piece of its bucket


@dataclass(frozen=True)
class Sketcher:
    """A vertex's sketch is its heaviest tokens that some other vertex holds too, in the order that it joins buckets."""

    kept: Floats  # a factor for each token's weight, to choose by; empty where all are 1
    joined: Floats  # and one to order by

    @classmethod
    def of(cls, space: Space, size: int) -> "Sketcher":
        if space.vocabulary is None or len(space.vocabulary) != space.width:
            return cls(frozen(np.empty(0)), frozen(np.empty(0)))
        holders = space.vocabulary.column("holders")
        # All tokens of a set weigh the same, though a rare one says more. But one that hardly any other
        # vertex holds is mostly chance, and would waste a bucket.
        rarity = np.log1p(size / holders) if space.kind == "sets" else np.ones(len(holders))
        reach = np.log(np.minimum(holders, USEFUL_HOLDERS))
        return cls(frozen((holders > 1) * (1 + rarity / 1000)), frozen(rarity * reach))

    def __call__(self, rows: Matrix) -> pa.RecordBatch:
        chosen = SparseRows.build(*heaviest(SparseRows.of(rows), self.kept, SKETCH))
        bounds, tokens, weights = heaviest(chosen, self.joined, SKETCH)
        return pa.record_batch({"tokens": lists(bounds, tokens), "weights": lists(bounds, weights)})


@dataclass
class HeavyTokens(Blocking):
    """A vertex joins a bucket for each of some of its sketch's tokens. The proxy is the product of two sketches."""

    table: StoredTable
    width: int
    buckets: int
    largest: int
    seed: int

    name = "heavy tokens"

    @property
    def member_bytes(self) -> int:  # type: ignore[override]
        return self.table.bytes // len(self.table)

    @property
    def champions(self) -> int:  # type: ignore[override]
        return min(CHAMPIONS, self.largest // 4)

    def assign(self, numbers: Ints) -> Members:
        bounds, tokens, weights = self._rows(numbers).rows
        rows = owners(bounds)
        ranks = np.arange(len(rows)) - bounds[rows]
        chosen = np.flatnonzero(ranks < self.buckets)
        rows, ranks, place = rows[chosen], ranks[chosen], np.zeros(len(chosen), np.uint64)
        for rank in range(4):  # the heaviest of its other tokens, in 16 bits each
            entries = np.minimum(bounds[rows] + rank + (ranks <= rank), bounds[rows + 1] - 1)
            place = place << np.uint64(16) | scramble(tokens[entries], self.seed) >> np.uint64(48)
        return Members(tokens[chosen], place.view(np.int64), numbers[rows], weights[chosen])

    def compare(self, numbers: Ints, bounds: Ints, join: BucketJoin) -> Leaders:
        codes, scales = as_codes(self._rows(numbers).rows)
        return _best(codes, scales, self.width, numbers, bounds, join)

    def proxies(self, src: Ints, dst: Ints) -> Floats:
        return self._rows(src).matrix().multiply(self._rows(dst).matrix()).sum(axis=1)

    def _rows(self, numbers: Ints) -> Bags:
        rows = self.table.take(numbers)
        return Bags(SparseRows(*map(frozen, (*flatten(rows["tokens"]), flatten(rows["weights"])[1]))), self.width)


@dataclass
class MinHashBands(Blocking):
    """Banding (Indyk and Motwani, 1998), for sets. The proxy is the content score."""

    graph: Graph
    bands: int
    rows: int
    largest: int
    seed: int

    name = "MinHash bands"

    @property
    def member_bytes(self) -> int:  # type: ignore[override]
        return self.graph.content.row_bytes

    def assign(self, numbers: Ints) -> Members:
        sets: Bags = self.graph.content[numbers]
        keys = min_hash_keys(sets.rows, self.bands + 1, self.rows, self.seed)[sets.lengths > 0]
        bucket = pair_keys(np.arange(self.bands), keys[:, :-1]).ravel()
        number = np.repeat(numbers[sets.lengths > 0], self.bands)
        # By the next band's key, and then at random: equal contents fall into other pieces in every band.
        chance = scramble(bucket + (number.astype(np.int64) << 20), self.seed) >> np.uint64(32)
        return Members(bucket, pair_keys(keys[:, 1:].ravel(), chance.astype(np.int64)), number)

    def compare(self, numbers: Ints, bounds: Ints, join: BucketJoin) -> Leaders:
        sets: Bags = self.graph.content[numbers]
        rows = sets.rows._replace(values=np.empty(0, np.int32))  # the type in which shared tokens are counted
        return _best(rows, sets.squares, sets.width, numbers, bounds, join)

    def proxies(self, src: Ints, dst: Ints) -> Floats:
        scores = content_scores(self.graph, self.graph.content, src, dst)
        return 1 - scores if self.graph.scorer.distance else scores


def _best(rows: SparseRows, sizes: Floats, width: int, numbers: Ints, bounds: Ints, join: BucketJoin) -> Leaders:
    table = aligned_zeros(min(WIDTH * np.diff(rows.bounds).max(), width) + 1, WIDTH, np.int8)
    loaded, leaders = (
        LaneTable(table, np.zeros(width, np.int32), np.ones(WIDTH, np.float32)),
        join.leaders(len(numbers)),
    )
    compare_sparse(rows, sizes, bounds, loaded, join.rules.roles(numbers), leaders)
    return leaders


def jaccard_threshold(selection: Selection) -> float:
    assert selection.threshold is not None
    return 1 - selection.threshold if selection.distance else selection.threshold


def banding(selection: Selection, settings: Settings) -> tuple[int, int]:
    """The bands and rows of MinHash under a threshold.

    b bands of r rows miss a pair that scores t with the probability (1 − tʳ)ᵇ. That is held to a fifth of
    what the target recall allows, with as many rows as the bands allow.
    """
    agreement, miss = min(jaccard_threshold(selection), 1 - 1e-9), max(1 - settings.target_recall, 1e-4) / 5

    def needed(rows: int) -> float:
        return math.log(miss) / math.log1p(-max(agreement**rows, 1e-12))

    most = settings.bands or 40
    rows = settings.rows or max([1, *(rows for rows in range(1, 25) if needed(rows) <= most)])
    return settings.bands or min(math.ceil(needed(rows)), 160 if settings.rows else most), rows
