"""What a measure is: a frozen set of options that fits itself to the vertex table."""

import enum
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hybridsim_spark.arrays import Floats, Ints, offsets
from hybridsim_spark.errors import InputError
from hybridsim_spark.graph import Edges, Vertices
from hybridsim_spark.measures.scorer import Content, Scorer
from hybridsim_spark.settings import Checked, Settings, setting
from hybridsim_spark.spark.stages import Stages

MOST_CONTENT_BYTES = 16 * 2**20  # of one vertex, once packed


class Form(enum.Enum):
    """What the content columns hold."""

    NONE = "no content"
    TEXT = "text"
    TEXTS = "several text columns"
    TOKENS = "a list of text tokens"
    INTEGERS = "a list of integers"
    VECTOR = "a list of floats"
    ML_VECTOR = "a Spark ML vector"
    MAP = "a map from token to weight"
    NUMBERS = "numeric columns"
    RECORD = "columns of several types"
    OTHER = "nested or binary values"

    @classmethod
    def of(cls, kinds: Sequence[T.DataType]) -> "Form":
        if not kinds:
            return cls.NONE
        if all(isinstance(kind, T.StringType | T.NullType) for kind in kinds):
            return cls.TEXT if len(kinds) == 1 else cls.TEXTS
        if all(isinstance(kind, T.NumericType) for kind in kinds):
            return cls.NUMBERS
        if all(isinstance(kind, T.AtomicType) and not isinstance(kind, T.BinaryType) for kind in kinds):
            return cls.RECORD
        match kinds:
            case [T.ArrayType(elementType=T.StringType())]:
                return cls.TOKENS
            case [T.ArrayType(elementType=T.IntegralType())]:
                return cls.INTEGERS
            case [T.ArrayType(elementType=T.FractionalType())]:
                return cls.VECTOR
            case [T.MapType(keyType=T.AtomicType(), valueType=T.NumericType())]:
                return cls.MAP
            case [kind] if type(kind).__name__ == "VectorUDT":
                return cls.ML_VECTOR
        return cls.OTHER


@dataclass(frozen=True)
class Survey:
    """One pass over encoded content."""

    frame: DataFrame  # with `number`, `id`, `bytes` and the measure's own columns
    found: Row  # `bytes`, `empty`, and whatever else the measure asked for

    def packed_by(self, pack: Callable[[pa.RecordBatch], Content], scorer: Scorer, *columns: str) -> "Fitted":
        return Fitted(self.frame.select("number", "bytes", *columns), pack, scorer, self.found.bytes, self.found.empty)


@dataclass(frozen=True)
class Fitted:
    """A measure that has seen the data."""

    frame: DataFrame  # `number`, `bytes` once packed, and the columns that `pack` reads
    pack: Callable[[pa.RecordBatch], Content]
    scorer: Scorer
    total_bytes: int
    empty: int
    notes: dict[str, Any] = field(default_factory=dict)  # for the report
    model: dict[str, Any] | None = None  # plain data to save with the result


@dataclass(frozen=True)
class Corpus:
    """All that a measure may look at."""

    vertices: Vertices
    edges: Edges
    settings: Settings
    stages: Stages

    @property
    def columns(self) -> list[str]:
        """The content columns' names in `frame`."""
        return [self.vertices.alias_of(name) for name in self.settings.content]

    @property
    def frame(self) -> DataFrame:
        return self.vertices.frame

    @property
    def kinds(self) -> list[T.DataType]:
        return [self.frame.schema[name].dataType for name in self.columns]

    @property
    def form(self) -> Form:
        return Form.of(self.kinds)

    @property
    def title(self) -> str:
        return ", ".join(f'"{name}"' for name in self.settings.content)

    def survey(
        self,
        frame: DataFrame,
        *,
        size: str,
        empty: str,
        faults: Sequence[tuple[str, str]] = (),
        **more: Column,
    ) -> Survey:
        """Measure the content and refuse what is unfit.

        `size` (bytes once packed) and `empty` are SQL, and so is the first half of each fault. Its
        second half ends the sentence 'The content of vertex "x" ...'.
        """
        frame = frame.withColumn("bytes", F.expr(f"cast({size} as bigint)"))
        faults = [
            *faults,
            (
                f"bytes > {MOST_CONTENT_BYTES}",
                f"is over the limit of {MOST_CONTENT_BYTES >> 20} MB. Shorten it",
            ),
        ]
        found = frame.agg(
            F.expr("sum(bytes) as bytes"),
            F.expr(f"count_if({empty}) as empty"),
            *(F.expr(f"min(if({condition}, id, null)) as fault{i}") for i, (condition, _) in enumerate(faults)),
            *(value.alias(name) for name, value in more.items()),
        ).collect()[0]
        for i, (_, fault) in enumerate(faults):
            if found[f"fault{i}"] is not None:
                raise InputError(f'The content of vertex "{found[f"fault{i}"]}" in {self.title} {fault}.')
        if found.empty == self.vertices.size:
            raise InputError(f"Every vertex has empty content in {self.title}. Name another column as content.")
        return Survey(frame, found)


