"""Measures of time series and of sequences of letters or items."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from hybridsim_spark.arrays import Floats
from hybridsim_spark.measures.base import (
    NOT_FINITE,
    NULL_UNDER_DISTANCE,
    Corpus,
    Fitted,
    Form,
    Measure,
    flatten,
    not_finite,
    objects,
    optional,
)
from hybridsim_spark.measures.scorer import Content, Scorer
from hybridsim_spark.settings import setting


@dataclass(frozen=True)
class Dtw(Measure):
    """Dynamic time warping: the distance of two series once their timing is aligned."""

    window: int | None = setting(None, "the most steps by which one series may lead", within=(0, math.inf))
    normalize: bool = setting(False, "z-score each series, which removes shift and scale")

    forms = frozenset({Form.VECTOR, Form.INTEGERS, Form.NUMBERS})
    distance = True

    def __post_init__(self) -> None:
        super().__post_init__()
        optional("dtaidistance.dtw", "series")

    def fit(self, corpus: Corpus) -> Fitted:
        value = f"array({', '.join(corpus.columns)})" if corpus.form is Form.NUMBERS else corpus.columns[0]
        survey = corpus.survey(
            corpus.frame.selectExpr("number", "id", f"cast({value} as array<double>) as series"),
            size="128 + 8 * size(series)",
            empty="false",
            faults=[
                ("series is null", NULL_UNDER_DISTANCE),
                (
                    "size(series) = 0",
                    "is an empty series, which cannot be aligned. Fill it in, or drop the vertex",
                ),
                (not_finite("series"), NOT_FINITE),
            ],
            length=F.avg(F.size("series")),
        )
        return survey.packed_by(self._pack, _Warping(self.window, survey.found.length), "series")

    def _pack(self, batch: pa.RecordBatch) -> Content:
        bounds, values = flatten(batch["series"])
        series = [part.copy() for part in np.split(values, bounds[1:-1])]
        if self.normalize:
            series = [(part - part.mean()) / part.std() if np.ptp(part) else np.zeros(len(part)) for part in series]
        return objects(series)


class _Warping(Scorer):
    distance = True
    best = 0.0

    def __init__(self, window: int | None, length: float) -> None:
        # The library counts the diagonal as part of the window.
        self.window = None if window is None else window + 1
        self.nanoseconds = 200 + 3 * length * min(length, 2 * (self.window or length))

    def matrix(self, left: Content, right: Content) -> Floats:
        block = (0, len(left)), (len(left), len(left) + len(right))
        flat = optional("dtaidistance.dtw", "series").distance_matrix(
            [*left, *right], block=block, window=self.window, compact=True, use_c=True, parallel=False
        )
        return np.array(flat).reshape(len(left), len(right))


@dataclass(frozen=True)
class _Edits(Measure):
    forms = frozenset({Form.TEXT, Form.TEXTS, Form.TOKENS, Form.INTEGERS})

    def __post_init__(self) -> None:
        super().__post_init__()
        optional("rapidfuzz", "sequences")

    def reads_as_text(self, column: str) -> bool:
        return True

    def _fit(self, corpus: Corpus, metric: str, function: str) -> Fitted:
        first, names = corpus.columns[0], ", ".join(corpus.columns)
        if corpus.form in (Form.TEXT, Form.TEXTS):
            value, length = f"if(coalesce({names}) is null, null, concat_ws(' ', {names}))", "length(items)"
        else:
            value, length = f"transform({first}, item -> xxhash64(item))", "size(items)"
        length = f"greatest(0, {length})"
        survey = corpus.survey(
            corpus.frame.selectExpr("number", "id", f"{value} as items"),
            size=f"64 + {length} * {1 if 'length' in length else 40}",
            empty=f"{length} = 0",
            faults=[("items is null", NULL_UNDER_DISTANCE)] if self.distance else [],
            length=F.expr(f"avg({length})"),
        )
        return survey.packed_by(_pack_items, _Fuzz(metric, function, self.distance, survey.found.length), "items")


def _pack_items(batch: pa.RecordBatch) -> Content:
    return objects([items or "" for items in batch["items"].to_pylist()])


@dataclass(frozen=True)
class Edit(_Edits):
    """Levenshtein: the fewest insertions, deletions and substitutions."""

    normalize: bool = setting(False, "divide by the longer length")

    distance = True

    def fit(self, corpus: Corpus) -> Fitted:
        return self._fit(corpus, "Levenshtein", "normalized_distance" if self.normalize else "distance")


@dataclass(frozen=True)
class Lcs(_Edits):
    """The longest common subsequence over the longer length."""

    def fit(self, corpus: Corpus) -> Fitted:
        return self._fit(corpus, "LCSseq", "normalized_similarity")


class _Fuzz(Scorer):
    def __init__(self, metric: str, function: str, distance: bool, length: float) -> None:
        self.metric, self.function, self.distance = metric, function, distance
        self.best = 0.0 if distance else 1.0
        # Up to 64 items, the library compares several pairs in one SIMD word.
        self.nanoseconds = 10 + length if length < 48 else 100 + 0.7 * length * math.ceil(length / 64)

    def matrix(self, left: Content, right: Content) -> Floats:
        library: Any = optional("rapidfuzz", "sequences")
        function = getattr(getattr(library.distance, self.metric), self.function)
        scores = library.process.cdist(list(left), list(right), scorer=function, dtype=np.float64)
        if not self.distance:
            scores[[not items for items in left]] = 0  # the library finds two empty sequences alike
        return scores
