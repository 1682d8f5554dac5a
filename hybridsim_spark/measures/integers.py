"""Whether a column's lists of integers are token ids or vectors."""

from typing import Literal

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.measures.base import lengths_of

Meaning = Literal["tokens", "vector"]
Expectation = Literal["tokens", "vector", "either"]

SAMPLED_VALUES = 500_000
NEARLY_ALL = 0.9
CHANCE_REPEATS = 0.02  # the share of a list's ids that may repeat one, in what is still a list of distinct ids
EMBEDDING_WIDTH = 32
LARGE_ID = 1000


def meaning_of_lists(corpus: Corpus, name: str, expects: Expectation) -> Meaning:
    meaning = corpus.runner.call("look at the lists", _decide, corpus.vertices, name, expects)
    if meaning is None:
        raise InputError(
            f'The lists of integers in "{name}" could be token ids or vectors. '
            "Say which, with the option lists=tokens or lists=vector."
        )
    return meaning


def _decide(vertices: Vertices, name: str, expects: Expectation) -> Meaning | None:
    """The lengths of all lists count, and the values of evenly spaced ones."""
    alias = vertices.alias_of(name)
    lengths = np.concatenate([lengths_of(batch[alias]) for batch in vertices.rows.batches()])
    counts = np.bincount(lengths[lengths > 0], minlength=1)
    width, count = counts.argmax(), counts.max()
    if not count or count < NEARLY_ALL * counts.sum():
        return "tokens"
    numbers = np.flatnonzero(lengths[vertices.order.column("place")] == width)
    values = vertices.columns(numbers[:: 1 + count * width // SAMPLED_VALUES], [name])[0].flatten()
    rows = values.fill_null(0).to_numpy().reshape(-1, width).astype(np.int64)
    meaning = meaning_of_rows(rows, expects, is_bytes=values.type == pa.int8())
    if count < counts.sum() and meaning is None:
        return "tokens"
    return meaning  # vectors of which a few are longer or shorter are then refused as such


def meaning_of_rows(rows: Ints, expects: Expectation, *, is_bytes: bool = False) -> Meaning | None:
    """Judge lists of one length. None is for those that could well be either."""
    low, high, width = rows.min(), rows.max(), rows.shape[1]
    # A run of one value at the end may be padding, so it counts as a single entry.
    padding = np.logical_and.accumulate(rows[:, ::-1] == rows[:, -1:], axis=1).sum(axis=1) - 1
    entries = rows.size - padding.sum()
    repeats = (np.count_nonzero(np.diff(np.sort(rows, axis=1), axis=1) == 0) - padding.sum()) / entries
    zeros = (np.count_nonzero(rows == 0) - padding[rows[:, -1] == 0].sum()) / entries
    signed = -(2**15) <= low < -1 and high < 2**15  # −1 is also the customary id of an unknown token

    is_flags, is_counts = width > 1 and low >= -1 and high <= 1, repeats > 0.25 and zeros > 0.4
    if expects == "vector" or is_flags or is_counts or (is_bytes and low < 0):
        return "vector"
    if (signed or is_bytes) and (expects == "either" or repeats > CHANCE_REPEATS):
        return "vector"
    if expects == "tokens" or repeats <= CHANCE_REPEATS or high >= LARGE_ID:
        return "tokens"
    return "vector" if high < 256 and width >= EMBEDDING_WIDTH else None
