"""The vertices on one side of the pairs, listed once, so that a task finds its piece without seeing the rest."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints, numbers_in, offsets
from hybridsim_spark.runtime.blocks import even_blocks
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.rules import Group, Rules, Side, Test

# Each part has the `group` and `number` of a block's members, in that order. A range stands for all vertices.
Roster = StoredTable | range


class Piece(NamedTuple):
    """One of so many equal pieces of a group's members."""

    roster: Roster
    group: Group
    place: int
    pieces: int

    def numbers(self) -> Ints:
        """In ascending order."""
        if isinstance(self.roster, range):
            return numbers_in(self.roster[self._among(len(self.roster))])
        members = []
        for batch in self.roster.batches():
            codes = batch["group"].to_numpy()
            rows = slice(np.searchsorted(codes, self.group.low), np.searchsorted(codes, self.group.high, "right"))
            members.append(batch["number"].to_numpy()[rows])
        starts = offsets(np.array(list(map(len, members))))
        own = self._among(starts[-1])
        ends = np.maximum(0, [own.start - starts, own.stop - starts])
        return np.sort(np.concatenate([found[start:stop] for found, start, stop in zip(members, *ends, strict=False)]))

    def _among(self, members: int) -> slice:
        return slice(members * self.place // self.pieces, members * (self.place + 1) // self.pieces)


def rosters(runner: Runner, rules: Rules, sides: Sequence[tuple[Side, Test | None]]) -> list[Roster]:
    """For each side, its members that pass any test."""
    listed = [side for side in dict.fromkeys(sides) if side[1] or rules.limits(side[0])]
    tables = {}
    if listed:
        write, blocks = partial(_write, rules, listed), even_blocks(rules.size, 1)
        parts = runner.map("list the members", write, blocks, reads=[*rules.of_own_block, listed])
        tables = dict(zip(listed, map(StoredTable.of, zip(*parts, strict=True)), strict=True))
    return [tables.get(side, range(rules.size)) for side in sides]


def _write(rules: Rules, sides: list[tuple[Side, Test | None]], block: range) -> list[Part]:
    parts = []
    for side, test in sides:
        numbers = rules.members(block, side)
        numbers = numbers[test(numbers)] if test else numbers
        groups = rules.roles(numbers, with_links=False).group
        order = np.argsort(groups, kind="stable")
        parts.append(Part.write(pa.record_batch({"group": groups[order], "number": numbers[order]})))
    return parts
