"""One vertex against all, as a filter: a bound on its closeness to each, so that few need be scored exactly.

With s its content scores and P the neighbours' shares, neighbor(v, ·) is P s. And neighbor(·, v) is the mean of its
own neighbours' scores, which for an inner product is one product with their mean.
"""

from collections.abc import Callable
from functools import cached_property, partial
from types import SimpleNamespace

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.tiling import Tiling
from hybridsim_spark.measures.products import ScaledRows
from hybridsim_spark.measures.scorer import Content, Scorer
from hybridsim_spark.runtime.storage import StoredTable
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.neighborhoods import Graph, Term
from hybridsim_spark.scoring.surroundings import mean_scales

BLOCK_ROWS = 65_536

Scan = Callable[[Content], Floats]  # from a block of content to (2, rows): a vertex's own scores, and its mean's


class Scanner:
    """What it keeps is never written to again, so several threads may share it."""

    def __init__(self, stored: Graph, scales: StoredTable | None) -> None:
        self._stored, self._scales = stored, scales

    def bounds(self, graph: Graph, vertex: int, amended: Ints, closeness: Blend) -> Floats:
        """For each stored vertex. `graph` is the stored one, in which the `amended` vertices may have other rows."""
        numbers = np.array([vertex], np.int32)
        shares = graph.edges.shares(numbers)
        halo, weights = np.append(numbers, shares.indices), np.zeros((2, 1 + shares.nnz))
        weights[0, 0], weights[1, 1:] = 1, shares.data
        wanted = slice(None if closeness.backward else 1)
        own, *means = self._summed(graph, amended, partial(_scores, halo[wanted], weights[wanted, wanted]))
        terms = SimpleNamespace(content=own, backward=means and means[0])
        if closeness.forward:
            terms.forward = self._averaged(own)
        if closeness.surroundings:
            assert self._scales
            (products,) = self._summed(graph, amended, partial(_products, halo, weights[1:]))
            scale = mean_scales(graph, numbers)[0]
            terms.surroundings = self._averaged(products) * (scale * self._scales.column("scale"))
        bounds = closeness(terms)
        bounds[amended] = np.inf  # P has their earlier rows
        return bounds

    def _summed(self, graph: Graph, amended: Ints, scan_of: Callable[[Term], Scan]) -> Floats:
        total = np.zeros(())
        for term, blocks in zip(graph.content.terms, self._blocks, strict=True):
            scan = scan_of(term)
            values = np.hstack(list(map(scan, blocks)))
            if len(amended):
                values[:, amended] = scan(term.scorer.pack(term.rows.take(amended)))
            total = total + term.weight * values
        return total

    def _averaged(self, values: Floats) -> Floats:
        return np.concatenate([shares @ values for shares in self._shares])

    @cached_property
    def _blocks(self) -> list[list[Content]]:
        return [
            [
                term.scorer.pack(rows[start : start + BLOCK_ROWS])
                for rows in term.rows.batches()
                for start in range(0, len(rows), BLOCK_ROWS)
            ]
            for term in self._stored.content.terms
        ]

    @cached_property
    def _shares(self) -> list[sparse.csr_array]:
        everyone = numbers_in(range(self._stored.size))
        return [self._stored.edges.shares(everyone[i : i + BLOCK_ROWS]) for i in range(0, len(everyone), BLOCK_ROWS)]


def _scores(halo: Ints, weights: Floats, term: Term) -> Scan:
    """Weighted sums of the scores with the halo's vertices."""
    if term.scorer.linear:
        return _products(halo, weights, term)
    sets = [space.kind for space in term.scorer.spaces] == ["sets"] and term.scorer.float32_error
    return partial(_by_strips if sets else _by_matrix, term.scorer, term.scorer.pack(term.rows.take(halo)), weights)


def _by_matrix(scorer: Scorer, halo: Content, weights: Floats, block: Content) -> Floats:
    chunks = (slice(start, start + WIDTH) for start in range(0, len(halo), WIDTH))
    return np.asarray(sum(weights[:, chunk] @ scorer.matrix(block, halo[chunk]).T for chunk in chunks))


def _by_strips(scorer: Scorer, halo: Content, weights: Floats, block: Content) -> Floats:
    tiling, total = Tiling(len(halo), len(block)), np.zeros((len(weights), len(block)))
    for (chunk, span), strip in zip(tiling.strips(), scorer.strips(halo, block, tiling, np.float32), strict=True):
        total[:, span] += weights[:, chunk] @ strip[:, : chunk.stop - chunk.start].T
    relative, absolute = scorer.float32_error or (0, 0)
    return total * (1 + relative) + absolute


def _products(halo: Ints, weights: Floats, term: Term) -> Scan:
    """Inner products with weighted sums of the halo's unit vectors."""
    scorer = term.scorer
    (rows,) = scorer.vectors(scorer.pack(term.rows.take(halo)))
    vectors = np.ascontiguousarray(weights @ rows)

    def scan(block: Content) -> Floats:
        if isinstance(block, ScaledRows):  # in the rows' own precision, as a wider copy would cost more than all else
            errors = (scorer.float32_error or (0, 0))[1] * np.linalg.norm(vectors, axis=1)
            return np.array([block.rows @ v.astype(block.rows.dtype) for v in vectors]) * block.scales + errors[:, None]
        (matrix,) = scorer.vectors(block)
        return np.array([matrix @ vector[: matrix.shape[1]] for vector in vectors])

    return scan
