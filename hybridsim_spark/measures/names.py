"""The table of measures, and choosing from it."""

import logging
from collections.abc import Mapping
from dataclasses import Field, fields, replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hybridsim_spark.columns import find, quoted
from hybridsim_spark.errors import InputError, suggest
from hybridsim_spark.measures import (
    alignment,
    custom,
    learned,
    lsa,
    network,
    records,
    sequences,
    stored,
    vectors,
)
from hybridsim_spark.measures.base import Corpus, Fitted, Form, Measure
from hybridsim_spark.measures.scorer import Converted
from hybridsim_spark.settings import Settings

log = logging.getLogger(__name__)

MEASURES: Mapping[str, type[Measure]] = {
    "jaccard": vectors.Jaccard,
    "tanimoto": vectors.Tanimoto,
    "cosine": vectors.Cosine,
    "tfidf": vectors.TfIdf,
    "lsa": lsa.Lsa,
    "euclidean": vectors.Euclidean,
    "manhattan": vectors.Manhattan,
    "chebyshev": vectors.Chebyshev,
    "minkowski": vectors.Minkowski,
    "matching": records.Matching,
    "iof": records.Iof,
    "goodall": records.Goodall,
    "mixed": records.Mixed,
    "dtw": sequences.Dtw,
    "edit": sequences.Edit,
    "lcs": sequences.Lcs,
    "alignment": alignment.Alignment,
    "shortest_path": network.ShortestPath,
    "pagerank": network.PageRank,
    "learned": learned.Learned,
    "precomputed": stored.Precomputed,
    "package.module:name": custom.Custom,
}

AUTO = {
    Form.TEXT: "tfidf",
    Form.TOKENS: "jaccard",
    Form.INTEGERS: "jaccard",
    Form.VECTOR: "cosine",
    Form.ML_VECTOR: "cosine",
    Form.MAP: "cosine",
    Form.TEXTS: "mixed",
    Form.NUMBERS: "mixed",
    Form.RECORD: "mixed",
}
PROSE_WORDS = 8  # a text column with more words than this on average is no category


def options_of(kind: type[Measure]) -> dict[str, Field[Any]]:
    return {spec.name: spec for spec in fields(kind) if spec.metadata["help"]}


def kind_of(measure: Any) -> type[Measure]:
    if not isinstance(measure, str) or ":" in measure:
        return custom.Custom
    if measure.lower() not in MEASURES:
        raise InputError(
            f'There is no measure "{measure}".{suggest(measure, MEASURES)} The measures: {", ".join(MEASURES)}.'
        )
    return MEASURES[measure.lower()]


def name_of(measure: Any) -> str:
    """What to call a measure in messages and reports."""
    return measure if isinstance(measure, str) else getattr(measure, "__name__", type(measure).__name__)


def build(settings: Settings) -> Measure:
    """Make the measure that the settings name, which is not `auto`. This needs neither data nor Spark."""
    kind, name, options = kind_of(settings.measure), name_of(settings.measure), dict(settings.options)
    known = options_of(kind)
    for option in options:
        if option not in known:
            raise InputError(
                f'{name} has no option "{option}".{suggest(option, known)} Its options: {", ".join(known)}.'
            )
    if kind is custom.Custom:
        options["own"] = custom.load(settings.measure) if isinstance(settings.measure, str) else settings.measure
    measure = kind.of(options)

    if measure.as_similarity and not measure.is_distance:
        raise InputError(f"{name} is a similarity already. Drop as_similarity.")
    if measure.as_distance and measure.is_distance:
        raise InputError(f"{name} is a distance already. Drop as_distance.")
    if measure.as_distance and not measure.at_most_one:
        raise InputError(f"as_distance needs scores of at most 1. Give {name} the option normalize=true.")
    if not settings.content and Form.NONE not in measure.forms:
        raise InputError(f"{name} needs content. Name a column of the vertex table with --content.")
    if settings.method == "lsh":
        _require_hashable(measure, name, settings.threshold)
    return measure


def _require_hashable(measure: Measure, name: str, threshold: float | None) -> None:
    if not measure.hashable:
        hashable = ", ".join(other for other, kind in MEASURES.items() if kind.hashable)
        raise InputError(
            f"{name} has no lsh with these options. Use the exact method, or one of: {hashable} (comparing by cosine)."
        )
    if threshold is not None and (1 - threshold if measure.as_distance else threshold) <= 0:
        raise InputError(
            f"threshold {threshold} takes in pairs with nothing in common, which lsh cannot find. Use the exact method."
        )


def choose(settings: Settings, vertices: DataFrame) -> tuple[Settings, Measure]:
    """Resolve `auto` in the settings, and make sure that the measure fits the content columns."""
    columns = [find(name, vertices.columns, "The vertex table") for name in settings.content]
    kinds = [vertices.schema[name].dataType for name in columns]
    form = Form.of(kinds)
    if settings.measure == "auto":
        if form is Form.NONE:
            raise InputError(f"Name the content with --content. The vertex table has: {', '.join(vertices.columns)}.")
        settings = replace(settings, measure=_automatic(form, settings, vertices, columns))
        log.info("The content is %s, so the measure is %s.", form.value, settings.measure)
    measure = build(settings)
    if form not in measure.forms:
        fitting = [name for name, kind in MEASURES.items() if form in kind.forms and Form.NONE not in kind.forms]
        described = ", ".join(f'"{name}" ({kind.simpleString()})' for name, kind in zip(columns, kinds, strict=True))
        raise InputError(
            f"{name_of(settings.measure)} cannot compare {form.value}: {described}. "
            f"Measures that can: {', '.join(fitting)}."
        )
    return settings, measure


def _automatic(form: Form, settings: Settings, vertices: DataFrame, columns: list[str]) -> str:
    if form is Form.INTEGERS and settings.options.get("lists") == "vector":
        return "cosine"
    if form is Form.TEXTS:
        words = (F.avg(F.size(F.split(F.coalesce(quoted(name), F.lit("")), " "))) for name in columns)
        if any((mean or 0) > PROSE_WORDS for mean in vertices.agg(*words).collect()[0]):
            return "tfidf"
    return AUTO.get(form, "jaccard")


def fit(measure: Measure, corpus: Corpus) -> Fitted:
    fitted = measure.fit(corpus)
    return replace(fitted, scorer=Converted(fitted.scorer)) if measure.as_similarity or measure.as_distance else fitted
