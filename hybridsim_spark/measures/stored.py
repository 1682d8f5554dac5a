"""Similarities that another tool has computed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, owners, pair_keys, positions_in
from hybridsim_spark.core.arrow import Batches, as_numbers, flatten
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.edges import edge_blocks
from hybridsim_spark.graph.grouping import Arcs, both_ways, by_vertex, shuffled_both_ways
from hybridsim_spark.graph.joining import Values, join_known_ids, pick_ends
from hybridsim_spark.kernels import products
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.tiling import Tiling
from hybridsim_spark.measures.base import LARGEST_NUMBER, ByNumber, Encoder, Statistics, Survey
from hybridsim_spark.measures.pairwise import Pairwise
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.measures.weighted_sum import TermContents
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.storage import Part, StoredTable


def pair_table(table: Any, corpus: Corpus, option: str, column: str, values: Values) -> StoredTable:
    """Number the ends of an option's table of `src`, `dst` and one more column, which `values` gets as `value`."""
    if not isinstance(table, Dataset):
        raise InputError(f"The option {option} must be a table with the columns src, dst and {column}.")
    title = f"The {option} option"
    ends = pick_ends(table, "src", "dst", title, value=column)
    return join_known_ids(ends, ["src", "dst"], corpus.vertices, corpus.runner, title, values)


@dataclass(frozen=True)
class Precomputed(ByNumber):
    """Scores from a table. A missing pair is 0, and a vertex with itself is 1 unless given."""

    table: Any = setting(None, "a table of src, dst, score", path=True, columns=("score",))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table is None:
            raise InputError("precomputed needs the option table, with the columns src, dst and score.")

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        blocks, runner = edge_blocks(survey.size, corpus.settings.task_bytes), corpus.runner
        pairs = pair_table(self.table, corpus, "table", "score", lambda rows: {"score": as_numbers(rows["value"])})
        order = corpus.vertices.order
        group = partial(_grouped, order, self.as_distance)
        arcs = shuffled_both_ways(runner, pairs, blocks, "score")
        scores = runner.map("group the scores by vertex", group, blocks, reads=[order], rows=[arcs])
        return Statistics({"vertices": survey.size}, {"scores": StoredTable.of(scores)})

    def encoder(self, statistics: Statistics) -> Encoder:
        return partial(_with_scores, statistics.tables["scores"])

    def scorer(self, statistics: Statistics) -> Scorer:
        return _Lookup(statistics.values["vertices"], statistics.tables["scores"].bytes / 12)


def _grouped(order: StoredTable, at_most_one: bool, block: range, batches: Batches) -> Part:
    """By vertex: the ascending `other` vertices, itself among them, and the `score` with each."""
    given, itself = list(batches), numbers_in(block)
    for batch in given:
        itself = np.setdiff1d(itself, batch["src"].filter(pc.equal(batch["src"], batch["dst"])))
    arcs = Arcs([*given, *both_ways([block], {"src": itself, "dst": itself, "score": np.ones(len(itself))})], "score")
    least, most = (arcs.merged(extreme, arcs.columns["score"]) for extreme in (np.minimum, np.maximum))
    within = (least >= -LARGEST_NUMBER) & (most <= (1 + 1e-9 if at_most_one else LARGEST_NUMBER))
    for pair in np.flatnonzero(~(within & np.isclose(least, most, rtol=1e-6, atol=1e-6)))[:1]:
        src, dst = order.take(np.array([arcs.src[pair], arcs.dst[pair]]))["id"]
        raise InputError(
            f'The table option scores "{src}" and "{dst}" from {least[pair]} to {most[pair]}. Give each pair one '
            f"finite score, {'at most 1' if at_most_one else 'within ±1e150'}, the same in both directions."
        )
    return Part.write(by_vertex(block, arcs.src, other=arcs.dst, score=most))


def _with_scores(scores: StoredTable, parsed: pa.RecordBatch) -> pa.RecordBatch:
    return scores.take(parsed["number"].to_numpy()).append_column("number", parsed["number"])


class _Lookup(Pairwise):
    """A vertex's content is its number, and its row of the table."""

    def __init__(self, size: int, entries: float) -> None:
        self.size, self.nanoseconds = size, 1 + round(entries / size) / 20

    def pack(self, rows: pa.RecordBatch) -> TermContents:
        scores = SparseRows.build(*flatten(rows["other"]), flatten(rows["score"])[1])
        return TermContents([rows["number"].to_numpy(), Bags(scores, self.size)])

    def matrix(self, left: TermContents, right: TermContents) -> Floats:
        (bounds, others, values), (wanted, columns) = left.parts[1].rows, np.unique(right.parts[0], return_inverse=True)
        scores = np.zeros((len(left), len(wanted) + 1))  # the last column takes the scores that are not wanted
        scores[owners(bounds), positions_in(wanted, others)] = values
        return scores[:, columns]

    def strips(self, queries: TermContents, targets: TermContents, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        """A lookup is the product of a row with the target's unit vector."""
        count = len(targets)
        units = Bags(SparseRows.build(np.arange(count + 1), targets.parts[0]), self.size)
        return products.strips(queries.parts[1].matrix(), units.matrix(), tiling, dtype)

    def paired(self, left: TermContents, left_rows: Ints, right: TermContents, right_rows: Ints) -> Floats:
        bounds, others, values = left.parts[1].rows
        wanted = pair_keys(left_rows, right.parts[0][right_rows])
        return np.append(values, 0)[positions_in(pair_keys(owners(bounds), others), wanted)]
