"""Packing the graph into patches: the edge table joined to the content, grouped by block."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse

from hybridsim_spark.arrays import Floats, Ints, distinct, groups, offsets, pair_keys, positions_in
from hybridsim_spark.engine.layout import Layout, plan_layout
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.measures import Corpus, Fitted, Scorer
from hybridsim_spark.measures.scorer import MATRIX_CELLS, Content, Neighbourhoods, concatenate
from hybridsim_spark.spark.post import Letter, Mail, Post


@dataclass(frozen=True)
class Plan:
    """What every task knows."""

    layout: Layout
    scorer: Scorer
    task_bytes: int


@dataclass(frozen=True)
class Blocks:
    post: Post
    plan: Plan
    patches: Mail  # to each block, its patch
    slices: Mail  # to each slice, its vertices: a bare patch, unless the scorer is linear
    mean_degree: float

    @property
    def layout(self) -> Layout:
        return self.plan.layout

    @property
    def home_patches(self) -> Mail:
        """To each slice, its block's patch."""
        return self.patches.spread((self.layout.blocks, self.layout.cuts), 0)


class _Rows(NamedTuple):
    numbers: Ints
    content: Content


class _Arcs(NamedTuple):
    owner: Ints
    other: Ints
    weight: Floats

    @classmethod
    def gather(cls, parts: Iterable["_Arcs"]) -> "_Arcs":
        nothing = cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
        arcs = cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))
        return arcs.take(np.argsort(pair_keys(arcs.owner, arcs.other)))

    def take(self, chosen: np.ndarray) -> "_Arcs":
        return _Arcs(*(values[chosen] for values in self))


def pack(corpus: Corpus, fitted: Fitted, sources: DataFrame | None, targets: DataFrame | None) -> Blocks:
    """`sources` and `targets` have one column, of vertex numbers; None stands for all."""
    layout, post = plan_layout(corpus, fitted), Post(corpus.stages)
    plan = Plan(layout, fitted.scorer, corpus.settings.task_bytes)
    rows = post.scan(fitted.frame.drop("bytes"), partial(_sort_rows, layout, fitted.pack))
    arcs = post.scan(corpus.edges.arcs, partial(_sort_arcs, layout))
    halos = Mail()
    if layout.blocks > 1 or len(layout.hubs):
        rows, arcs = post.keep(rows), post.keep(arcs)
        halos = post.deliver(partial(_send_halos, layout), layout.blocks, rows, arcs.only("wanted"))
    chosen = [
        Mail() if frame is None else post.scan(frame, partial(_sort_numbers, layout)) for frame in (sources, targets)
    ]
    assemble = partial(_assemble, plan, (sources is None, targets is None), corpus.settings.exclude_linked)
    packed = post.keep(post.deliver(assemble, layout.blocks, rows, arcs.only("arcs"), *chosen, halos))
    return Blocks(post, plan, packed.only("patch"), packed.only("slice"), 2 * corpus.edges.count / layout.size)


def _sort_rows(layout: Layout, pack: Callable[[pa.RecordBatch], Content], batch: pa.RecordBatch) -> Iterator[Letter]:
    numbers, content = batch["number"].to_numpy(), pack(batch)
    for block, rows in groups(layout.block_of(numbers)):
        yield Letter("rows", block, _Rows(numbers[rows], content if len(rows) == len(numbers) else content[rows]))


def _sort_numbers(layout: Layout, batch: pa.RecordBatch) -> Iterator[Letter]:
    numbers = batch.column(0).to_numpy()
    for block, rows in groups(layout.block_of(numbers)):
        yield Letter("numbers", block, numbers[rows])


def _sort_arcs(layout: Layout, batch: pa.RecordBatch) -> Iterator[Letter]:
    """An arc goes to its owner's block, and to the block that has the other end's content."""
    arcs = _Arcs(*(batch[name].to_numpy() for name in _Arcs._fields))
    home, away = layout.block_of(arcs.owner), layout.block_of(arcs.other)
    for block, rows in groups(home):
        yield Letter("arcs", block, arcs.take(rows))
    wanted = np.flatnonzero(((home != away) | np.isin(arcs.owner, layout.hubs)) & (arcs.weight > 0))
    for block, rows in groups(away[wanted]):
        yield Letter("wanted", block, arcs.take(wanted[rows]))


def _in_order(parts: list[_Rows]) -> _Rows:
    parts = sorted(parts, key=lambda part: part.numbers[0])
    numbers, content = (
        np.concatenate([part.numbers for part in parts]),
        concatenate([part.content for part in parts]),
    )
    order = np.argsort(numbers)
    return _Rows(numbers[order], content if (np.diff(order) == 1).all() else content[order])


def _send_halos(layout: Layout, block: int, parts: list[_Rows], wanted: Iterable[_Arcs]) -> Iterator[Letter]:
    own, first, arcs = _in_order(parts), layout.starts[block], _Arcs.gather(wanted)
    of_hub = np.isin(arcs.owner, layout.hubs)
    usual, to_hubs = arcs.take(~of_hub), arcs.take(of_hub)
    for asker, rows in groups(layout.block_of(usual.owner)):
        numbers = distinct(usual.other[rows])
        yield Letter("halo", asker, _Rows(numbers, own.content[numbers - first]))
    if of_hub.any():
        numbers = distinct(to_hubs.other)
        places = np.searchsorted(layout.hubs, to_hubs.owner), np.searchsorted(numbers, to_hubs.other)
        piece = _HubPiece(
            own.content[numbers - first],
            sparse.csr_array((to_hubs.weight, places), (len(layout.hubs), len(numbers))),
        )
        yield from (Letter("halo", asker, piece) for asker in range(layout.blocks))


