"""The stages from proposals to stored lists: merge by vertex, score exactly, select."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, block_of, pair_keys, positions_in, renumbered, run_bounds
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.graph.grouping import PAIRS
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock, Shuffle
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.lists import Lists, Scored
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.pairs import half_scores, score_pairs
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.shortlists import Candidates, unsettled

HUB_DEGREE = 1024  # beyond it, one vertex's pairs would hold up a block
HALVES = PAIRS.append(pa.field("forward", pa.float64()))

Merge = Callable[[range, Batches], Candidates]


@dataclass(frozen=True)
class Scoring:
    graph: Graph
    selection: Selection | None  # None keeps all candidates
    merge: Merge
    earlier: Lists | None = None  # pairs that are scored already, and compete with the candidates

    def run(
        self, runner: Runner, name: str, blocks: Sequence[range], proposed: Sequence[Shuffle], *, exchange: bool = False
    ) -> Lists:
        """`proposed` is keyed by block.

        neighbor(src, dst) needs the halo of dst. With many blocks, each would gather most halos for a pair or two,
        so with `exchange` the pairs go to the block of their dst for that half, and come back.
        """
        earlier = [OwnBlock(self.earlier.table)] if self.earlier else []
        if exchange:
            ask, answer = partial(self._ask, blocks), partial(self._answer, blocks)
            asked = runner.shuffle(
                "merge by vertex", ask, blocks, PAIRS, reads=[self.graph.edges, self.merge, *earlier], rows=proposed
            )
            halves = runner.shuffle(
                "score the forward halves", answer, blocks, HALVES, reads=[self.graph], rows=[asked]
            )
            found = runner.map(name, self._finish_answered, blocks, reads=[self.graph, *earlier], rows=[halves])
        else:
            found = runner.map(name, self._finish, blocks, reads=[self.graph, self.merge, *earlier], rows=proposed)
        parts, *counts = zip(*found, strict=True)
        return Lists(StoredTable.of(parts), tuple(blocks), *map(sum, counts))

    def _new(self, block: range, batches: Batches) -> Candidates:
        src, dst, cutoffs = self.merge(block, batches)
        if self.earlier:
            known = np.sort(self.earlier.of(block).keys)
            new = positions_in(known, pair_keys(src, dst)) == len(known)
            src, dst = src[new], dst[new]
        return Candidates(src, dst, cutoffs)

    def _ask(self, blocks: Sequence[range], block: range, batches: Batches) -> Iterator[pa.RecordBatch]:
        src, dst, _ = self._new(block, batches)
        # A hub's pairs stay with their sources, so that all blocks share the work.
        targets, rows = renumbered(dst, self.graph.size)
        at_hub = (self.graph.edges.degrees(targets) > HUB_DEGREE)[rows]
        yield pa.record_batch({"key": block_of(blocks, np.where(at_hub, src, dst)), "src": src, "dst": dst})

    def _answer(self, blocks: Sequence[range], block: range, batches: Batches) -> Iterator[pa.RecordBatch]:
        src, dst = columns_of(batches, src=np.int32, dst=np.int32)
        forward = half_scores(self.graph, src, dst)[1]
        yield pa.record_batch({"key": block_of(blocks, src), "src": src, "dst": dst, "forward": forward})

    def _finish_answered(self, block: range, batches: Batches) -> tuple[Part, int, int, int]:
        src, dst, forward = columns_of(batches, src=np.int32, dst=np.int32, forward=np.float64)
        order = np.argsort(pair_keys(src, dst))
        return self._store(block, score_pairs(self.graph, src[order], dst[order], forward[order]), None)

    def _finish(self, block: range, batches: Batches) -> tuple[Part, int, int, int]:
        src, dst, cutoffs = self._new(block, batches)
        return self._store(block, score_pairs(self.graph, src, dst), cutoffs)

    def _store(self, block: range, scored: Scored, cutoffs: Floats | None) -> tuple[Part, int, int, int]:
        flags = np.zeros(len(block), bool)
        if self.selection:
            scored = self.selection.apply(scored)
            if self.earlier:
                scored = self.selection.apply(Scored.union([self.earlier.of(block), scored]))
            flags = flags if cutoffs is None else unsettled(block, cutoffs, scored, self.selection)
        rows = scored.as_lists(block).append_column("unsettled", pa.array(flags))
        return Part.write(rows), len(scored.src), len(run_bounds(scored.src)) - 1, int(flags.sum())


def exchanges(blocks: int) -> bool:
    """Whether pairs should travel to the halos that they need, rather than every block gather most halos."""
    return blocks > 4
