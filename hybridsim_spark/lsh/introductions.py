"""How candidates are found: groups of vertices are introduced to each other.

A *group* introduces some vertices to some others, each with a weight. A pair's votes are the products
of its weights, added up over all groups, and a vertex's candidates are its most voted unscored
partners. Hash buckets, neighbourhoods and partner lists are all groups, so no list of all proposed
pairs ever exists.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from hybridsim_spark.arrays import Floats, Ints, groups, offsets, run_bounds, spans, split_keys
from hybridsim_spark.engine.layout import Layout
from hybridsim_spark.engine.selection import PENDING_PAIRS
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.votes import most_voted
from hybridsim_spark.spark.post import Letter

Members: TypeAlias = sparse.csr_array  # (groups, n) float32 weights


class Introductions(NamedTuple):
    """For the vertices of one slice: entry i says that `vertex[i]` meets the row `group[i]` of `others`."""

    vertex: Ints
    group: Ints
    weight: Floats
    others: Members


class Dropped(NamedTuple):
    """How much a cap left out."""

    cap: str
    amount: int


class Allowance(NamedTuple):
    """More candidates for each vertex of a slice, beyond the usual limit."""

    extra: Ints


def members(group: Ints, vertex: Ints, weight: Floats, shape: tuple[int, int]) -> Members:
    """Build groups from entries in the order of `group`."""
    bounds = offsets(np.bincount(group, minlength=shape[0])).astype(np.int32)
    return sparse.csr_array((weight.astype(np.float32), vertex.astype(np.int32), bounds), shape)


def introduce(layout: Layout, hosts: Members, others: Members) -> Iterator[Letter]:
    """Introduce each group's `others` to its `hosts`. A slice gets only the groups that it has hosts in."""
    group = np.repeat(np.arange(hosts.shape[0], dtype=np.int32), np.diff(hosts.indptr))
    for slice_, entries in groups(layout.slice_of(hosts.indices)):
        bounds = run_bounds(group[entries])
        local = np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))
        body = Introductions(hosts.indices[entries], local, hosts.data[entries], others[group[entries[bounds[:-1]]]])
        yield Letter("introductions", slice_, body)


def propose(
    layout: Layout,
    limit: int,
    slice_: int,
    letters: list[Introductions | Allowance | Dropped],
    scored_before: Iterable[Ints],
) -> Iterator[Letter]:
    """Turn a slice's introductions into candidates."""
    yield from (Letter("dropped", 0, letter) for letter in letters if isinstance(letter, Dropped))
    parts = [letter for letter in letters if isinstance(letter, Introductions)]
    if not parts:
        return
    numbers = layout.numbers_of(slice_)
    limits = np.full(len(numbers), limit) + sum(letter.extra for letter in letters if isinstance(letter, Allowance))
    letters.clear()
    left, right = _stack(parts, numbers)
    earlier = [_by_row(keys, numbers) for keys in scored_before]
    for span in spans(limits, PENDING_PAIRS):
        first = numbers[span.start]
        keys, dropped = most_voted(
            SparseRows.of(left[span]), right, _seen(earlier, span), first, limits[span], layout.size
        )
        yield Letter("candidates", slice_, keys)
        yield Letter("dropped", 0, Dropped("candidates_over_limit", dropped))


def _stack(parts: list[Introductions], numbers: Ints) -> tuple[sparse.csr_array, SparseRows]:
    """Return the (vertices, groups) and (groups, n) weights. The parts are used up."""
    firsts = offsets(np.array([part.others.shape[0] for part in parts]))
    weights = np.concatenate([part.weight for part in parts])
    rows = np.concatenate([part.vertex for part in parts]) - numbers[0]
    columns = np.concatenate([part.group + np.int32(first) for part, first in zip(parts, firsts, strict=False)])
    others = [part.others for part in parts]
    parts.clear()
    left = sparse.csr_array((weights, (rows, columns)), (len(numbers), firsts[-1]))
    return left, SparseRows.of(sparse.vstack(others, format="csr"))


def _by_row(keys: Ints, numbers: Ints) -> tuple[Ints, Ints]:
    """Return the row bounds and the `dst` of pair keys that are in the order of their `src`."""
    src, dst = split_keys(keys)
    return offsets(np.bincount(src - numbers[0], minlength=len(numbers))), dst


def _seen(earlier: list[tuple[Ints, Ints]], span: slice) -> SparseRows:
    """Join some rows of several `_by_row` lists, in no order within a row."""
    lengths = sum((np.diff(bounds)[span] for bounds, _ in earlier), np.zeros(span.stop - span.start, np.int64))
    joined = offsets(lengths)
    columns, filled = np.empty(joined[-1], np.int32), joined[:-1].copy()
    for bounds, dst in earlier:
        start, stop, counts = bounds[span.start], bounds[span.stop], np.diff(bounds)[span]
        columns[np.repeat(filled - bounds[span], counts) + np.arange(start, stop)] = dst[start:stop]
        filled += counts
    return SparseRows(joined, columns, np.empty(0))
