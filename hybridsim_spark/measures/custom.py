"""The user's own function or measure object."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hybridsim_spark.arrays import Floats
from hybridsim_spark.errors import InputError
from hybridsim_spark.measures.base import NULL_UNDER_DISTANCE, Corpus, Fitted, Form, Measure, objects
from hybridsim_spark.measures.scorer import Content, Scorer
from hybridsim_spark.settings import setting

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


@dataclass(frozen=True)
class Custom(Measure):
    """Your own function of two contents, or an object whose `scores(left, right)` scores two lists of them."""

    distance: bool = setting(False, "smaller is closer (else the object's own `distance` attribute)")  # type: ignore[misc]
    own: Any = setting(None, "")

    forms = frozenset(Form) - {Form.NONE}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (callable(self.own) or hasattr(self.own, "scores")):
            raise InputError(
                f"The measure {self.own!r} is no name, no function, and has no method scores(left, right)."
            )

    @property
    def is_distance(self) -> bool:
        return self.distance or bool(getattr(self.own, "distance", False))

    def fit(self, corpus: Corpus) -> Fitted:
        names, kind = corpus.columns, corpus.kinds[0]
        value = F.col(names[0])
        empty = "value is null"
        if len(names) > 1:
            value = F.struct(*names)
        elif corpus.form is Form.ML_VECTOR:
            from pyspark.ml.functions import vector_to_array

            value = F.when(value.isNotNull(), vector_to_array(value))
        elif isinstance(kind, T.StringType | T.ArrayType | T.MapType):
            empty += f" or {'length' if isinstance(kind, T.StringType) else 'size'}(value) = 0"
        survey = corpus.survey(
            corpus.frame.select("number", "id", value.alias("value")),
            size="128 + 4 * coalesce(length(cast(value as string)), 0)",
            empty=empty,
            faults=[("value is null", NULL_UNDER_DISTANCE)] if self.is_distance else [],
        )
        scorer = _Own(self, several=len(names) > 1)
        return survey.packed_by(scorer.pack, scorer, "id", "value")


class _Own(Scorer):
    def __init__(self, measure: Custom, several: bool) -> None:
        self.distance, self.several = measure.is_distance, several
        self.limits = (0 if measure.as_similarity else -np.inf, 1 + 1e-9 if measure.as_distance else np.inf)
        self.nanoseconds = float(getattr(measure.own, "nanoseconds", 1000))
        self.pickled = _pickled_with_its_module(measure.own)

    def pack(self, batch: pa.RecordBatch) -> Content:
        values = batch["value"].to_pylist()
        if pa.types.is_map(batch["value"].type):
            values = [None if value is None else dict(value) for value in values]
        elif self.several:
            values = [tuple(value.values()) for value in values]
        packed = np.zeros(len(values), [("id", object), ("value", object), ("filled", bool)])
        packed["id"], packed["value"] = objects(batch["id"].to_pylist()), objects(values)
        packed["filled"] = [self.distance or value not in (None, "", [], {}) for value in values]
        sample = packed[:SYMMETRY_SAMPLE]
        scores = self.matrix(sample, sample)
        for a, b in np.argwhere(~np.isclose(scores, scores.T, rtol=1e-6, atol=1e-6)):
            raise InputError(
                f'The measure gives {scores[a, b]} for "{sample["id"][a]}" and "{sample["id"][b]}", but {scores[b, a]} '
                "the other way round. Make it symmetric, such as by taking the mean of both."
            )
        return packed

    def matrix(self, left: Content, right: Content) -> Floats:
        scores = np.zeros((len(left), len(right)))
        if left["filled"].any() and right["filled"].any():
            scores[np.ix_(left["filled"], right["filled"])] = self._call(left[left["filled"]], right[right["filled"]])
        return scores

    def _call(self, left: Content, right: Content) -> Floats:
        if not hasattr(self, "own"):
            self.own = cloudpickle.loads(self.pickled)
        first, second = list(left["value"]), list(right["value"])
        if hasattr(self.own, "scores"):
            scores = np.asarray(self.own.scores(first, second), float)
        else:
            scores = np.array([[self.own(a, b) for b in second] for a in first], float)
        if scores.shape != (len(left), len(right)):
            raise InputError(
                f"The measure gave scores of shape {scores.shape} for {len(left)} by {len(right)} contents."
            )
        low, high = self.limits
        for a, b in np.argwhere(~(np.isfinite(scores) & (scores >= low) & (scores <= high))):
            raise InputError(
                f'The measure gave {scores[a, b]} for "{left["id"][a]}" and "{right["id"][b]}". '
                f"It must give a finite number between {low:.0f} and {high:.0f}."
            )
        return scores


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
