"""The measure that `auto` stands for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.settings import convert
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.measures.base import Form, Source, lengths_of
from hybridsim_spark.measures.features import TEXT_OPTIONS
from hybridsim_spark.measures.integers import meaning_of_lists
from hybridsim_spark.measures.text import Tokeniser

BY_FORM = {
    Form.TEXT: "tfidf",
    Form.VECTOR: "cosine",
    Form.ML_VECTOR: "cosine",
    Form.MAP: "cosine",
    Form.NUMBERS: "mixed",
    Form.RECORD: "mixed",
}
TOKENISED_ROWS, COUNTED_ROWS = 500, 50_000
PROSE_WORDS = 8  # a column with more words than this on average is no category, however its values repeat


def automatic(source: Source, options: Mapping[str, Any], corpus: Corpus) -> tuple[str, dict[str, Any]]:
    """Return the measure's name, and any options that were decided with it."""
    if source.form is Form.INTEGERS:
        lists = str(options.get("lists") or "auto").strip().lower()
        lists = meaning_of_lists(corpus, source.names[0], "either") if lists == "auto" else lists
        return "cosine" if lists == "vector" else "jaccard", {"lists": lists}
    if source.form is Form.TEXT and is_marked(source.names[0], options):
        return "mixed", {}
    if source.form is not Form.TEXTS:
        return BY_FORM.get(source.form, "jaccard"), {}
    if options.keys() & {"categorical", "categorical_columns", "categorical_weight", "squared"}:
        return "mixed", {}
    if options.keys() & {*TEXT_OPTIONS, "tf", "idf"}:
        return "tfidf", {}
    return "tfidf" if corpus.runner.call("look at the texts", _any_text, corpus.vertices, source.names) else "mixed", {}


def is_marked(column: str, options: Mapping[str, Any]) -> bool:
    """Whether the options name the column as categorical."""
    marked = convert("categorical_columns", options.get("categorical_columns") or (), tuple[str, ...])
    return plain(column) in map(plain, marked)


def _any_text(vertices: Vertices, names: tuple[str, ...]) -> bool:
    """Text, unlike a category, has several words to a value, and values that seldom repeat."""

    def sample(name: str, most: int) -> pa.Array:
        numbers = np.arange(0, vertices.size, 1 + vertices.size // most)
        texts = vertices.columns(numbers, [name])[0].cast(pa.string())
        return texts.filter(lengths_of(texts) > 0)

    for name in names:
        texts = sample(name, TOKENISED_ROWS)
        tokens = Tokeniser().tokens(texts).flatten()
        words = (len(tokens) - pc.utf8_is_digit(tokens).true_count) / max(1, len(texts))  # a date has no words
        if words > PROSE_WORDS:
            return True
        if words >= 1.4:
            texts = sample(name, COUNTED_ROWS)
            distinct = len(texts.unique())
            if distinct > len(texts) / 2 or (words >= 3 and distinct >= max(20, len(texts) / 20)):
                return True
    return False
