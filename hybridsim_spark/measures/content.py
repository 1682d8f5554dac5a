"""From the settings to fitted fields: which columns each reads, under which measure, with which options."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError, suggest
from hybridsim_spark.core.settings import ContentField, Settings, convert
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.measures.automatic import automatic, is_marked
from hybridsim_spark.measures.base import Form, Measure, Source
from hybridsim_spark.measures.features import TEXT_OPTIONS
from hybridsim_spark.measures.fitting import DETACHED, Fitted, NoContentError, fit
from hybridsim_spark.measures.names import MEASURES, kind_of, make, options_of, title_of

log = logging.getLogger(__name__)


def build(settings: Settings) -> list[Measure]:
    """Make the measures that are not `auto`, and refuse bad settings. This needs no data."""
    fields = _counted(settings.content_fields)
    if settings.measure == "auto" and not any(field.names for field in fields):
        raise InputError("Name the column that holds the vertices' content with --content.")
    named = [(field, name) for field in fields if (name := _named(field, settings)) != "auto"]
    measures = [_measure(field, name, settings) for field, name in named]
    for (field, _), measure in zip(named, measures, strict=True):
        if not field.names and Form.NONE not in measure.forms:
            raise InputError(f"{title_of(measure)} needs content. Name a column of the vertex table with --content.")
    if len(named) == len(fields):
        _require_options_taken(named, settings)
        _require_hashable(measures, settings)
    return measures


def edge_length(settings: Settings) -> str | None:
    """Return the edge column that a measure reads. Bad settings are refused here, before any data is read."""
    lengths = {measure.edge_length for measure in build(settings)} - {None}
    if len(lengths) > 1:
        raise InputError("The fields name different edge columns as length. Give them the same one.")
    return next(iter(lengths), None)


def reads_as_text(settings: Settings, column: str) -> bool:
    """Whether digits in this content column of a text file are codes or letters rather than numbers."""
    for field in settings.content_fields:
        if plain(column) in map(plain, field.columns):
            # A text option for all fields does not make this one text.
            name, marks = _named(field, settings), is_marked(column, _offered(field, settings))
            if name != "auto":
                return _measure(field, name, settings, Source((), Form.NONE)).reads_as_text(column)
            own = _offered(field, settings) if field.weight is None else _own_options(field, settings)
            return marks or any(map(own.get, TEXT_OPTIONS))
    return False


def table_options(settings: Settings) -> dict[str, tuple[str, ...]]:
    """The keys of `options` that name a table of pairs, each with that table's columns beside src and dst."""
    names = [name for field in _counted(settings.content_fields) if (name := _named(field, settings)) != "auto"]
    tables = {option: spec.metadata["columns"] for name in names for option, spec in options_of(kind_of(name)).items()}
    return {key: columns for key in settings.options if (columns := tables.get(key.rpartition(".")[2]))}


def fit_content(corpus: Corpus, earlier: tuple[Fitted, ...] | None = None) -> tuple[Fitted, ...]:
    """Fit each field. One that is among the `earlier` fields of the same settings keeps its measure and statistics."""
    settings, waiting, plans = corpus.settings, list(earlier or ()), []
    fields = _fields(corpus)
    for field in fields:
        source, name = _source(field, corpus), _named(field, settings)
        decided: dict[str, Any] = {}
        before = next((waiting.pop(i) for i, other in enumerate(waiting) if other.name == field.name), None)
        if name == "auto":
            offered = _offered(field, settings)
            name, decided = (title_of(before.measure), {}) if before else automatic(source, offered, corpus)
            log.info("The content %s is %s, so the measure is %s.", source.title, source.form.value, name)
        measure = _measure(field, name, settings, source, decided)
        _require_form(measure, source, corpus)
        measure.admit(corpus.vertices.size)
        plans.append((field, name, measure, Source((), Form.NONE) if Form.NONE in measure.forms else source, before))
    _require_options_taken([plan[:2] for plan in plans], settings, [plan[3] for plan in plans])
    _require_hashable([plan[2] for plan in plans], settings)

    fitted, empty = [], []
    for (field, _, measure, source, before), share in zip(plans, _shares(fields), strict=True):
        try:
            fitted.append(replace(fit(measure, source, corpus, before), weight=share, name=field.name))
        except NoContentError:
            empty.append(field.name)
            if len(empty) == len(fields):
                raise
    for name in empty:
        log.warning('The field "%s" is empty for every vertex, so it scores 0.', name)
    return tuple(fitted)


