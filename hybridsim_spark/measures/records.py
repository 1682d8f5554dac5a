"""Measures of categorical and mixed columns."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Floats, Ints, frozen, positions_in
from hybridsim_spark.core.arrow import is_text
from hybridsim_spark.core.columns import find, plain
from hybridsim_spark.core.hashing import hashed
from hybridsim_spark.core.settings import setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.kernels import columnwise, paired
from hybridsim_spark.measures import vocabulary
from hybridsim_spark.measures.base import Cells, Form, Measure, Parsed, Source, Statistics, Survey, is_number
from hybridsim_spark.measures.pairwise import Pairwise
from hybridsim_spark.measures.products import as_records, rectangle
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.measures.text import normalized
from hybridsim_spark.measures.weighted_sum import TermContents
from hybridsim_spark.runtime.storage import Part, StoredTable

log = logging.getLogger(__name__)

NEARLY_UNIQUE = 0.85
RECORD_FORMS = frozenset({Form.TEXT, Form.TEXTS, Form.NUMBERS, Form.RECORD})
TICKS_IN_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def codes_of(column: pa.Array) -> Ints:
    """A 64-bit code for each value, which is 0 for null and NaN."""
    if pa.types.is_floating(column.type):
        return hashed(pc.add(column, pa.scalar(0, column.type)))  # which makes −0 a plain 0
    if is_text(column.type) or pa.types.is_null(column.type):
        return hashed(normalized(column.cast(pa.string())))
    return hashed(column)


def numbers_of(column: pa.Array) -> Floats:
    """Numbers, dates as days or times as seconds, with NaN for null."""
    if pa.types.is_timestamp(column.type):
        return numbers_of(column.cast(pa.int64())) / TICKS_IN_A_SECOND[column.type.unit]
    if pa.types.is_date(column.type):
        return numbers_of(column.cast(pa.date32()).cast(pa.int32()))
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class _Columns(Measure):
    """A measure of columns that are each categorical or numeric."""

    categories: tuple[int, ...] = setting((), "")  # settled: the places of the categorical ones

    def split(self, cells: Cells) -> tuple[Ints, Floats]:
        """Return the (rows, categories) codes and the (rows, other columns) numbers."""
        codes = [codes_of(cells.columns[i]) for i in self.categories]
        numbers = [numbers_of(column) for i, column in enumerate(cells.columns) if i not in self.categories]
        rows = len(cells.ids)
        return np.array(codes, np.int64).reshape(len(codes), rows).T, np.reshape(numbers, (len(numbers), rows)).T


@dataclass(frozen=True)
class ColumnMeasure(_Columns):
    """Numbers and dates are numeric, unless marked."""

    categorical_columns: tuple[str, ...] = setting((), "numeric columns that hold codes")

    def reads_as_text(self, column: str) -> bool:
        return plain(column) in map(plain, self.categorical_columns)

    def settled(self, source: Source, corpus: Corpus) -> "ColumnMeasure":
        content = list(map(corpus.vertices.name_of, corpus.settings.content))
        marked = {find(name, content, "The content") for name in self.categorical_columns}

        def is_numeric(name: str) -> bool:
            kind = corpus.vertices.type_of(name)
            return name not in marked and (is_number(kind) or pa.types.is_date(kind) or pa.types.is_timestamp(kind))

        return replace(self, categories=tuple(i for i, name in enumerate(source.names) if not is_numeric(name)))


@dataclass(frozen=True)
class _Matches(_Columns):
    """The columns are taken in the order: categories, then numbers.

    One tally serves them all. A token is a category's code, or 0 for a number, with the column in its low bits.
    """

    forms = RECORD_FORMS
    categorical, squared = "matching", False  # a subclass sets them, or makes them options

    def worth(self, shares: Floats) -> Floats:
        """What a match counts, on values with these shares of their column."""
        if self.categorical == "matching":
            return np.ones_like(shares)
        return shares**-2.0 if self.categorical == "iof" else 1 - shares ** (2 if self.squared else 1)

    def parse(self, cells: Cells) -> Parsed:
        codes, numbers = self.split(cells)
        cells.refuse(np.isinf(numbers).any(axis=1), "holds an infinite number. Replace it with a null")
        cells.require_finite(np.arange(len(numbers) + 1) * numbers.shape[1], np.nan_to_num(numbers).ravel())
        filled = np.hstack([(codes != 0) & (codes != codes_of(pa.array([""]))), ~np.isnan(numbers)])
        width, count = filled.shape[1], codes.shape[1]
        tokens = (np.hstack([codes, np.zeros(numbers.shape, np.int64)]) << _bits(width)) | np.arange(width)
        values = np.hstack([np.zeros(codes.shape), numbers])
        tally = vocabulary.tally(*np.unique(tokens[filled], return_inverse=True), values[filled])
        rows = as_records(codes=(tokens * filled)[:, :count], numbers=numbers)
        return Parsed(rows, filled.sum(axis=1), 16, tally=tally)

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        assert survey.vocabulary is not None
        if earlier:
            tables = earlier.tables["values"], survey.vocabulary
            kept = corpus.runner.call("keep the shares", _with_kept_holders, *tables)
            return Statistics(earlier.values, {"values": StoredTable.of([kept])})
        names, count = survey.source.names, len(self.categories)
        found = corpus.runner.call("describe the columns", _described, survey.vocabulary, len(names))
        for place, unique, filled in zip(self.categories, found["unique"], found["filled"], strict=False):
            if filled >= 10 and unique > NEARLY_UNIQUE * filled:
                log.warning(
                    'Nearly every value of "%s" is unique, so it matches nothing. Leave it out of the content.',
                    names[place],
                )
        filled = np.maximum(found["filled"][:count], 1)
        largest = self.worth(np.minimum(found["rarest"][:count] / filled, 1)) * (found["filled"][:count] > 0)
        values = {"filled": filled.tolist(), "largest": largest.tolist(), "scales": found["scales"][count:].tolist()}
        return Statistics(values, {"values": survey.vocabulary})

    def encoder(self, statistics: Statistics) -> "_Worths":
        return _Worths(self, statistics)

    def shared(self, pair: Cells, statistics: Statistics) -> dict[str, float]:
        first, second = self.encoder(statistics)(self.parse(pair).rows).to_pylist()
        columns = zip(self.categories, first["codes"], second["codes"], first["worth"], strict=True)
        return {f"{pair.source.names[i]}={pair.columns[i][0]}": worth for i, a, b, worth in columns if a == b and worth}


def _bits(columns: int) -> int:
    return (columns - 1).bit_length()


def _described(tally: StoredTable, width: int) -> dict[str, Any]:
    """By column: the cells that are `filled` and `unique`, the holders of the `rarest` value, and 1 / deviation."""
    filled, unique, scales, rarest = *np.zeros((3, width)), np.full(width, np.inf)
    for batch in tally.batches():
        tokens, holders, means, spreads = (batch[name].to_numpy() for name in ("token", "holders", "mean", "spread"))
        columns, deviations = tokens & ((1 << _bits(width)) - 1), np.sqrt(spreads / holders)
        filled += np.bincount(columns, holders, width)
        unique += np.bincount(columns, holders == 1, width)
        np.minimum.at(rarest, columns, holders)
        varies = deviations > 1e-14 * abs(means)
        scales[columns[varies]] = 1 / deviations[varies]
    return {"filled": filled, "unique": unique, "rarest": rarest, "scales": scales}


def _with_kept_holders(earlier: StoredTable, today: StoredTable) -> Part:
    tokens = today.column("token")
    places = positions_in(earlier.column("token"), tokens)
    holders = np.where(places < len(earlier), np.append(earlier.column("holders"), 0)[places], today.column("holders"))
    return Part.write(pa.record_batch({"token": tokens, "holders": holders}))


@dataclass(frozen=True)
class _Worths:
    """Adds what a match on each code counts, and standardises the numbers. An unseen value has one holder."""

    measure: _Matches
    statistics: Statistics

    @cached_property
    def known(self) -> tuple[Ints, Ints]:
        table = self.statistics.tables["values"]
        return table.column("token"), np.append(table.column("holders"), 1)

    def __call__(self, parsed: pa.RecordBatch) -> pa.RecordBatch:
        values, (tokens, holders) = self.statistics.values, self.known
        codes = rectangle(parsed["codes"], len(values["filled"])).view(np.int64)
        shares = np.minimum(holders[positions_in(tokens, codes)] / values["filled"], 1)
        # Only a value that came after the fit can pass the largest.
        worth = np.minimum(self.measure.worth(shares), values["largest"]) * (codes != 0)
        numbers = rectangle(parsed["numbers"], len(values["scales"])) * values["scales"]
        return as_records(codes=codes, worth=worth, numbers=numbers)


class RecordScorer(Pairwise):
    """A scorer of the list columns `codes`, `worth` and `numbers`."""

    def __init__(self, categories: int, numbers: int) -> None:
        self.widths = {"codes": categories, "worth": categories, "numbers": numbers}
        self.nanoseconds = 1 + 0.2 * categories + (1.5 + 0.3 * numbers if numbers else 0)

    def pack(self, rows: pa.RecordBatch) -> TermContents:
        return TermContents([rectangle(rows[name], width) for name, width in self.widths.items()])


class _Agreement(RecordScorer):
    """A weighted sum of the matches' worth and of the numbers' nearness."""

    def __init__(self, statistics: Statistics, worth_weight: float, number_weight: float, best: float) -> None:
        super().__init__(len(statistics.values["filled"]), len(statistics.values["scales"]))
        self.worth_weight, self.number_weight, self.best = worth_weight, number_weight, best

    def matrix(self, left: TermContents, right: TermContents) -> Floats:
        codes, worth, numbers, other_codes, _, other_numbers = map(frozen, (*left.parts, *right.parts))
        scores = self.worth_weight * columnwise.weighted_matches(codes, worth, other_codes)
        if self.number_weight:
            scores += self.number_weight * columnwise.nearness(numbers, other_numbers)
        return scores

    def paired(self, left: TermContents, left_rows: Ints, right: TermContents, right_rows: Ints) -> Floats:
        codes, worth, numbers, other_codes, _, other_numbers = map(frozen, (*left.parts, *right.parts))
        scores = self.worth_weight * paired.weighted_matches(codes, worth, left_rows, other_codes, right_rows)
        if self.number_weight:
            scores += self.number_weight * paired.nearness(numbers, left_rows, other_numbers, right_rows)
        return scores


@dataclass(frozen=True)
class Matching(_Matches):
    """The number of columns with equal values."""

    normalize: bool = setting(False, "divide by the largest sum that the data allows")

    @property
    def at_most_one(self) -> bool:
        return self.normalize

    def reads_as_text(self, column: str) -> bool:
        return True

    def settled(self, source: Source, corpus: Corpus) -> "Matching":
        return replace(self, categories=tuple(range(len(source.names))))

    def scorer(self, statistics: Statistics) -> Scorer:
        largest = sum(statistics.values["largest"])
        if self.normalize and largest:
            return _Agreement(statistics, 1 / largest, 0.0, best=1.0)
        return _Agreement(statistics, 1.0, 0.0, best=largest)


@dataclass(frozen=True)
class Iof(Matching):
    """Inverse occurrence frequency: a match on a value with the share p counts 1 / p²."""

    categorical = "iof"


@dataclass(frozen=True)
class Goodall(Matching):
    """A match on a value with the share p counts 1 − p."""

    squared: bool = setting(False, "count 1 − p² instead")

    categorical = "goodall"


@dataclass(frozen=True)
class Mixed(_Matches, ColumnMeasure):
    """Categorical and numeric columns together, with nulls allowed."""

    categorical: Literal["matching", "iof", "goodall"] = setting("matching", "what a match counts")
    squared: bool = setting(False, "with goodall, count 1 − p²")
    categorical_weight: float | None = setting(
        None, "the categorical part's weight (else its share of the columns)", within=(0, 1)
    )

    def scorer(self, statistics: Statistics) -> Scorer:
        count, largest = len(self.categories), sum(statistics.values["largest"])
        share = self.categorical_weight
        if share is None:
            share = count / (count + len(statistics.values["scales"]))
        return _Agreement(statistics, share / largest if largest else 0.0, 1 - share, best=1.0)
