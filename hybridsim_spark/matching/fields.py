"""How records are compared, where the settings leave that open."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridsim_spark import measures
from hybridsim_spark.core.arrow import is_text
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.settings import ContentField, Settings
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.measures.base import lengths_of
from hybridsim_spark.measures.fitting import Fitted

SHORT_TEXT = 150  # characters on average, up to which one mistyped word would cost too much
SAMPLED = 2000
TRIGRAMS = {"ngrams": 3, "fold_accents": True}
OWN_TOKENS = {"separator", "shingles", "ngrams", "stop_words", "categorical_columns"}  # options that say otherwise


def content_of(corpus: Corpus) -> Settings:
    """Columns without weights are taken as one text. Any others among them count only as `column_fields`."""
    settings, (first, *_) = corpus.settings, corpus.settings.content_fields
    texts = tuple(name for name in first.names if is_text(corpus.vertices.type_of(name))) if _is_open(settings) else ()
    return _with_trigrams(corpus, [ContentField(texts)] if texts else settings.content_fields)


def column_fields(corpus: Corpus) -> tuple[Fitted, ...]:
    """Each of several columns alone, so that the data can tell what it is worth."""
    if not _is_open(corpus.settings) or len(corpus.settings.content) < 2:
        return ()
    fields = [ContentField((name,), 1.0) for name in corpus.settings.content]
    return measures.fit_content(replace(corpus, settings=replace(_with_trigrams(corpus, fields), method="exact")))


def _is_open(settings: Settings) -> bool:
    return settings.content_fields[0].weight is None and settings.measure == "auto" and not settings.options


def _with_trigrams(corpus: Corpus, fields: Sequence[ContentField]) -> Settings:
    settings, chosen, options = corpus.settings, [], dict[str, object]()
    keys = [key.rpartition(".") for key in settings.options]
    for field in fields:
        given = {option for name, _, option in keys if plain(name) in ("", plain(field.name))}
        is_open = (field.measure or settings.measure) == "auto" and not given & OWN_TOKENS
        if is_open and all(is_text(corpus.vertices.type_of(name)) for name in field.names):
            field = replace(field, measure="tfidf")
            if corpus.runner.call("measure the texts", _mean_length, corpus.vertices, field.names) <= SHORT_TEXT:
                options |= {
                    f"{field.name}.{option}": value for option, value in TRIGRAMS.items() if option not in given
                }
        chosen.append(field)
    content = tuple(dict.fromkeys(name for field in chosen for name in field.columns))
    return replace(settings, content=content, content_fields=tuple(chosen), options=options | settings.options)


def _mean_length(vertices: Vertices, names: Sequence[str]) -> float:
    numbers = np.arange(0, vertices.size, 1 + vertices.size // SAMPLED)
    return sum(float(lengths_of(texts).mean()) for texts in vertices.columns(numbers, names))
