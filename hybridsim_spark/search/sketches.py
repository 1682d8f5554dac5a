"""A vertex's content, smoothed by its neighbours', as the vector that finds its partners.

With Y = c X + (1 − c) M and U = (X + Y) / 2, combined = U Uᵀ − (X − U)(X − U)ᵀ, and X − U is small. So vertices with
a high hybrid score have a high U·U, even where their own contents share nothing.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints, numbers_in
from hybridsim_spark.core.arrow import joined
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.products import unit_rows
from hybridsim_spark.runtime.storage import Part
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search import cells
from hybridsim_spark.search.tokens import Sketcher

LEAN = 0.58  # where the formula has ½: a little more of the neighbours makes up for the term that it drops


def store_sketches(graph: Graph, selection: Selection, block: range) -> list[Part]:
    """Write a block's sketches in each space."""
    origins = graph.scorer.vectors(graph.content[np.zeros(1, np.int32)], unit=False)
    sketchers: list[Callable[[Matrix], pa.RecordBatch]] = [
        partial(cells.sketches, origin=origin * (space.kind == "points"))
        if space.dense
        else Sketcher.of(space, graph.size)
        for space, origin in zip(graph.scorer.spaces, origins, strict=True)
    ]
    found: list[list[pa.RecordBatch]] = [[] for _ in sketchers]
    for batch in _smoothed(graph, selection, numbers_in(block)):
        for sketches, sketcher, rows in zip(found, sketchers, batch, strict=True):
            sketches.append(sketcher(rows))
    return [Part.write(joined(sketches)) for sketches in found]


def _smoothed(graph: Graph, selection: Selection, numbers: Ints) -> Iterator[list[Matrix]]:
    """Yield, batch by batch, the vertices' rows of U in each space."""
    blend = Blend.of(selection.table, selection.content_weight)
    share = blend.surroundings + min(0.5, LEAN * (blend.forward + blend.backward))
    if not share:
        step = graph.capacity(0.05)
        for start in range(0, len(numbers), step):
            yield graph.scorer.vectors(graph.content[numbers[start : start + step]], unit=False)
        return
    if blend.surroundings:
        for batch in graph.vectors(numbers, unit=False):
            yield [(1 - share) * own + share * unit_rows(mean) for own, mean in batch]
        return
    for batch in graph.vectors(numbers, unit=False, own=(1 - share) / share):
        yield [share * both for _, both in batch]
