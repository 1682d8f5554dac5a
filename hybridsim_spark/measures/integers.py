"""Whether a column's lists of integers are token ids or vectors."""

from collections import Counter
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.measures.base import lengths_of
from hybridsim_spark.runtime.storage import Part

Meaning = Literal["tokens", "vector"]
Expectation = Literal["tokens", "vector", "either"]

SAMPLED_VALUES = 500_000
NEARLY_ALL = 0.9
CHANCE_REPEATS = 0.02  # the share of a list's ids that may repeat one, in what is still a list of distinct ids
EMBEDDING_WIDTH = 32
LARGE_ID = 1000


def meaning_of_lists(corpus: Corpus, name: str, expects: Expectation) -> Meaning:
    vertices, runner, lengths = corpus.vertices, corpus.runner, Counter[int]()
    for found in runner.map("measure the lists", partial(_lengths, vertices.alias_of(name)), vertices.rows.parts):
        lengths.update(found)
    width, count = max(sorted(lengths.items()), key=lambda item: item[1], default=(0, 0))
    if not count or count < NEARLY_ALL * lengths.total():
        return "tokens"
    meaning = runner.call("look at the lists", _decide, vertices, name, width, expects)
    if meaning is None and count < lengths.total():
        return "tokens"  # vectors of which a few are longer or shorter are later refused as such
    if meaning is None:
        raise InputError(
            f'The lists of integers in "{name}" could be token ids or vectors. '
            "Say which, with the option lists=tokens or lists=vector."
        )
    return meaning


def _lengths(alias: str, part: Part) -> dict[int, int]:
    """How many lists have each length, but for the empty ones."""
    lengths = lengths_of(part.read()[alias])
    return dict(np.transpose(np.unique(lengths[lengths > 0], return_counts=True)).tolist())


def _decide(vertices: Vertices, name: str, width: int, expects: Expectation) -> Meaning | None:
    """By evenly spaced lists of the usual width. Where most are empty, the spacing is halved until enough are not."""
    step = 1 + vertices.size * width // SAMPLED_VALUES
    while True:
        (column,) = vertices.columns(np.arange(0, vertices.size, step), [name])
        values = column.filter(lengths_of(column) == width).flatten()
        if step == 1 or len(values) >= SAMPLED_VALUES // 4:
            rows = values.fill_null(0).to_numpy().reshape(-1, width).astype(np.int64)
            return meaning_of_rows(rows, expects, is_bytes=values.type == pa.int8())
        step //= 2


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