@dataclass(frozen=True)
class Measure(Checked, ABC):
    """The fields of a subclass are its options, and the first line of its docstring is its summary."""

    as_similarity: bool = setting(False, "turn a distance d into 1 / (1 + d)")
    as_distance: bool = setting(False, "turn a similarity s into 1 − s")

    forms: ClassVar[frozenset[Form]]
    distance: ClassVar[bool] = False
    hashable: ClassVar[bool] = False  # does it work with lsh?

    @abstractmethod
    def fit(self, corpus: Corpus) -> Fitted:
        """Check and encode the content, with any statistics of the whole table."""

    @property
    def is_distance(self) -> bool:
        """Before `as_similarity` and `as_distance`."""
        return self.distance

    @property
    def at_most_one(self) -> bool:
        """Whether, as a similarity, it never passes 1."""
        return True

    @property
    def edge_length(self) -> str | None:
        """An edge column that the measure reads."""
        return None

    def reads_as_text(self, column: str) -> bool:
        """Whether digits in this content column of a text file are codes or letters rather than numbers."""
        return False

    def shared(self, corpus: Corpus, fitted: Fitted, first: int, second: int) -> dict[str, float]:
        """What two vertices' contents have in common, with each term's weight in the match."""
        return {}

    def admit(self, vertices: int) -> None:
        """Refuse a graph that is too large for the measure."""


NULL_UNDER_DISTANCE = "is null, and a distance to nothing is not defined. Fill it in, or drop the vertex"


def not_finite(array: str) -> str:
    """SQL: does an array of doubles hold a null, a NaN, or a number whose square is infinite?"""
    # Spark sorts NaN above everything, and array_contains answers null when it meets a null and no match.
    return (
        f"({array} is not null and (array_contains({array}, double('NaN')) is not false"
        f" or array_max({array}) > 1e150 or array_min({array}) < -1e150))"
    )


NOT_FINITE = "holds a null, NaN or infinite number. Replace it, or drop the vertex"


def flatten(lists: pa.Array) -> tuple[Ints, Any]:
    """Return the row bounds and the values of an Arrow list array. A null list is empty."""
    return offsets(lists.value_lengths().fill_null(0).to_numpy()), lists.flatten().to_numpy(zero_copy_only=False)


def rectangle(lists: pa.Array, width: int) -> Floats:
    """Return lists of `width` numbers as a matrix, with zeros for an empty list and NaN for a null number."""
    bounds, values = flatten(lists)
    matrix = np.zeros((len(lists), width), values.dtype)
    if width:
        matrix[np.diff(bounds) > 0] = values.reshape(-1, width)
    return matrix


def objects(values: Sequence[Any]) -> Content:
    """Pack Python values as they are."""
    return np.fromiter(values, object, len(values))


def optional(module: str, extra: str) -> ModuleType:
    """Import a library that comes with one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        name = module.partition(".")[0]
        raise InputError(
            f"This needs {name}, on the driver and the executors. Install it with `pip install {name}`, "
            f'or with `pip install ".[{extra}]"` in the hybridsim-spark folder.'
        ) from None
