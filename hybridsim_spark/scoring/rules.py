"""The pair rules: which vertices may be paired at all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Flags, Ints, draws, frozen, numbers_in, renumbered, scramble
from hybridsim_spark.core.hashing import hashed
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.kernels import topk
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.runtime.stages import OwnBlock, Reads
from hybridsim_spark.runtime.storage import StoredTable

Side = Literal["sources", "targets", "either"]
Test = Callable[[Ints], Flags]

RUN = 1024  # vertices: rare values of `same` are compared together up to so many


class Group(NamedTuple):
    """The vertices whose group is from `low` to `high`. It is one value of the `same` columns, or some rare ones."""

    low: int
    high: int
    sources: float  # about how many
    targets: float
    either: float
    share: float = 1.0  # of its pairs that are compared: for rare values, only those within a RUN


@dataclass(frozen=True)
class Sample:
    """The vertices whose seeded draw, between 0 and 1, is below `share`."""

    seed: int
    share: float

    def __call__(self, numbers: Ints) -> Flags:
        return draws(numbers, self.seed) < self.share


@dataclass(frozen=True)
class Flagged:
    """The vertices that are true in a stored column."""

    table: StoredTable
    column: str

    def __call__(self, numbers: Ints) -> Flags:
        return self.table.values(numbers, self.column)


@dataclass(frozen=True)
class Rules:
    size: int
    groups: tuple[Group, ...]
    table: StoredTable | None = None  # by vertex: is_source, is_target, group, and a hash for each `different` column
    linked: Edges | None = None  # pairs to leave out
    source_tests: tuple[Test, ...] = ()
    target_tests: tuple[Test, ...] = ()

    @classmethod
    def everyone(cls, size: int, linked: Edges | None = None) -> "Rules":
        return cls(size, (Group(0, 0, size, size, size),), linked=linked)

    @property
    def sources(self) -> float:
        return sum(group.sources for group in self.groups)

    @property
    def targets(self) -> float:
        return sum(group.targets for group in self.groups)

    @property
    def pairs(self) -> float:
        """About how many there are to select from."""
        return sum(g.share * (g.sources * g.targets - max(0, g.sources + g.targets - g.either)) for g in self.groups)

    def with_sources(self, test: Test, share: float) -> "Rules":
        """Keep only the sources that pass a test, which is about that share of them."""
        groups = (group._replace(sources=group.sources * share) for group in self.groups)
        return replace(self, groups=tuple(groups), source_tests=(*self.source_tests, test))

    def with_targets(self, test: Test, share: float) -> "Rules":
        groups = (group._replace(targets=group.targets * share) for group in self.groups)
        return replace(self, groups=tuple(groups), target_tests=(*self.target_tests, test))

    def limits(self, side: Side) -> bool:
        """Whether any vertex may be missing from a side, or have a group."""
        tested = {"sources": self.source_tests, "targets": self.target_tests}
        return bool(self.table or tested.get(side, self.source_tests and self.target_tests))

    def members(self, block: range | None, side: Side) -> Ints:
        """The ascending numbers of a block's sources, its targets, or both. None is the whole graph."""
        roles = self.roles(numbers_in(range(self.size) if block is None else block), with_links=False)
        wanted = {"sources": roles.is_source, "targets": roles.is_target, "either": roles.is_source | roles.is_target}
        return roles.numbers[wanted[side]]

    @property
    def of_own_block(self) -> Reads:
        """What a task reads for the roles, without links, of its own block."""
        tests = (*self.source_tests, *self.target_tests)
        tables = [self.table, *(test.table for test in tests if isinstance(test, Flagged))]
        return [*map(OwnBlock, filter(None, tables)), *(test for test in tests if not isinstance(test, Flagged))]

    def roles(self, numbers: Ints, *, with_links: bool = True) -> topk.Roles:
        """What the kernels need to apply the rules. Only the first side of a pair needs its links."""
        flags, codes = np.ones((2, len(numbers)), bool), np.zeros((1, len(numbers)), np.int64)
        if self.table:
            columns = [column.to_numpy(zero_copy_only=False) for column in self.table.take(numbers).columns]
            flags, codes = np.array(columns[:2]), np.array(columns[2:])
        for side, tests in zip(flags, (self.source_tests, self.target_tests), strict=True):
            for test in tests:
                side &= test(numbers)
        excluded = SparseRows.build(np.zeros(1, int), np.empty(0, int))
        if self.linked and with_links:
            links = self.linked.links(numbers)
            excluded = SparseRows.build(links.indptr, links.indices)
        is_source, is_target, group, marks = map(frozen, (*flags, codes[0], codes[1:].T))
        return topk.Roles(frozen(numbers, np.int32), is_source, is_target, group, marks, excluded)

    def allow(self, src: Ints, dst: Ints) -> Flags:
        """Mark the listed pairs that a table may hold."""
        if not (self.linked or self.limits("sources") or self.limits("targets")):
            return src != dst
        (sources, rows), (targets, columns) = renumbered(src, self.size), renumbered(dst, self.size)
        return topk.allowed(self.roles(sources), rows, self.roles(targets, with_links=False), columns)


def role_columns(same: list[pa.Array], different: list[pa.Array], flags: np.ndarray) -> pa.RecordBatch:
    """The rows of `Rules.table`, from the columns' values and (2, vertices) flags of sources and targets."""
    group = np.zeros(flags.shape[1], np.int64)
    for codes in map(hashed, same):
        group, flags = scramble(group).view(np.int64) ^ codes, flags & (codes != 0)
    marks = {f"mark{i}": hashed(column) for i, column in enumerate(different)}
    return pa.record_batch({"is_source": flags[0], "is_target": flags[1], "group": group, **marks})
