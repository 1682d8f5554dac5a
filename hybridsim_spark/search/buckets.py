"""The blocked pairwise join of the approximate method: vertices into buckets, and each one's best within them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from hybridsim_spark.core.arrays import (
    Flags,
    Floats,
    Ints,
    distinct,
    draws,
    groups,
    numbers_in,
    offsets,
    pair_keys,
    scramble,
    spans,
    split_keys,
)
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.kernels.leaders import Leaders
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.shortlists import Proposals

GIANT_BUCKET = 100_000  # members: a bucket of twice as many is shared among tasks
MEMBERS = pa.schema({"bucket": pa.int64(), "place": pa.int64(), "number": pa.int32(), "weight": pa.float32()})
SAMPLED_PER_PART = 32  # of a giant bucket


class Members(NamedTuple):
    """A row for each vertex in each of its buckets."""

    bucket: Ints
    place: Ints  # a large bucket is cut in this order, so like members should have like places
    number: Ints
    weight: Floats | None = None  # the greatest are the bucket's champions

    def order(self, rows: Ints | Flags) -> Ints:
        """Sort keys for some rows: by place, and then at random."""
        return self.place[rows] >> 24 << 24 | (scramble(self.number[rows]) >> np.uint64(40)).view(np.int64)


class Blocking(ABC):
    """A choice of buckets, with a cheap *proxy* of the table's score to compare their members by."""

    name: str
    floor = 1e-30  # the least proxy that says anything
    largest: int  # a larger bucket is cut into pieces
    champions = 0  # members that join all its pieces
    member_bytes: int  # that comparing takes for each

    @abstractmethod
    def assign(self, numbers: Ints) -> Members: ...

    @abstractmethod
    def compare(self, numbers: Ints, bounds: Ints, join: "BucketJoin") -> Leaders:
        """Take the members of some buckets, end to end. Return the best partners of each."""

    @abstractmethod
    def proxies(self, src: Ints, dst: Ints) -> Floats:
        """The proxy of listed pairs."""


def sample_below(size: int, count: int, seed: int) -> Ints:
    """At most `count` ascending numbers, one from each of as many equal ranges, so that none need look at them all."""
    ranges = np.arange(min(count, size))
    return distinct(((ranges + draws(ranges, seed) * (count < size)) * size // len(ranges)).astype(np.int32))


def giant_cuts(blocking: Blocking, size: int) -> dict[int, Ints]:
    """Where to part the buckets that would stall a task, in `Members.order`: range partitioning, from a sample."""
    sample = blocking.assign(sample_below(size, 1 + size * SAMPLED_PER_PART // max(GIANT_BUCKET, blocking.largest), 0))
    buckets, counts = np.unique(sample.bucket, return_counts=True)
    return {
        int(bucket): np.sort(sample.order(sample.bucket == bucket))[SAMPLED_PER_PART::SAMPLED_PER_PART]
        for bucket in buckets[counts > 2 * SAMPLED_PER_PART]
    }


@dataclass(frozen=True)
class BucketJoin:
    blocking: Blocking
    cuts: dict[int, Ints]  # of the giant buckets
    rules: Rules
    depth: int  # the partners that a member keeps from one bucket
    floor: float  # the least proxy that is worth keeping
    side: int  # the list that the proposals go on
    shards: int  # the tasks that compare
    proposals: Proposals
    task_bytes: int

    def members(self, block: range) -> Iterator[pa.RecordBatch]:
        roles = self.rules.roles(numbers_in(block), with_links=False)
        if len(numbers := roles.numbers[roles.is_source | roles.is_target]):
            bucket, place, number, weight = members = self.blocking.assign(numbers)
            bucket = (scramble(bucket) + self._parts(members)) ^ roles.group[number - block.start].view(np.uint64)
            key = (bucket % np.uint64(self.shards)).astype(np.int32)
            weight = np.zeros(len(number), np.float32) if weight is None else weight
            yield pa.record_batch([key, bucket.view(np.int64), place, number, weight], ["key", *Members._fields])

    def propose(self, shard: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        columns = columns_of(batches, bucket=np.int64, place=np.int64, number=np.int32, weight=np.float32)
        number, sizes = self._pieces(*columns)
        bounds, each = offsets(sizes), self.blocking.member_bytes + 32 * self.depth
        for span in spans(sizes, min(self.task_bytes // 4, 2**26) / each):
            own = bounds[span.start : span.stop + 1]
            src, dst, values = self.blocking.compare(number[own[0] : own[-1]], own - own[0], self).entries()
            yield from self.proposals.of(src, dst, self.side, values)

    def _parts(self, members: Members) -> np.ndarray:
        """Each member's part of its bucket: 0, unless that is a giant."""
        parts = np.zeros(len(members.bucket), np.uint64)
        within = np.flatnonzero(np.isin(members.bucket, list(self.cuts)))
        for bucket, cuts in self.cuts.items():
            own = within[members.bucket[within] == bucket]
            parts[own] = np.searchsorted(cuts, members.order(own))
        return parts

    def _pieces(self, bucket: Ints, place: Ints, number: Ints, weight: Floats) -> tuple[Ints, Ints]:
        """Return the members of all pieces that have a pair, end to end, and the pieces' sizes.

        Those who share only a common token find their best partners on its champion list, whatever piece they are in.
        """
        codes, largest = pd.factorize(bucket)[0], self.blocking.largest
        whole = np.bincount(codes)
        uncut = (whole > 1) & (whole <= largest)
        found, sizes = [split_keys(np.sort(pair_keys(codes, number)[uncut[codes]]))[1]], whole[uncut].tolist()
        large = np.flatnonzero((whole > largest)[codes])
        for _, rows in groups(codes[large]):
            own = large[rows][np.lexsort((number[large[rows]], place[large[rows]]))]
            best = np.argsort(-weight[own], kind="stable")[: self.blocking.champions]
            for piece in np.array_split(np.delete(own, best), -(-len(own) // largest)):
                found += [number[own[best]], number[piece]]
                sizes.append(len(best) + len(piece))
        return np.concatenate(found), np.array(sizes, np.int64)

    def leaders(self, members: int) -> Leaders:
        return Leaders.empty(members, self.depth, self.floor)
