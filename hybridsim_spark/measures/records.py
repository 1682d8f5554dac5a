"""Measures of categorical and mixed columns."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hybridsim_spark.arrays import Floats
from hybridsim_spark.columns import find, plain, steady
from hybridsim_spark.kernels import columnwise
from hybridsim_spark.measures.base import Corpus, Fitted, Form, Measure, Survey, rectangle
from hybridsim_spark.measures.scorer import Content, Scorer
from hybridsim_spark.settings import setting

log = logging.getLogger(__name__)

NEARLY_UNIQUE = 0.85
RECORD_FORMS = frozenset({Form.TEXT, Form.TEXTS, Form.NUMBERS, Form.RECORD})


def number_of(name: str, kind: T.DataType) -> str | None:
    """SQL for a column as a double, with null for NaN; None if the column is no number or date."""
    if isinstance(kind, T.NumericType):
        return f"nanvl(double({name}), null)"
    if isinstance(kind, T.DateType):
        return f"double(unix_date({name}))"
    if isinstance(kind, T.TimestampType | T.TimestampNTZType):
        return f"double(cast({name} as timestamp))"
    return None


def code_of(name: str, kind: T.DataType) -> str:
    """SQL for a category's 64-bit code, which is null for null and NaN."""
    value = f"nanvl({name}, null)" if isinstance(kind, T.FloatType | T.DoubleType) else name
    return f"if({value} is null, null, xxhash64({value}))"


