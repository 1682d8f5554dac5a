"""Each neighbourhood's mean content at unit length, which the profile table compares."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import NOISE, Floats, Ints, numbers_in
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.products import DenseProduct, SparseProduct, inverse_roots, squares_of
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.measures.vectors import scaled_columns
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.neighborhoods import Encoded, Graph, Term


def surroundings_of(graph: Graph, corpus: Corpus) -> Encoded:
    """A term for each space. A row has length 1 over all of them together."""
    blocks = corpus.runner.map("average the neighbourhoods", partial(_means, graph), corpus.blocks, reads=[graph])
    terms = []
    for i, space in enumerate(graph.scorer.spaces):
        parts, longest, signed = zip(*(batch[i] for block in blocks for batch in block), strict=True)
        rows = StoredTable.of(parts)
        filled = space._replace(kind="tokens", entries=rows.bytes // (12 * len(rows)))
        scorer: Scorer = (
            DenseProduct(space.width)
            if space.dense
            else SparseProduct(filled, signed=any(signed), longest=max(longest))
        )
        terms.append(Term(1.0, rows, scorer))
    return Encoded(tuple(terms))


def surroundings_between(graph: Graph, vertex: int, others: Ints) -> Floats:
    """Score one vertex with a few ascending others, where the means are not stored."""
    ((own, scale),) = scaled_means(graph, np.array([vertex], np.int32))
    means = [(mean.toarray() if sparse.issparse(mean) else mean)[0] * scale for _, mean in own]
    scores = [
        sum(mean @ vector for (_, mean), vector in zip(batch, means, strict=True)) * scales
        for batch, scales in scaled_means(graph, others)
    ]
    return np.concatenate([np.empty(0), *scores])


def scaled_means(graph: Graph, numbers: Ints) -> Iterator[tuple[list[tuple[Matrix, Matrix]], Floats]]:
    """Yield each batch of `Graph.vectors`, with what brings its means to length 1, or 0 if one has no direction."""
    for batch in graph.vectors(numbers):
        squares = np.sum([squares_of(mean) for _, mean in batch], axis=0)
        for row in np.flatnonzero((squares > 0) & (squares <= NOISE**2)):  # cancelled, or only light?
            if squares[row] <= (NOISE * _filled_share(graph, numbers[row : row + 1])) ** 2:
                squares[row] = 0
        numbers = numbers[len(squares) :]
        yield batch, inverse_roots(squares)


def mean_scales(graph: Graph, numbers: Ints) -> Floats:
    return np.concatenate([scales for _, scales in scaled_means(graph, numbers)])


def _filled_share(graph: Graph, vertex: Ints) -> float:
    """The share of a neighbourhood that has any content."""
    shares = graph.edges.shares(vertex).sorted_indices()
    filled = [sum(squares_of(own) for own, _ in batch) > 0 for batch in graph.vectors(shares.indices)]
    return float(shares.data @ np.concatenate(filled))


def _means(graph: Graph, block: range) -> list[list[tuple[Part, int, bool]]]:
    """For each batch and space: the rows, the most entries in one, and whether any is negative."""
    found = []
    for batch, scales in scaled_means(graph, numbers_in(block)):
        found.append(
            [
                (Part.write(scaled_columns(mean, scales)), int(np.diff(mean.indptr).max()), bool((mean.data < 0).any()))
                if sparse.issparse(mean)
                else (Part.write(scaled_columns(mean, scales)), mean.shape[1], True)
                for _, mean in batch
            ]
        )
    return found
