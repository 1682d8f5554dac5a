"""Similarities that another tool has computed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import (
    Floats,
    Ints,
    numbers_in,
    offsets,
    owners,
    pair_keys,
    positions_in,
    run_bounds,
    split_keys,
)
from hybridsim_spark.core.arrow import flatten, lists
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings, setting
from hybridsim_spark.graph.edges import edge_blocks
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.kernels import products
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.tiling import Tiling
from hybridsim_spark.measures.base import LARGEST_NUMBER, ByNumber, Statistics, Survey
from hybridsim_spark.measures.pairwise import Pairwise
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.measures.vectors import Encoder
from hybridsim_spark.measures.weighted_sum import TermContents
from hybridsim_spark.runtime.storage import Part, StoredTable

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from hybridsim_spark.core.arrow import Batches
    from hybridsim_spark.graph.corpus import Corpus


def pair_table(table: Any, corpus: "Corpus", option: str, value: str) -> "DataFrame":
    """Number the ends of an option's table of `src`, `dst` and one more column, which becomes `value`."""
    from hybridsim_spark.graph.cleaning import select_ends

    if not hasattr(table, "schema"):
        raise InputError(f"The option {option} must be a DataFrame with the columns src, dst and {value}.")
    title = f"The {option} option"
    ends = select_ends(table, Settings(), title, value=value)
    numbered = corpus.tasks.stages.keep(corpus.numbering.with_numbers(ends, "src", "dst"))
    corpus.numbering.require_known(numbered, title)
    return numbered


@dataclass(frozen=True)
class Precomputed(ByNumber):
    """Scores from a table. A missing pair is 0, and a vertex with itself is 1 unless given."""

    table: Any = setting(None, "a table of src, dst, score", path=True, columns=("score",))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table is None:
            raise InputError("precomputed needs the option table, with the columns src, dst and score.")

    def fit(self, survey: Survey, corpus: "Corpus", earlier: Statistics | None) -> Statistics:
        from hybridsim_spark.runtime.spark.tasks import Keyed

        blocks = edge_blocks(survey.size, corpus.settings.task_bytes)
        both_ways = pair_table(self.table, corpus, "table", "score").selectExpr(
            "try_cast(value as double) as score",
            "stack(2, src_number, dst_number, dst_number, src_number) as (number, other)",
        )
        rows = Keyed(both_ways.selectExpr(f"number div {len(blocks[0])} as key", "*"), ("number", "other", "score"))
        group = partial(_grouped, corpus.vertices, self.as_distance)
        scores = StoredTable.of(corpus.tasks.run("group the scores by vertex", group, blocks, rows))
        return Statistics({"vertices": survey.size}, {"scores": scores})

    def encoder(self, statistics: Statistics) -> Encoder:
        return partial(_with_scores, statistics.tables["scores"])

    def scorer(self, statistics: Statistics) -> Scorer:
        return _Lookup(statistics.values["vertices"], statistics.tables["scores"].bytes / 12)


def _grouped(vertices: Vertices, at_most_one: bool, block: range, batches: "Batches") -> Part:
    """By vertex: the ascending `other` vertices, itself among them, and the `score` with each."""
    found = [
        (
            pair_keys(batch["number"].to_numpy(), batch["other"].to_numpy()),
            batch["score"].to_numpy(zero_copy_only=False),
        )
        for batch in batches
    ]
    itself = pair_keys(numbers_in(block), numbers_in(block))
    for given, _ in found:
        itself = np.setdiff1d(itself, given[np.equal(*split_keys(given))])
    keys, scores = map(np.concatenate, zip(*found, (itself, np.ones(len(itself))), strict=True))
    order = np.argsort(keys)
    starts = run_bounds(keys[order])[:-1]
    least, most = (extreme.reduceat(scores[order], starts) for extreme in (np.minimum, np.maximum))
    numbers, others = split_keys(keys[order[starts]])
    within = (least >= -LARGEST_NUMBER) & (most <= (1 + 1e-9 if at_most_one else LARGEST_NUMBER))
    for pair in np.flatnonzero(~(within & np.isclose(least, most, rtol=1e-6, atol=1e-6)))[:1]:
        src, dst = vertices.ids(np.array([numbers[pair], others[pair]]))
        raise InputError(
            f'The table option scores "{src}" and "{dst}" from {least[pair]} to {most[pair]}. Give each pair one '
            f"finite score, {'at most 1' if at_most_one else 'within ±1e150'}, the same in both directions."
        )
    bounds = offsets(np.bincount(numbers - block.start, minlength=len(block)))
    return Part.write(pa.record_batch({"other": lists(bounds, others), "score": lists(bounds, most)}))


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