def split_columns(corpus: Corpus, categorical: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return SQL for the codes of the categorical columns and for the numbers of the others, by user's name."""
    marked = {find(name, corpus.settings.content, "The content") for name in categorical}
    codes, numbers = {}, {}
    for name, alias, kind in zip(corpus.settings.content, corpus.columns, corpus.kinds, strict=True):
        if name not in marked and (number := number_of(alias, kind)):
            numbers[name] = number
        else:
            codes[name] = code_of(alias, kind)
    return codes, numbers


def array_of(items: Sequence[str], kind: str) -> Column:
    return F.expr(f"cast(array({', '.join(items)}) as array<{kind}>)")


@dataclass(frozen=True)
class RecordScorer(Scorer):
    """A weighted sum of the matches' worth and of the numbers' nearness."""

    worth_weight: float
    number_weight: float
    best: float | None

    def matrix(self, left: Content, right: Content) -> Floats:
        codes, worth, numbers = (np.ascontiguousarray(left[name]) for name in ("codes", "worth", "numbers"))
        scores = columnwise.weighted_matches(codes, worth * self.worth_weight, np.ascontiguousarray(right["codes"]))
        if self.number_weight:
            scores += self.number_weight * columnwise.nearness(numbers, np.ascontiguousarray(right["numbers"]))
        return scores


@dataclass(frozen=True)
class RecordPacker:
    """Packs the array columns `codes`, `worth` and `numbers`. The numbers are multiplied by `scales`."""

    categories: int
    scales: Sequence[float]

    def __call__(self, batch: pa.RecordBatch) -> Content:
        widths = {"codes": self.categories, "worth": self.categories, "numbers": len(self.scales)}
        layout = [(name, np.int64 if name == "codes" else np.float64, (width,)) for name, width in widths.items()]
        records = np.zeros(batch.num_rows, layout)
        for name, width in widths.items():
            records[name] = rectangle(batch[name], width)
        records["numbers"] *= self.scales
        return records


def _survey(corpus: Corpus, codes: dict[str, str], numbers: dict[str, str], worth: str) -> Survey:
    """Encode the columns. `worth` is SQL for what a match counts, given the value's share p."""
    named = {f"code{i}": code for i, code in enumerate(codes.values())}
    named |= {f"number{i}": number for i, number in enumerate(numbers.values())}
    frame = corpus.frame.selectExpr("number", "id", *(f"{sql} as {name}" for name, sql in named.items()))
    counts = frame.agg(F.count("*"), *(F.count(f"code{i}") for i in range(len(codes)))).collect()[0][1:]
    values = frame
    for i, count in enumerate(counts):
        shares = (
            values.where(f"code{i} is not null").groupBy(f"code{i}").agg(F.expr(f"count(*) / {max(count, 1)}D as p"))
        )
        worths = shares.selectExpr(f"code{i}", f"double({worth}) as worth{i}", f"p as share{i}")
        frame = frame.join(worths.hint("merge"), f"code{i}", "left")
    categories, scalars = range(len(codes)), [f"number{i}" for i in range(len(numbers))]
    frame = frame.withColumns(
        {
            "codes": array_of([f"coalesce(code{i}, 0)" for i in categories], "bigint"),
            "worth": array_of([f"coalesce(worth{i}, 0)" for i in categories], "double"),
            "numbers": array_of(scalars, "double"),
        }
    )
    survey = corpus.survey(
        corpus.stages.keep(frame),
        size=str(16 + 16 * len(codes) + 8 * len(numbers)),
        empty=" and ".join(f"{name} is null" for name in named),
        faults=[(f"abs({name}) > 1e150", "holds an infinite number. Replace it with a null") for name in scalars],
        largest=array_of([f"coalesce(max(worth{i}), 0)" for i in categories], "double"),
        unique=array_of([f"count_if(share{i} < {1.5 / max(count, 1)}D)" for i, count in enumerate(counts)], "bigint"),
        deviations=F.array(*(steady(F.stddev_pop(name)) for name in scalars)).cast("array<double>"),
    )
    for name, unique, count in zip(codes, survey.found.unique, counts, strict=True):
        if count >= 10 and unique > NEARLY_UNIQUE * count:
            log.warning(
                'Nearly every value of "%s" is unique, so it matches nothing. Leave it out of the content.',
                name,
            )
    return survey


def _fitted(survey: Survey, scorer: RecordScorer) -> Fitted:
    scales = [1 / deviation if deviation else 0.0 for deviation in survey.found.deviations]
    return survey.packed_by(RecordPacker(len(survey.found.largest), scales), scorer, "codes", "worth", "numbers")


def _worth(kind: str, squared: bool) -> str:
    return {"matching": "1", "iof": "1 / (p * p)", "goodall": "1 - p * p" if squared else "1 - p"}[kind]


def _matches(corpus: Corpus, fitted: Fitted, categorical: Sequence[str], first: int, second: int) -> dict[str, float]:
    one, other = (fitted.frame.where(F.col("number") == number).collect()[0] for number in (first, second))
    values = corpus.frame.where(F.col("number") == first).collect()[0]
    columns = zip(split_columns(corpus, categorical)[0], one.codes, other.codes, one.worth, strict=True)
    return {
        f"{name}={values[corpus.vertices.alias_of(name)]}": worth for name, a, b, worth in columns if a == b and worth
    }


@dataclass(frozen=True)
class Matching(Measure):
    """The number of columns with equal values."""

    normalize: bool = setting(False, "divide by the largest sum that the data allows")

    forms = RECORD_FORMS

    @property
    def worth(self) -> str:
        return _worth("matching", False)

    @property
    def at_most_one(self) -> bool:
        return self.normalize

    def reads_as_text(self, column: str) -> bool:
        return True

    def shared(self, corpus: Corpus, fitted: Fitted, first: int, second: int) -> dict[str, float]:
        return _matches(corpus, fitted, corpus.settings.content, first, second)

    def fit(self, corpus: Corpus) -> Fitted:
        survey = _survey(corpus, *split_columns(corpus, corpus.settings.content), self.worth)
        largest = sum(survey.found.largest)
        weight = 1 / largest if self.normalize and largest else 1.0
        return _fitted(survey, RecordScorer(weight, 0.0, best=largest * weight))


@dataclass(frozen=True)
class Iof(Matching):
    """Inverse occurrence frequency: a match on a value with the share p counts 1 / p²."""

    @property
    def worth(self) -> str:
        return _worth("iof", False)


@dataclass(frozen=True)
class Goodall(Matching):
    """A match on a value with the share p counts 1 − p."""

    squared: bool = setting(False, "count 1 − p² instead")

    @property
    def worth(self) -> str:
        return _worth("goodall", self.squared)


@dataclass(frozen=True)
class ColumnMeasure(Measure):
    """A measure of columns that may each be categorical or numeric."""

    categorical_columns: tuple[str, ...] = setting((), "numeric columns that hold codes")

    def reads_as_text(self, column: str) -> bool:
        return plain(column) in map(plain, self.categorical_columns)


@dataclass(frozen=True)
class Mixed(ColumnMeasure):
    """Categorical and numeric columns together, with nulls allowed."""

    categorical: Literal["matching", "iof", "goodall"] = setting("matching", "what a match counts")
    squared: bool = setting(False, "with goodall, count 1 − p²")
    categorical_weight: float | None = setting(
        None, "the categorical part's weight (else its share of the columns)", within=(0, 1)
    )

    forms = RECORD_FORMS

    def shared(self, corpus: Corpus, fitted: Fitted, first: int, second: int) -> dict[str, float]:
        return _matches(corpus, fitted, self.categorical_columns, first, second)

    def fit(self, corpus: Corpus) -> Fitted:
        codes, numbers = split_columns(corpus, self.categorical_columns)
        survey = _survey(corpus, codes, numbers, _worth(self.categorical, self.squared))
        share = len(codes) / len(corpus.columns) if self.categorical_weight is None else self.categorical_weight
        largest = sum(survey.found.largest)
        return _fitted(survey, RecordScorer(share / largest if largest else 0.0, 1 - share, best=1.0))
