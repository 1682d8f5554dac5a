"""Similarities that another tool has computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from hybridsim_spark.arrays import Floats, Ints, distinct
from hybridsim_spark.errors import InputError
from hybridsim_spark.graph.edges import select_ends
from hybridsim_spark.kernels.bags import Bags
from hybridsim_spark.measures.base import Corpus, Fitted, Form, Measure, flatten
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.settings import Settings, setting


def pair_table(table: Any, corpus: Corpus, option: str, value: str) -> DataFrame:
    """Number the ends of an option's table of `src`, `dst` and one more column, which becomes `value`."""
    if not hasattr(table, "schema"):
        raise InputError(f"The option {option} must be a DataFrame with the columns src, dst and {value}.")
    title = f"The {option} option"
    numbered = corpus.vertices.with_numbers(select_ends(table, Settings(), title, value=value), "src", "dst")
    numbered = corpus.stages.keep(numbered)
    corpus.vertices.require_known(numbered, title, "src", "dst")
    return numbered


@dataclass(frozen=True)
class Precomputed(Measure):
    """Scores from a table. A missing pair is 0, and a vertex with itself is 1 unless given."""

    table: Any = setting(None, "a table of src, dst, score", path=True, columns=("score",))

    forms = frozenset(Form)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table is None:
            raise InputError("precomputed needs the option table, with the columns src, dst and score.")

    def fit(self, corpus: Corpus) -> Fitted:
        given = pair_table(self.table, corpus, "table", "score").withColumn(
            "score", F.expr("try_cast(value as double)")
        )
        both_ways = given.selectExpr(
            "src",
            "dst",
            "score",
            "stack(2, src_number, dst_number, dst_number, src_number) as (number, other)",
        )
        pairs = corpus.stages.keep(
            both_ways.groupBy("number", "other").agg(
                F.expr("min(score) as least"),
                F.expr("max(coalesce(score, double('NaN'))) as score"),
                F.expr("min(struct(src, dst)) as ids"),
            )
        )
        limit = 1 + 1e-9 if self.as_distance else 1e150
        for pair in pairs.where(
            f"score > {limit} or least < -1e150 or score - least > 1e-6 * greatest(1, abs(score))"
        ).take(1):
            raise InputError(
                f'The table option scores "{pair.ids.src}" and "{pair.ids.dst}" from {pair.least} to {pair.score}. '
                f"Give each pair one finite score{', at most 1' if self.as_distance else ''}, "
                "the same in both directions."
            )
        lists = pairs.groupBy("number").agg(F.expr("collect_list(struct(bigint(other) as other, score)) as entries"))
        rows = corpus.frame.select("number", "id").join(lists.hint("merge"), "number", "left")
        itself = "array(struct(bigint(number) as other, 1D as score))"
        entries = f"if(array_contains(entries.other, number), entries, concat(coalesce(entries, array()), {itself}))"
        rows = rows.withColumn("entries", F.expr(entries)).selectExpr("number", "id", "entries.other", "entries.score")
        survey = corpus.survey(corpus.stages.keep(rows), size="24 + 20 * size(other)", empty="false")
        return survey.packed_by(_pack, _Lookup(), "other", "score")


@dataclass(frozen=True)
class _Rows:
    """Vertex numbers, each with its row of the table: a bag whose tokens are vertex numbers."""

    numbers: Ints
    scores: Bags

    @classmethod
    def concatenate(cls, parts: Sequence["_Rows"]) -> "_Rows":
        return cls(
            np.concatenate([part.numbers for part in parts]),
            Bags.concatenate([part.scores for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, chosen: Ints | slice) -> "_Rows":
        return _Rows(self.numbers[chosen], self.scores[chosen])


def _pack(batch: pa.RecordBatch) -> _Rows:
    scores = Bags.build(*flatten(batch["other"]), flatten(batch["score"])[1])
    return _Rows(batch["number"].to_numpy().astype(np.int64), scores)


class _Lookup(Scorer):
    def matrix(self, left: _Rows, right: _Rows) -> Floats:
        wanted = distinct(right.numbers)
        found: sparse.csr_array = left.scores.to_matrix(wanted)
        return found.toarray()[:, np.searchsorted(wanted, right.numbers)]
