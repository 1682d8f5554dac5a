"""A distance fitted to examples of similar and dissimilar pairs."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, draws, frozen, offsets, pair_keys
from hybridsim_spark.core.arrow import joined, lists
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.joining import ends_of
from hybridsim_spark.kernels import columnwise, paired
from hybridsim_spark.measures.base import Cells, Encoder, Form, Parsed, Source, Statistics, Survey, lengths_of
from hybridsim_spark.measures.products import as_records, rectangle
from hybridsim_spark.measures.records import RECORD_FORMS, ColumnMeasure, RecordScorer, numbers_of
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.measures.stored import pair_table
from hybridsim_spark.measures.weighted_sum import TermContents
from hybridsim_spark.runtime.storage import StoredTable

MODEL_VERSION = 1
SAMPLE_CELLS = 2_000_000  # examples × features that one task fits
HELD_OUT = 5  # one example in five
WANTED = dict.fromkeys(("true", "yes", "1", "1.0"), 0.0) | dict.fromkeys(("false", "no", "0", "0.0"), 1.0)
ONE_KIND = "The examples must hold both similar and dissimilar pairs."


@dataclass(frozen=True)
class Learned(ColumnMeasure):
    """A weighted sum of per-feature differences, fitted to example pairs and clipped to [0, 1]."""

    examples: Any = setting(None, "a table of src, dst, similar", path=True, columns=("similar",))
    model: Any = setting(None, "the model.json of an earlier run, on the driver's disk", path=True)

    forms = RECORD_FORMS | {Form.VECTOR}
    distance = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.examples is None) == (self.model is None):
            raise InputError("learned needs one of the options examples (to fit a model) and model (to reuse one).")

    def settled(self, source: Source, corpus: Corpus) -> ColumnMeasure:
        return replace(self, categories=()) if source.form is Form.VECTOR else super().settled(source, corpus)

    def parse(self, cells: Cells) -> Parsed:
        codes: Ints
        if cells.source.form is Form.VECTOR:
            codes, column = np.empty((len(cells.ids), 0), np.int64), cells.columns[0]
        else:
            codes, numbers = self.split(cells)
            column = as_records(numbers=numbers)["numbers"]
        cells.refuse_nulls(np.asarray(column.is_null()) | (codes == 0).any(axis=1))
        widths, values = lengths_of(column), numbers_of(column.flatten())
        cells.require_finite(offsets(widths), values)
        rows = as_records(codes=codes).append_column("numbers", lists(offsets(widths), values))
        return Parsed(rows, widths + codes.shape[1], widths=widths)

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        names = survey.source.names
        if survey.source.form is Form.VECTOR:
            names = tuple(f"{names[0]}[{i}]" for i in range(survey.width))
        features = [{"name": names[i], "kind": "category"} for i in self.categories]
        features += [{"name": name, "kind": "number"} for i, name in enumerate(names) if i not in self.categories]
        if earlier:
            model = _load(earlier.values, features)
        elif self.model is not None:
            model = _load(self.model, features)
        else:
            examples = pair_table(self.examples, corpus, "examples", "similar", _wanted)
            model = corpus.runner.call(
                "learn the weights", _learn, survey.rows, features, examples, corpus.settings.seed
            )
        return Statistics(model, notes={key: model.get(key) for key in ("examples", "held_out_error")}, model=model)

    def encoder(self, statistics: Statistics) -> Encoder:
        return partial(_weighted, *self._weights(statistics))

    def scorer(self, statistics: Statistics) -> Scorer:
        return _WeightedDifferences(*self._weights(statistics), statistics.values["intercept"])

    def _weights(self, statistics: Statistics) -> tuple[Floats, Floats]:
        """Those of the categories, and those of the numbers."""
        weights = np.array([feature["weight"] for feature in statistics.values["features"]], float)
        return weights[: len(self.categories)], weights[len(self.categories) :]


def _wanted(rows: pa.RecordBatch) -> dict[str, Floats]:
    """The distance that each example should get."""
    words = [str(value).strip().lower() for value in rows["value"].to_pylist()]
    for row in (row for row, word in enumerate(words) if word not in WANTED):
        raise InputError(
            f"The example {ends_of(rows, row)} has similar = {rows['value'][row]}. It must be true or false."
        )
    return {"wanted": np.array([WANTED[word] for word in words])}


def _sample(examples: StoredTable, most: int, seed: int) -> pa.RecordBatch:
    """The first so many in a seeded order, which that of the rows does not change."""
    kept = examples.batch(0)[:0]
    for batch in examples.batches():
        kept = joined([kept, batch])
        turns = draws(pair_keys(kept["src"].to_numpy(), kept["dst"].to_numpy()), seed)
        kept = kept.take(np.lexsort((kept["wanted"], turns))[:most])
    return kept


def _learn(parsed: StoredTable, features: list[dict[str, Any]], given: StoredTable, seed: int) -> dict[str, Any]:
    if not len(given):
        raise InputError(ONE_KIND)
    examples = _sample(given, max(1000, SAMPLE_CELLS // len(features)), seed)
    first, second = (parsed.take(examples[end].to_numpy()) for end in ("src", "dst"))
    count = sum(feature["kind"] == "category" for feature in features)
    unequal = rectangle(first["codes"], count) != rectangle(second["codes"], count)
    gaps = abs(np.subtract(*(rectangle(side["numbers"], len(features) - count) for side in (first, second))))
    filled = np.asarray(first["codes"].is_valid()) & np.asarray(second["codes"].is_valid())
    return _train(np.hstack([unequal, gaps])[filled], examples["wanted"].to_numpy()[filled], features)


def _train(differences: Floats, wanted: Floats, features: list[dict[str, Any]]) -> dict[str, Any]:
    """Measure the error with a fifth of the examples held out, then fit to all of them."""
    if len(set(wanted)) < 2:
        raise InputError(ONE_KIND)
    held = np.arange(len(wanted)) % HELD_OUT == HELD_OUT - 1
    weights, intercept = _least_squares(differences[~held], wanted[~held])
    misses = np.clip(differences[held] @ weights + intercept, 0, 1) - wanted[held]
    error = None
    if len(misses):
        rmse, misjudged = np.mean(misses**2) ** 0.5, np.mean(abs(misses) > 0.5)
        error = {"examples": len(misses), "rmse": float(rmse), "misjudged": float(misjudged)}
    weights, intercept = _least_squares(differences, wanted)
    return {
        "format_version": MODEL_VERSION,
        "features": [feature | {"weight": float(weight)} for feature, weight in zip(features, weights, strict=True)],
        "intercept": intercept,
        "examples": len(wanted),
        "held_out_error": error,
    }


def _least_squares(differences: Floats, wanted: Floats) -> tuple[Floats, float]:
    """Weights are at least 0 and the intercept at most 0, so that equal contents are at distance 0."""
    from scipy.optimize import nnls  # which takes a fifth of a second to import

    scales = differences.max(axis=0)
    scales[scales == 0] = 1
    solution, _ = nnls(np.column_stack([differences / scales, -np.ones(len(wanted))]), wanted)
    return solution[:-1] / scales, -float(solution[-1])


def _load(source: Any, features: list[dict[str, Any]]) -> dict[str, Any]:
    try:
        model = source if isinstance(source, dict) else json.loads(Path(source).read_bytes())
        saved = [(plain(feature["name"]), feature["kind"]) for feature in model["features"]]
        numbers = np.array([model["intercept"], *(feature["weight"] for feature in model["features"])], float)
        if model["format_version"] != MODEL_VERSION or not np.isfinite(numbers).all() or (numbers[1:] < 0).any():
            raise ValueError("its version or its weights are not valid")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f'The model "{source}" is not a model.json that learned wrote: {error}') from None
    if saved != [(plain(feature["name"]), feature["kind"]) for feature in features]:
        listed = ", ".join(f"{name} ({kind})" for name, kind in saved[:20])
        raise InputError(f'The model "{source}" was fitted to other features: {listed}. Give those as content.')
    return model


def _weighted(category_weights: Floats, number_weights: Floats, parsed: pa.RecordBatch) -> pa.RecordBatch:
    return as_records(
        codes=rectangle(parsed["codes"], len(category_weights)),
        worth=np.tile(category_weights, (len(parsed), 1)),
        numbers=rectangle(parsed["numbers"], len(number_weights)) * number_weights,
    )


class _WeightedDifferences(RecordScorer):
    """The rows already carry their weights."""

    distance = True
    best = 0.0

    def __init__(self, category_weights: Floats, number_weights: Floats, intercept: float) -> None:
        super().__init__(len(category_weights), len(number_weights))
        self.unmatched = intercept + category_weights.sum()

    def matrix(self, left: TermContents, right: TermContents) -> Floats:
        codes, worth, numbers, other_codes, _, other_numbers = map(frozen, (*left.parts, *right.parts))
        matched = columnwise.weighted_matches(codes, worth, other_codes)
        return np.clip(self.unmatched - matched + columnwise.dense_distances(numbers, other_numbers, 1.0), 0, 1)

    def paired(self, left: TermContents, left_rows: Ints, right: TermContents, right_rows: Ints) -> Floats:
        codes, worth, numbers, other_codes, _, other_numbers = map(frozen, (*left.parts, *right.parts))
        matched = paired.weighted_matches(codes, worth, left_rows, other_codes, right_rows)
        gaps = paired.dense_distances(numbers, left_rows, other_numbers, right_rows, 1.0)
        return np.clip(self.unmatched - matched + gaps, 0, 1)