def described(fitted: tuple[Fitted, ...], settings: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings that the data decided, and the measures' notes, both for the report."""

    def options(field: Fitted) -> dict[str, Any]:
        given = _offered(ContentField((field.name,), 1.0), settings)
        found = {option: getattr(field.measure, option) for option in options_of(type(field.measure))}
        return {option: given[option] if value == DETACHED else value for option, value in found.items()}

    if not fitted[0].measure.in_sum:
        return {"measure": title_of(fitted[0].measure), "options": options(fitted[0])}, fitted[0].statistics.notes
    fields = [
        {"name": field.name, "weight": field.weight, "measure": title_of(field.measure), "options": options(field)}
        | {"empty_content": field.empty, **field.statistics.notes}
        for field in fitted
    ]
    return {}, {"fields": fields}


def _counted(fields: Iterable[ContentField]) -> list[ContentField]:
    return [field for field in fields if field.weight != 0]


def _shares(fields: Sequence[ContentField]) -> list[float]:
    largest = max(field.weight or 1.0 for field in fields)
    weights = [(field.weight or 1.0) / largest for field in fields]  # whose sum cannot overflow
    return [weight / sum(weights) for weight in weights]


def _named(field: ContentField, settings: Settings) -> Any:
    return settings.measure if field.measure is None else field.measure


def _fields(corpus: Corpus) -> list[ContentField]:
    """Columns without weights are one field, unless their measure cannot take them together."""
    first, *others = _counted(corpus.settings.content_fields)
    if len(first.names) > 1 and _source(first, corpus).form is Form.OTHER:
        name = _named(first, corpus.settings)
        if name == "auto" or Form.OTHER not in kind_of(name).forms:
            return [
                *(ContentField((column,), (first.weight or 1.0) / len(first.names)) for column in first.names),
                *others,
            ]
    return [first, *others]


def _source(field: ContentField, corpus: Corpus) -> Source:
    names = corpus.vertices.names_of(field.columns)
    return Source(names, Form.of(list(map(corpus.vertices.type_of, names))))


def _own_options(field: ContentField, settings: Settings) -> dict[str, Any]:
    """Those given as name.option."""
    keys = ((key, *key.rpartition(".")) for key in settings.options)
    return {
        option: settings.options[key] for key, name, dot, option in keys if dot and plain(name) == plain(field.name)
    }


def _offered(field: ContentField, settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.options.items() if "." not in key} | _own_options(field, settings)


def _takes(name: Any, source: Source | None) -> set[str]:
    """The options for all fields that apply to one."""
    is_text = source is None or source.form in (Form.TEXT, Form.TEXTS)
    return options_of(kind_of(name)).keys() - {"as_similarity", "as_distance", *(() if is_text else TEXT_OPTIONS)}


def _measure(
    field: ContentField, name: Any, settings: Settings, source: Source | None = None, decided: Any = ()
) -> Measure:
    if field.weight is None:
        return make(name, _offered(field, settings) | dict(decided))
    shared = {key: value for key, value in settings.options.items() if key in _takes(name, source)}
    measure = make(name, shared | _own_options(field, settings) | dict(decided))
    if measure.as_distance or convert("as_distance", settings.options.get("as_distance") or False, bool):
        raise InputError("Fields add up to a similarity, so they cannot go with as_distance. Drop it.")
    return replace(measure, in_sum=True, as_similarity=measure.is_distance)


def _require_options_taken(
    named: Sequence[tuple[ContentField, Any]], settings: Settings, sources: Sequence[Source | None] = ()
) -> None:
    first = named[0][0]
    if not sources and len(first.names) > 1:
        return  # the columns may yet become fields
    names = [field.name for field in (*settings.content_fields, *(field for field, _ in named))]
    taken = {"as_similarity", "as_distance"}
    for (_, name), source in zip(named, sources or [None] * len(named), strict=True):
        taken |= _takes(name, source)
    for key in settings.options:
        field, dot, _ = key.rpartition(".")
        if dot and plain(field) not in map(plain, names):
            raise InputError(f'The option "{key}" names no field.{suggest(field, names)} Write it as FIELD.OPTION.')
        if not dot and first.weight is not None and key not in taken:
            raise InputError(
                f'No field takes the option "{key}".{suggest(key, taken)} Their options: {", ".join(sorted(taken))}.'
            )


def _require_form(measure: Measure, source: Source, corpus: Corpus) -> None:
    if source.form not in measure.forms:
        fitting = [name for name, kind in MEASURES.items() if source.form in kind.forms and Form.NONE not in kind.forms]
        columns = ", ".join(f'"{name}" ({corpus.vertices.type_of(name)})' for name in source.names)
        raise InputError(
            f"{title_of(measure)} cannot compare {source.form.value}: {columns}. "
            f"Measures that can: {', '.join(fitting)}."
        )


def _require_hashable(measures: Sequence[Measure], settings: Settings) -> None:
    if settings.method != "lsh":
        return
    if not any(measure.hashable for measure in measures):
        hashable = ", ".join(name for name, kind in MEASURES.items() if kind.hashable)
        names = " or ".join(dict.fromkeys(map(title_of, measures)))
        raise InputError(f"{names} has no lsh with these options. Use the exact method, or one of: {hashable}.")
    first, threshold = measures[0], settings.threshold
    if threshold is None or (first.is_distance and not first.as_similarity):
        return
    if (1 - threshold if first.as_distance else threshold) <= 0:
        raise InputError(
            f"threshold {threshold} takes in pairs with nothing in common, which lsh cannot find. Use the exact method."
        )
