"""Measures of time series and of sequences of letters or items."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, offsets
from hybridsim_spark.core.arrow import flatten, lists
from hybridsim_spark.core.settings import setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.measures.base import Cells, Form, Measure, Parsed, Statistics, Survey, lengths_of, optional
from hybridsim_spark.measures.features import as_vectors, joined_text
from hybridsim_spark.measures.pairwise import Pairwise
from hybridsim_spark.measures.records import codes_of, numbers_of
from hybridsim_spark.measures.scorer import Content, Scorer, objects
from hybridsim_spark.measures.text import normalized


@dataclass(frozen=True)
class SequenceMeasure(Measure):
    """Its one statistic is the mean `length`, for the cost of a score."""

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        return Statistics({"length": survey.entries / survey.size})


@dataclass(frozen=True)
class Dtw(SequenceMeasure):
    """Dynamic time warping: the distance of two series once their timing is aligned."""

    window: int | None = setting(None, "the most steps by which one series may lead", within=(0, math.inf))
    normalize: bool = setting(False, "z-score each series, which removes shift and scale")

    forms = frozenset({Form.VECTOR, Form.INTEGERS, Form.NUMBERS})
    distance = True

    def __post_init__(self) -> None:
        super().__post_init__()
        optional("dtaidistance.dtw", "series")

    def parse(self, cells: Cells) -> Parsed:
        column = as_vectors(cells.columns) if cells.source.form is Form.NUMBERS else cells.columns[0]
        lengths = lengths_of(column)
        cells.refuse_nulls(column.is_null())
        cells.refuse(lengths == 0, "is an empty series, which cannot be aligned. Fill it in, or drop the vertex")
        bounds, values = offsets(lengths), numbers_of(column.flatten()).copy()
        cells.require_finite(bounds, values)
        for start, stop in pairwise(bounds) if self.normalize else ():
            series = values[start:stop]
            series[:] = (series - series.mean()) / series.std() if np.ptp(series) else 0
        return Parsed(pa.record_batch({"series": lists(bounds, values)}), lengths)

    def scorer(self, statistics: Statistics) -> Scorer:
        return _Warping(self.window, statistics.values["length"])


class _Warping(Scorer):
    distance = True
    best = 0.0
    holds_gil = True  # the library does, even in its C code

    def __init__(self, window: int | None, length: float) -> None:
        # The library counts the diagonal as part of the window, and takes a C integer.
        self.window = None if window is None else min(window, 2**30) + 1
        self.nanoseconds = 200 + 3 * length * min(length, 2 * (self.window or length))

    def pack(self, rows: pa.RecordBatch) -> Content:
        """The library wants arrays that it could write to, and none that is empty, as a blank field's is."""
        bounds, values = flatten(rows["series"])
        values = values.copy()
        return objects([values[start:stop] if stop > start else np.zeros(1) for start, stop in pairwise(bounds)])

    def matrix(self, left: Content, right: Content) -> Floats:
        if not len(left) or not len(right):
            return np.empty((len(left), len(right)))
        block = (0, len(left)), (len(left), len(left) + len(right))
        flat = optional("dtaidistance.dtw", "series").distance_matrix(
            [*left, *right], block=block, window=self.window, compact=True, use_c=True, parallel=False
        )
        return np.array(flat).reshape(len(left), len(right))


@dataclass(frozen=True)
class _Edits(SequenceMeasure):
    forms = frozenset({Form.TEXT, Form.TEXTS, Form.TOKENS, Form.INTEGERS})

    def __post_init__(self) -> None:
        super().__post_init__()
        optional("rapidfuzz", "sequences")

    def reads_as_text(self, column: str) -> bool:
        return True

    def parse(self, cells: Cells) -> Parsed:
        is_text = cells.source.form in (Form.TEXT, Form.TEXTS)
        items = normalized(joined_text(cells.columns, " ")) if is_text else cells.columns[0]
        if self.distance:
            cells.refuse_nulls(items.is_null())
        lengths = lengths_of(items)
        if not is_text:
            items = lists(offsets(lengths), codes_of(items.flatten()))
        return Parsed(pa.record_batch({"items": items}), lengths, 1 if is_text else 40)


@dataclass(frozen=True)
class Edit(_Edits):
    """Levenshtein: the fewest insertions, deletions and substitutions."""

    normalize: bool = setting(False, "divide by the longer length")

    distance = True

    def scorer(self, statistics: Statistics) -> Scorer:
        function = "normalized_distance" if self.normalize else "distance"
        return _Fuzz("Levenshtein", function, True, statistics.values["length"])


@dataclass(frozen=True)
class Lcs(_Edits):
    """The longest common subsequence over the longer length."""

    def scorer(self, statistics: Statistics) -> Scorer:
        return _Fuzz("LCSseq", "normalized_similarity", False, statistics.values["length"])


class _Fuzz(Pairwise):
    """The library finds two empty sequences alike, so a similarity is set to 0 there."""

    def __init__(self, metric: str, function: str, distance: bool, length: float) -> None:
        self.metric, self.function, self.distance = metric, function, distance
        self.best = 0.0 if distance else 1.0
        # Up to 64 items, the library compares several pairs in one SIMD word.
        self.nanoseconds = 10 + length if length < 48 else 100 + 0.7 * length * math.ceil(length / 64)

    def pack(self, rows: pa.RecordBatch) -> Content:
        return objects([items or "" for items in rows["items"].to_pylist()])

    def matrix(self, left: Content, right: Content) -> Floats:
        return self._scores("cdist", left, right)

    def paired(self, left: Content, left_rows: Ints, right: Content, right_rows: Ints) -> Floats:
        return self._scores("cpdist", left[left_rows], right[right_rows])

    def _scores(self, process: str, left: Content, right: Content) -> Floats:
        library: Any = optional("rapidfuzz", "sequences")
        function = getattr(getattr(library.distance, self.metric), self.function)
        scores = getattr(library.process, process)(left.tolist(), right.tolist(), scorer=function, dtype=np.float64)
        if not self.distance:
            scores[~left.astype(bool)] = 0
        return scores
