"""What a measure is: a frozen set of options, and the steps from users' columns to scores.

    settled   decides what the options leave open, for the whole table
    parse     checks and converts some rows, each by itself
    fit       draws the statistics of the whole table
    encode    applies them to some parsed rows
    scorer    compares encoded rows

Only `settled` and `fit` may run stages, so a fitted measure can encode a new item without a runner.
"""

import enum
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Flags, Floats, Ints
from hybridsim_spark.core.arrow import is_text
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Checked, setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.runtime.storage import StoredTable

LARGEST_NUMBER = 1e150  # whose square is still finite

Encoder = Callable[[pa.RecordBatch], pa.RecordBatch]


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
    def of(cls, kinds: Sequence[pa.DataType]) -> "Form":
        if not kinds:
            return cls.NONE
        if all(is_text(kind) or pa.types.is_null(kind) for kind in kinds):
            return cls.TEXT if len(kinds) == 1 else cls.TEXTS
        if all(map(is_number, kinds)):
            return cls.NUMBERS
        if not any(pa.types.is_nested(kind) or kind in (pa.binary(), pa.large_binary()) for kind in kinds):
            return cls.RECORD
        kind = kinds[0] if len(kinds) == 1 else pa.null()
        if pa.types.is_map(kind):
            return cls.MAP if is_number(kind.item_type) and not pa.types.is_nested(kind.key_type) else cls.OTHER
        if pa.types.is_list(kind) and is_number(kind.value_type):
            return cls.INTEGERS if pa.types.is_integer(kind.value_type) else cls.VECTOR
        if pa.types.is_list(kind) and is_text(kind.value_type):
            return cls.TOKENS
        if pa.types.is_struct(kind) and [member.name for member in kind] == ["type", "size", "indices", "values"]:
            return cls.ML_VECTOR
        return cls.OTHER


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def lengths_of(column: pa.Array) -> Ints:
    """The characters of each text, or the items of each list or map. Any other value has 1, and a null 0."""
    if is_text(column.type):
        return pc.utf8_length(column).fill_null(0).to_numpy()
    listed = pa.types.is_list(column.type) or pa.types.is_map(column.type)
    return np.where(column.is_valid(), np.diff(column.offsets.to_numpy()) if listed else 1, 0)


class Source(NamedTuple):
    """The columns that a measure reads."""

    names: tuple[str, ...]
    form: Form

    @property
    def title(self) -> str:
        return ", ".join(f'"{name}"' for name in self.names)


@dataclass(frozen=True)
class Cells:
    """Some vertices' content, as the user gave it."""

    source: Source
    numbers: Ints
    ids: pa.Array
    columns: list[pa.Array]

    def take(self, rows: Ints) -> "Cells":
        return Cells(self.source, self.numbers[rows], self.ids.take(rows), [cells.take(rows) for cells in self.columns])

    def refuse(self, faulty: Flags | pa.Array, fault: str) -> None:
        """`fault` ends the sentence 'The content of vertex "x" in "column" ...'."""
        for row in np.flatnonzero(np.asarray(faulty))[:1]:
            raise InputError(f'The content of vertex "{self.ids[row]}" in {self.source.title} {fault}.')

    def refuse_nulls(self, nulls: Flags | pa.Array) -> None:
        self.refuse(nulls, "is null, and a distance to nothing is not defined. Fill it in, or drop the vertex")

    def refuse_entries(self, bounds: Ints, faulty: Flags, fault: str) -> None:
        """Like `refuse`, for the values of lists."""
        if faulty.any():
            self.refuse(np.arange(len(self.ids)) == np.searchsorted(bounds, faulty.argmax(), "right") - 1, fault)

    def require_finite(self, bounds: Ints, values: Floats) -> None:
        if len(values) and not -LARGEST_NUMBER <= float(values.min()) <= float(values.max()) <= LARGEST_NUMBER:
            fault = "holds a null, NaN or infinite number. Replace it, or drop the vertex"
            self.refuse_entries(bounds, ~np.isfinite(values), fault)
            self.refuse_entries(bounds, abs(values) > LARGEST_NUMBER, "holds a number beyond ±1e150. Scale it down")


class Parsed(NamedTuple):
    """Some vertices' content, checked and in the measure's own columns."""

    rows: pa.RecordBatch
    lengths: Ints  # the entries of each, where 0 is empty content
    entry_bytes: int = 8
    widths: Ints | None = None  # the lengths of vectors, which must all be one, or 0
    tally: pa.RecordBatch | None = None  # as `vocabulary.tally` makes it
    sums: dict[str, float] | None = None  # anything else to add up over the table


@dataclass(frozen=True)
class Survey:
    """All of the parsed content."""

    source: Source
    rows: StoredTable
    size: int
    empty: int
    entries: int
    longest: int
    width: int  # of the vectors, or 0
    vocabulary: StoredTable | None  # the merged tallies
    sums: dict[str, float]


@dataclass(frozen=True)
class Statistics:
    """All that a measure has learnt from the table. An index keeps it, so `values` is plain data, as for JSON."""

    values: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, StoredTable] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)  # for the report
    model: dict[str, Any] | None = None  # to save with the result


@dataclass(frozen=True)
class Measure(Checked, ABC):
    """The fields of a subclass that have help are its options, and the first line of its docstring is its summary."""

    as_similarity: bool = setting(False, "turn a distance d into 1 / (1 + d)")
    as_distance: bool = setting(False, "turn a similarity s into 1 − s")
    in_sum: bool = setting(False, "")  # is it one of several fields? Empty content then scores 0 under a distance too

    forms: ClassVar[frozenset[Form]]
    distance: ClassVar[bool] = False
    hashable: ClassVar[bool] = False  # does it work with lsh?
    reads_neighbors: ClassVar[bool] = False  # is a vertex's content the list of its neighbours' ids?

    def settled(self, source: Source, corpus: Corpus) -> "Measure":
        """Return the measure with all decided that depends on the table, in fields of plain data.

        An option that is a dataset is there for `fit` alone.
        """
        return self

    @abstractmethod
    def parse(self, cells: Cells) -> Parsed: ...

    @abstractmethod
    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        """With `earlier` statistics, a content that was in that table must keep its scores."""

    def encoder(self, statistics: Statistics) -> Encoder | None:
        """Return the function that encodes parsed rows, or None if they serve as they are."""
        return None

    @abstractmethod
    def scorer(self, statistics: Statistics) -> Scorer: ...

    @property
    def is_distance(self) -> bool:
        """Before `as_similarity` and `as_distance`."""
        return self.distance

    @property
    def marks_blanks(self) -> bool:
        """Whether empty rows are kept from `parse`, and marked so as to score 0."""
        return self.in_sum and self.is_distance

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

    def shared(self, pair: Cells, statistics: Statistics) -> dict[str, float]:
        """What two vertices' contents have in common, with each term's weight in the match."""
        return {}

    def admit(self, vertices: int) -> None:
        """Refuse a graph that is too large for the measure."""


@dataclass(frozen=True)
class ByNumber(Measure):
    """A measure that reads no column. It knows a vertex by its `number`, so it has no score for a new item."""

    forms = frozenset(Form)

    def parse(self, cells: Cells) -> Parsed:
        return Parsed(pa.record_batch({"number": cells.numbers}), np.ones(len(cells.numbers), np.int64))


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
