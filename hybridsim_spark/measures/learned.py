"""A distance fitted to examples of similar and dissimilar pairs."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.optimize import nnls

from hybridsim_spark.arrays import Floats
from hybridsim_spark.columns import plain
from hybridsim_spark.errors import InputError
from hybridsim_spark.kernels import columnwise
from hybridsim_spark.measures.base import NOT_FINITE, NULL_UNDER_DISTANCE, Corpus, Fitted, Form, not_finite
from hybridsim_spark.measures.features import require_one_width
from hybridsim_spark.measures.records import (
    RECORD_FORMS,
    ColumnMeasure,
    RecordPacker,
    array_of,
    split_columns,
)
from hybridsim_spark.measures.scorer import Content, Scorer
from hybridsim_spark.measures.stored import pair_table
from hybridsim_spark.settings import setting

MODEL_VERSION = 1
SAMPLE_CELLS = 2_000_000  # examples × features that the driver fits
HELD_OUT = 5  # one example in five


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

    def fit(self, corpus: Corpus) -> Fitted:
        codes, numbers = ({}, {}) if corpus.form is Form.VECTOR else split_columns(corpus, self.categorical_columns)
        vector = F.col(corpus.columns[0]) if corpus.form is Form.VECTOR else array_of(list(numbers.values()), "double")
        frame = corpus.frame.select(
            "number",
            "id",
            array_of(list(codes.values()), "bigint").alias("codes"),
            vector.cast("array<double>").alias("numbers"),
        )
        width = "struct(size(numbers) as width, id)"
        survey = corpus.survey(
            frame.withColumn("worth", array_of(["1"] * len(codes), "double")),
            size=f"16 + {16 * len(codes)} + 8 * size(numbers)",
            empty="false",
            faults=[
                ("numbers is null or exists(codes, code -> code is null)", NULL_UNDER_DISTANCE),
                (not_finite("numbers"), NOT_FINITE),
            ],
            shortest=F.expr(f"min({width})"),
            longest=F.expr(f"max({width})"),
            hollow=F.lit(None),
        )
        require_one_width(survey, corpus, allow_empty=False)
        count = survey.found.longest.width
        names = [*codes, *(numbers or (f"{corpus.settings.content[0]}[{i}]" for i in range(count)))]
        features = [{"name": name, "kind": "category" if name in codes else "number"} for name in names]
        model = (
            _train(self._differences(corpus, frame, len(names)), features)
            if self.model is None
            else _load(self.model, features)
        )
        weights = np.array([feature["weight"] for feature in model["features"]])
        scorer = _WeightedDifferences(weights[: len(codes)], model["intercept"])
        fitted = survey.packed_by(
            RecordPacker(len(codes), list(weights[len(codes) :])), scorer, "codes", "worth", "numbers"
        )
        return replace(fitted, notes={key: model.get(key) for key in ("examples", "held_out_error")}, model=model)

    def _differences(self, corpus: Corpus, frame: DataFrame, features: int) -> Floats:
        """A bounded, seeded sample of examples in a seeded order: the wanted distance, then the differences."""
        text = "lower(trim(cast(value as string)))"
        wanted = f"case when {text} in ('true', 'yes', '1', '1.0') then 0D"
        wanted += f" when {text} in ('false', 'no', '0', '0.0') then 1D end"
        examples = pair_table(self.examples, corpus, "examples", "similar").withColumn("wanted", F.expr(wanted))
        for example in examples.where("wanted is null").take(1):
            raise InputError(
                f'The example "{example.src}", "{example.dst}" has similar = {example.value}. It must be true or false.'
            )
        order = [
            F.xxhash64("src_number", "dst_number", F.lit(corpus.settings.seed)).alias("order"),
            F.col("wanted"),
        ]
        sample = (
            examples.select("src_number", "dst_number", *order)
            .orderBy("order", "wanted")
            .limit(max(1000, SAMPLE_CELLS // features))
        )
        for end in ("src", "dst"):
            own = frame.selectExpr(f"number as {end}_number", f"codes as {end}_codes", f"numbers as {end}_numbers")
            sample = sample.join(own.hint("merge"), f"{end}_number", "inner")
        differences = (
            "concat(array(wanted), zip_with(src_codes, dst_codes, (a, b) -> if(a = b, 0D, 1D)),"
            " zip_with(src_numbers, dst_numbers, (a, b) -> abs(a - b)))"
        )
        rows = sorted(sample.selectExpr("`order`", differences).collect())
        return np.array([row[1] for row in rows]).reshape(-1, features + 1)


def _train(examples: Floats, features: list[dict[str, Any]]) -> dict[str, Any]:
    """Measure the error with a fifth of the examples held out, then fit to all of them."""
    wanted, differences = examples[:, 0], examples[:, 1:]
    if len(set(wanted)) < 2:
        raise InputError("The examples must hold both similar and dissimilar pairs.")
    held = np.arange(len(wanted)) % HELD_OUT == HELD_OUT - 1
    weights, intercept = _least_squares(differences[~held], wanted[~held])
    misses = np.clip(differences[held] @ weights + intercept, 0, 1) - wanted[held]
    error = (
        {"examples": len(misses), "rmse": np.mean(misses**2) ** 0.5, "misjudged": np.mean(abs(misses) > 0.5)}
        if len(misses)
        else None
    )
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


@dataclass(frozen=True)
class _WeightedDifferences(Scorer):
    """The packed numbers already carry their weights."""

    category_weights: Floats
    intercept: float

    distance = True
    best = 0.0

    def matrix(self, left: Content, right: Content) -> Floats:
        codes, numbers = ([np.ascontiguousarray(side[name]) for side in (left, right)] for name in ("codes", "numbers"))
        matched = columnwise.weighted_matches(codes[0], left["worth"] * self.category_weights, codes[1])
        total = self.intercept + self.category_weights.sum() - matched + columnwise.dense_distances(*numbers, 1.0)
        return np.clip(total, 0, 1)