class _HubPiece(NamedTuple):
    """The part of the hubs' halos that one block holds."""

    content: Content
    weights: sparse.csr_array  # (hubs, rows of content)

    def sums(self, scorer: Scorer, queries: Content) -> Floats:
        """Return the weighted sums of scores, as (queries, hubs)."""
        step = max(1, MATRIX_CELLS // len(self.content))
        chunks = (queries[start : start + step] for start in range(0, len(queries), step))
        return np.hstack([self.weights @ scorer.matrix(self.content, chunk) for chunk in chunks]).T


def _assemble(
    plan: Plan, everyone: tuple[bool, bool], exclude_linked: bool, block: int, parts: list[_Rows],
    arc_parts: list[_Arcs], sources: list[Ints], targets: list[Ints], pieces: Iterable[_Rows | _HubPiece],
) -> Iterator[Letter]:  # fmt: skip
    layout, own, links = plan.layout, _in_order(parts), _Arcs.gather(arc_parts)
    parts.clear()
    arc_parts.clear()
    size, first = len(own.numbers), own.numbers[0]
    arcs = _shares(links, own.numbers, layout.hubs)

    sums, totals = np.zeros((size, len(layout.hubs))), np.zeros(len(layout.hubs))

    def halos() -> Iterator[_Rows]:
        yield own
        for piece in pieces:
            if isinstance(piece, _Rows):
                yield piece
            else:
                sums[:] += piece.sums(plan.scorer, own.content)
                totals[:] += piece.weights.sum(axis=1)

    around, halo = (_average if plan.scorer.linear else _attach)(own, arcs, halos())
    is_source, is_target = (
        np.full(size, True) if everybody else np.isin(own.numbers, np.concatenate([[-1], *chosen]))
        for everybody, chosen in zip(everyone, (sources, targets), strict=True)
    )
    links = links.take(np.full(len(links.owner), exclude_linked))
    barred = _matrix(np.ones(len(links.owner), bool), links.owner - first, links.other, (size, layout.size))
    patch = Patch(
        around.content,
        around.shares,
        own.numbers,
        halo,
        is_source,
        is_target,
        barred,
        layout.hubs,
        sums / totals,
    )

    yield Letter("patch", block, patch)
    for slice_ in range(block * layout.cuts, (block + 1) * layout.cuts):
        if len(rows := patch.rows_of(layout.numbers_of(slice_))):
            yield Letter("slice", slice_, patch.restrict(rows) if plan.scorer.linear else patch.bare(rows))


def _shares(links: _Arcs, numbers: Ints, hubs: Ints) -> _Arcs:
    """Turn weights into shares of the mean. A vertex with no neighbour is its own neighbourhood."""
    totals = np.bincount(links.owner - numbers[0], links.weight, len(numbers))
    arcs = links.take((links.weight > 0) & ~np.isin(links.owner, hubs))
    alone = numbers[totals == 0]
    shared = arcs._replace(weight=arcs.weight / totals[arcs.owner - numbers[0]])
    return _Arcs.gather([shared, _Arcs(alone, alone, np.ones(len(alone)))])


def _matrix(values: np.ndarray, rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    """Build a matrix from entries that are in row order, and keep their order within a row."""
    bounds = offsets(np.bincount(rows, minlength=shape[0])).astype(np.int32)
    return sparse.csr_array((values, columns.astype(np.int32), bounds), shape)


def _attach(own: _Rows, arcs: _Arcs, pieces: Iterable[_Rows]) -> tuple[Neighbourhoods, Ints]:
    """Put the halo's content after the block's own. The pieces come in the order of their blocks."""
    parts, size = list(pieces), len(own.numbers)
    halo = np.concatenate([part.numbers for part in parts])[size:]
    columns = arcs.other - own.numbers[0]
    outside = (columns < 0) | (columns >= size)
    columns[outside] = size + np.searchsorted(halo, arcs.other[outside])
    shares = _matrix(arcs.weight, arcs.owner - own.numbers[0], columns, (size, size + len(halo)))
    return Neighbourhoods(concatenate([part.content for part in parts]), shares), halo


def _average(own: _Rows, arcs: _Arcs, pieces: Iterable[_Rows]) -> tuple[Neighbourhoods, Ints]:
    """Replace each neighbourhood by one row, its mean."""
    size, means = len(own.numbers), np.zeros_like(own.content)
    for numbers, content in pieces:
        inside = arcs.take((arcs.other >= numbers[0]) & (arcs.other <= numbers[-1]))
        means += (
            _matrix(
                inside.weight,
                inside.owner - own.numbers[0],
                positions_in(numbers, inside.other),
                (size, len(numbers)),
            )
            @ content
        )
    shares = sparse.eye_array(size, 2 * size, k=size, format="csr")
    return Neighbourhoods(np.concatenate([own.content, means]), shares), own.numbers
