"""The user's own function or measure object."""

import importlib
import pickle
import sys
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.measures.base import Cells, Form, Measure, Parsed, Source, Statistics, Survey, lengths_of
from hybridsim_spark.measures.features import ml_as_lists
from hybridsim_spark.measures.pairwise import Pairwise
from hybridsim_spark.measures.scorer import Content, Scorer, objects
from hybridsim_spark.runtime.storage import StoredTable

SYMMETRY_SAMPLE = 4


def load(reference: str) -> Any:
    """Import `package.module:name`. The current folder is searched too."""
    module, _, name = reference.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f'The measure "{reference}" cannot be loaded: {error}. Check the name and PYTHONPATH.'
        ) from None
    return found() if isinstance(found, type) else found


def name_of(measure: Any) -> str:
    """What to call a measure in messages and reports."""
    if isinstance(measure, Pickled):
        return measure.name
    return measure if isinstance(measure, str) else getattr(measure, "__name__", type(measure).__name__)


@dataclass(frozen=True)
class Pickled:
    """A function or object that can go to a task which lacks its module."""

    name: str
    data: bytes


@dataclass(frozen=True)
class Custom(Measure):
    """Your own function of two contents, or an object whose `scores(left, right)` scores two lists of them."""

    distance: bool = setting(False, "smaller is closer (else the object's own `distance` attribute)")  # type: ignore[misc]
    own: Any = setting(None, "")  # settled, it is a reference, which is plain data, or else Pickled

    forms = frozenset(Form) - {Form.NONE}

    def __post_init__(self) -> None:
        super().__post_init__()
        own = self._loaded()
        if not (callable(own) or hasattr(own, "scores")):
            raise InputError(f"The measure {own!r} is no name, no function, and has no method scores(left, right).")
        object.__setattr__(self, "distance", self.distance or bool(getattr(own, "distance", False)))

    def settled(self, source: Source, corpus: Corpus) -> "Custom":
        if isinstance(self.own, str):
            return self
        return replace(self, own=Pickled(name_of(self.own), _pickled_with_its_module(self.own)))

    def parse(self, cells: Cells) -> Parsed:
        values = cells.columns[0]
        if len(cells.columns) > 1:
            values = pa.StructArray.from_arrays(cells.columns, [f"c{i}" for i in range(len(cells.columns))])
        elif cells.source.form is Form.ML_VECTOR:
            values = ml_as_lists(values)
        if self.distance:
            cells.refuse_nulls(values.is_null())
        lengths = lengths_of(values)
        rows = pa.record_batch({"id": cells.ids, "value": values, "filled": (lengths > 0) | self.distance})
        return Parsed(rows, lengths, 4)

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        statistics = Statistics({"columns": len(survey.source.names)})
        corpus.runner.call("try the measure", self.scorer(statistics).require_symmetry, survey.rows)
        return statistics

    def scorer(self, statistics: Statistics) -> "_Batched":
        own = self._loaded()
        return (_Batched if hasattr(own, "scores") else _Function)(self, own, statistics.values["columns"] > 1)

    def _loaded(self) -> Any:
        if isinstance(self.own, Pickled):
            return pickle.loads(self.own.data)
        return load(self.own) if isinstance(self.own, str) else self.own


class _ThreadsOwn(threading.local):
    """Each thread unpickles a copy of its own, since a user's object may keep state. Only the pickle travels."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled

    @cached_property
    def copy(self) -> Any:
        return pickle.loads(self.pickled)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ThreadsOwn, (self.pickled,)


class _Batched(Scorer):
    """An object's `scores`."""

    holds_gil = True

    def __init__(self, measure: Custom, own: Any, several: bool) -> None:
        self.distance, self.several = measure.distance, several
        self.limits = (0 if measure.as_similarity else -np.inf, 1 + 1e-9 if measure.as_distance else np.inf)
        self.nanoseconds = float(getattr(own, "nanoseconds", 1000))
        pickled = measure.own.data if isinstance(measure.own, Pickled) else _pickled_with_its_module(own)
        self.own = _ThreadsOwn(pickled)

    def pack(self, rows: pa.RecordBatch) -> Content:
        values = rows["value"].to_pylist()
        if pa.types.is_map(rows["value"].type):
            values = [dict(value or ()) for value in values]
        elif self.several:
            values = [value and tuple(value.values()) for value in values]
        packed = np.zeros(len(values), [("id", object), ("value", object), ("filled", bool)])
        packed["id"], packed["value"] = objects(rows["id"].to_pylist()), objects(values)
        packed["filled"] = np.asarray(rows["filled"].fill_null(False))
        return packed

    def require_symmetry(self, table: StoredTable) -> None:
        """Try a few contents from each of the table's first parts."""
        for _, rows in zip(range(SYMMETRY_SAMPLE), table.batches(), strict=False):
            sample = self.pack(rows.filter(rows["filled"])[:SYMMETRY_SAMPLE])
            scores = self.matrix(sample, sample)
            for a, b in np.argwhere(~np.isclose(scores, scores.T, rtol=1e-6, atol=1e-6)):
                raise InputError(
                    f'The measure gives {scores[a, b]} for "{sample["id"][a]}" and "{sample["id"][b]}", but '
                    f"{scores[b, a]} the other way round. Make it symmetric, such as by taking the mean of both."
                )

    def matrix(self, left: Content, right: Content) -> Floats:
        scores, cells = np.zeros((len(left), len(right))), np.ix_(left["filled"], right["filled"])
        left, right = left[left["filled"]], right[right["filled"]]
        if len(left) and len(right):
            found = np.asarray(self._scores(list(left["value"]), list(right["value"])), float)
            scores[cells] = self._checked(found, left["id"][:, None], right["id"])
        return scores

    def _scores(self, left: list[Any], right: list[Any]) -> Any:
        return self.own.copy.scores(left, right)

    def _checked(self, scores: Floats, left_ids: Any, right_ids: Any) -> Floats:
        (low, high), (first, second) = self.limits, np.broadcast_arrays(left_ids, right_ids)
        if scores.shape != first.shape:
            counts = " by ".join(map(str, first.shape))
            raise InputError(f"The measure gave scores of shape {scores.shape} for {counts} contents.")
        for at in map(tuple, np.argwhere(~(np.isfinite(scores) & (scores >= low) & (scores <= high)))):
            raise InputError(
                f'The measure gave {scores[at]} for "{first[at]}" and "{second[at]}". '
                f"It must give a finite number between {low:.0f} and {high:.0f}."
            )
        return scores


class _Function(_Batched, Pairwise):
    def paired(self, left: Content, left_rows: Ints, right: Content, right_rows: Ints) -> Floats:
        scores, filled = np.zeros(len(left_rows)), left["filled"][left_rows] & right["filled"][right_rows]
        first, second = left_rows[filled], right_rows[filled]
        found = np.array(list(map(self.own.copy, left["value"][first], right["value"][second])), float)
        scores[filled] = self._checked(found, left["id"][first], right["id"][second])
        return scores

    def _scores(self, left: list[Any], right: list[Any]) -> Any:
        function = self.own.copy
        return [[function(a, b) for b in right] for a in left]


def _pickled_with_its_module(own: Any) -> bytes:
    """Executors have installed libraries, but not the user's loose file: its code travels in the pickle."""
    module = sys.modules.get(getattr(own, "__module__", ""))
    path = Path(getattr(module, "__file__", None) or "")
    if not module or path.suffix != ".py" or {"site-packages", "dist-packages"} & set(path.parts):
        return cloudpickle.dumps(own)
    cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(own)
    finally:
        cloudpickle.unregister_pickle_by_value(module)
