"""The ways to compute the closeness of all pairs of a bucket. Each yields strips, and the planner picks one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, offsets
from hybridsim_spark.kernels import differences, products
from hybridsim_spark.kernels.averaging import add_halves, blended_strips
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.lanes import WIDTH, aligned_zeros
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.kernels.quantized import WIDEST
from hybridsim_spark.kernels.tiling import Strip, Tiling
from hybridsim_spark.runtime.blocks import ranges
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.neighborhoods import Encoded, Graph

RouteName = Literal["content", "product", "sweep", "direct", "all"]
Cutoffs = tuple[Floats, Floats]  # of the queries' heaps and the targets'

SWEEP_SHARE = 0.55  # of a task's memory, for a halo with its scores; the heaps take the rest
NARROWEST = 32  # columns; with fewer, a product in 8 bits saves less than its checks cost
DIRECT_QUERIES = 8 * WIDTH  # at a time: the more, the more of their halo they share
DIRECT_ROWS = 128  # of their strips, which then fit the cache


def as_content(graph: Graph, blend: Blend) -> tuple[Graph, Blend]:
    """A profile is the content score of two fields: the content, and the surroundings."""
    if not blend.surroundings:
        return graph, blend
    assert graph.surroundings
    sides = (blend.content, graph.content), (blend.surroundings, graph.surroundings)
    terms = (term._replace(weight=share * term.weight) for share, side in sides for term in side.terms if share)
    return replace(graph, content=Encoded(tuple(terms))), Blend(content=1.0)


@dataclass(frozen=True)
class Route:
    name: RouteName
    graph: Graph
    blend: Blend  # of closeness
    narrow: bool = False  # in float32
    square: bool = False  # both ends of each pair take its value, so queries and targets are the same vertices

    @property
    def dtype(self) -> type:
        return np.float32 if self.narrow else np.float64

    @property
    def two_sided(self) -> bool:
        """Whether a value is only one of two, H(v, w) and H(w, v), whose mean is the closeness."""
        return self.name == "sweep" and bool(self.blend.backward)

    @property
    def mirrored(self) -> bool:
        """Whether one triangle of the pairs serves for all."""
        return self.square and not self.two_sided

    @property
    def filters(self) -> bool:
        """Whether most pairs need only a product in 8 bits."""
        scorer = self.graph.scorer
        dense = scorer.linear and all(space.dense for space in scorer.spaces)
        wide = NARROWEST <= sum(space.width for space in scorer.spaces) <= WIDEST
        return self.name in ("content", "product") and self.narrow and dense and wide

    @property
    def error(self) -> tuple[float, float]:
        """(r, a): a true value is at most (1 + r) times a strip's, plus a."""
        return (self.narrow and self.graph.scorer.float32_error) or (0.0, 0.0)

    def strips(self, queries: Ints, targets: Ints, triangle: bool) -> Iterator[Strip]:
        """With `triangle` the two are the same, and strips that lie before the diagonal may be left out."""
        if self.name == "sweep" or (self.name == "direct" and not self.blend.backward):
            return self._sweep(queries, targets, self.blend.content, self.blend.forward + self.blend.backward)
        if self.name == "direct":
            return self._direct(queries, targets)
        tiling = Tiling(len(queries), len(targets), self.graph.scorer.strip_width, triangle)
        of = {"content": self._content, "product": self._product, "all": self._all}[self.name]
        return (
            Strip(*place, strip) for place, strip in zip(tiling.strips(), of(queries, targets, tiling), strict=True)
        )

    def reaching(self, queries: Ints, targets: Ints, triangle: bool, cutoffs: Cutoffs) -> Iterator[Strip | np.ndarray]:
        """Like `strips`, but in place of a strip there may be just those cells that may reach either end's cutoff."""
        if not self.filters:
            return self.strips(queries, targets, triangle)
        near = far = differences.Side.of(*self._factors(queries, asking=True), cutoffs[0])
        if not triangle:
            far = differences.Side.of(*self._factors(targets, asking=False), cutoffs[1], near)
        return differences.reaching(
            near, far, Tiling(len(queries), len(targets), self.graph.scorer.strip_width, triangle)
        )

    def matrix(self, queries: Ints, targets: Ints, order: Literal["C", "F"] = "C") -> Floats:
        """All the strips as one (targets, queries) array. In the order "F", its transpose is the quick one to read."""
        whole: Floats = np.empty((len(targets), len(queries)), self.dtype, order)
        for columns, rows, values in self.strips(queries, targets, triangle=False):
            whole[rows, columns] = values[:, : columns.stop - columns.start]
        return whole

    def _all(self, queries: Ints, targets: Ints, tiling: Tiling) -> Iterator[Floats]:
        """Where every pair is kept, there is nothing to compare."""
        return (np.zeros((span.stop - span.start, tiling.width)) for _, span in tiling.strips())

    def _content(self, queries: Ints, targets: Ints, tiling: Tiling) -> Iterator[Floats]:
        asked = self.graph.content[queries]
        others = asked if tiling.triangle else self.graph.content[targets]
        return products.summed([self.blend.content], [self.graph.scorer.strips(asked, others, tiling, self.dtype)])

    def _product(self, queries: Ints, targets: Ints, tiling: Tiling) -> Iterator[Floats]:
        """For inner products, with M = P X, a whole score is one product: [c X + b M, f X] · [X, M]."""
        own, forward, backward, _ = self.blend
        halves = slice(0 if own or backward else 1, 2)  # the neighbor table needs only the second

        def beside(*parts: Matrix) -> Matrix:
            return (
                sparse.hstack(parts[halves], "csr")
                if sparse.issparse(parts[0])
                else np.hstack(parts[halves], dtype=self.dtype)
            )

        left, right = [], []
        for batch in self.graph.vectors(queries):
            left.append([beside(own * x + backward * m, forward * x) for x, m in batch])
            right += [[beside(x, m) for x, m in batch]] if tiling.triangle else []
        if not tiling.triangle:
            right = [[beside(x, m) for x, m in batch] for batch in self.graph.vectors(targets)]
        sides = zip(_stacked(left), _stacked(right), strict=True)
        sources = [products.strips(asked, others, tiling, self.dtype) for asked, others in sides]
        return products.summed([1.0] * len(sources), sources)

    def _factors(self, numbers: Ints, *, asking: bool) -> tuple[Floats, Floats]:
        """Rows of U and D. With U = (1 − f) X + f M and D = X − U, a symmetric score is U Uᵀ − D Dᵀ.

        A content score is X Xᵀ and a neighbor score X Mᵀ, with no D.
        """
        graph, (_, forward, backward, _) = self.graph, self.blend
        ends = offsets(np.array([space.width for space in graph.scorer.spaces]))
        large, small = (np.empty((len(numbers), width), np.float32) for width in (ends[-1], ends[-1] * bool(backward)))
        if not forward or (asking and not backward):
            return np.concatenate(graph.scorer.vectors(graph.content[numbers]), axis=1, out=large), small
        rows = slice(0, 0)
        for batch in graph.vectors(numbers):
            rows = slice(rows.stop, rows.stop + len(batch[0][0]))
            for (x, m), columns in zip(batch, map(slice, ends, ends[1:]), strict=True):
                if backward:
                    differences.split(x, m, forward, large[rows, columns], small[rows, columns])
                else:
                    large[rows, columns] = m
        return large, small

    def _sweep(self, queries: Ints, targets: Ints, own: float, mean: float) -> Iterator[Strip]:
        """Rows of H = own · S + mean · S Pᵀ: the queries' content scores with a halo, averaged for each target."""
        scorer, asked = self.graph.scorer, self.graph.content[queries]
        fractions = self.narrow and scorer.fractions
        held = WIDTH * (2 if fractions else np.dtype(self.dtype).itemsize)
        for batch in self.graph.batches(targets, share=SWEEP_SHARE, extra=held):
            if (halo := batch.whole) is None:
                content, means = batch.means(scorer, asked)
                values = own * content + mean * means
                yield self._padded(slice(0, len(queries)), batch.rows, values)
                continue
            tiling = Tiling(len(queries), len(halo.content))
            scores = scorer.strips(asked, halo.content, tiling, self.dtype)
            blended = blended_strips(scores, tiling, SparseRows.of(halo.shares), own, mean, self.dtype, fractions)
            for (chunk, span), values in zip(Tiling(len(queries), len(halo)).strips(), blended, strict=True):
                yield Strip(chunk, _moved(span, batch.rows.start), values)

    def _direct(self, queries: Ints, targets: Ints) -> Iterator[Strip]:
        """Both halves of every pair: a sweep of the queries over the targets' halo, and one the other way.

        A half depends on one of its ends only by its content, so equal contents are swept once.
        """
        there = replace(self, name="sweep", blend=self.blend._replace(backward=0.0))
        back = replace(there, blend=Blend(forward=self.blend.backward))
        step = min(DIRECT_QUERIES, len(queries))
        height = max(WIDTH, self.graph.task_bytes // (6 * np.dtype(self.dtype).itemsize) // (step + WIDTH))
        out = aligned_zeros(DIRECT_ROWS, step + -step % WIDTH, self.dtype)
        for first in range(0, len(targets), height):
            far = targets[first : first + height]
            far_kinds, rows = self._distinct(far)
            for start in range(0, len(queries), step):
                near = queries[start : start + step]
                near_kinds, columns = self._distinct(near)
                forward, backward = there.matrix(near_kinds, far), back.matrix(far_kinds, near, "F").T
                for span in ranges(len(far), DIRECT_ROWS):
                    add_halves(forward[span.start :], columns, backward, rows[span.start :], out[: len(span)])
                    yield Strip(slice(start, start + len(near)), _moved(span, first), out[: len(span)])

    def arranged(self, queries: Ints) -> Ints:
        """In the order in which the route is quickest."""
        return queries[np.argsort(self._distinct(queries)[1], kind="stable")] if self.name == "direct" else queries

    def _distinct(self, numbers: Ints) -> tuple[Ints, Ints]:
        """Return a vertex for each distinct content, and each vertex's place among these."""
        scorer, chunks = self.graph.scorer, np.array_split(numbers, 1 + len(numbers) // self.graph.capacity(0.05))
        if not scorer.fingerprints:
            return numbers, np.arange(len(numbers))
        prints = [scorer.fingerprints(self.graph.content[chunk]) for chunk in chunks]
        _, firsts, places = np.unique(np.concatenate(prints), return_index=True, return_inverse=True)
        return numbers[firsts], places

    def _padded(self, queries: slice, targets: slice, values: Floats) -> Strip:
        padded: Floats = np.zeros((len(values), values.shape[1] + -values.shape[1] % WIDTH), self.dtype)
        padded[:, : values.shape[1]] = np.maximum(values, np.finfo(self.dtype).min)
        return Strip(queries, targets, padded)


def _moved(span: slice | range, by: int) -> slice:
    return slice(span.start + by, span.stop + by)


def _stacked(batches: list[list[Matrix]]) -> list[Matrix]:
    """Join the batches of each space, and free them."""
    spaces = [list(space) for space in zip(*batches, strict=True)]
    batches.clear()
    return [sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts) for parts in spaces]
