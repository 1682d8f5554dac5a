"""Each member's best partners within a bucket, by an insertion network with a SIMD lane for each member.

In a small bucket, a heap would take a large share of all values, each with branches that no processor can predict.
Here a value carries its partner's place in its last bits, so that keeping a sorted list takes only maxima and minima.
"""

from typing import NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.jit import inlined, kernel
from hybridsim_spark.kernels.lanes import WIDTH, at_least, load, lowest_bit, ordered, store
from hybridsim_spark.kernels.topk import Roles, may_meet

PLACES = 2**13  # the most members of a bucket. A value keeps 11 significant bits.
LANES = 16  # whose lists are updated together, with STEP values each
STEP = 4


class Leaders(NamedTuple):
    """The pairs that have been kept, end to end."""

    src: Ints
    dst: Ints
    values: Floats
    used: Ints  # of one number
    depth: int  # the most that a member keeps
    floor: float  # a value that is under it by more than its rounding is not kept

    @classmethod
    def empty(cls, members: int, depth: int, floor: float) -> "Leaders":
        src, dst = np.empty((2, members * depth), np.int32)
        return cls(src, dst, np.empty(len(src), np.float32), np.zeros(1, np.int64), depth, float(floor))

    def entries(self) -> tuple[Ints, Ints, Floats]:
        return self.src[: self.used[0]], self.dst[: self.used[0]], self.values[: self.used[0]]


@kernel
def empty_lists(leaders: Leaders, members: int, shift: float) -> Floats:
    """Make the lists of 64 members of a bucket, as (depth, WIDTH), for values that lack `shift`."""
    return np.full((min(leaders.depth, members), WIDTH), _least(leaders.floor - shift))


@inlined
def _least(floor: float) -> np.float32:
    return np.float32(max(floor - abs(floor) * PLACES * 2.0**-22, -1e38))


@kernel
def offer(lists: Floats, strip: Floats, height: int, roles: Roles, start: int, first: int, top: int) -> None:
    """Offer the members from `first` on their values with `height` members from `top` on.

    The bucket begins at `start`. The strip is overwritten, and must have room for a multiple of STEP rows.
    """
    bits, lanes = strip.view(np.int32), min(WIDTH, len(roles.numbers) - first)
    ruled = roles.marks.size or roles.excluded.columns.size
    for row in range(height + -height % STEP):
        target = top + row
        store(bits, row * WIDTH, (load(bits, row * WIDTH, WIDTH) & -PLACES) + (PLACES - 1 - target + start))
        if row >= height or not roles.is_target[target]:
            strip[row] = -np.inf
        elif ruled:
            pending = at_least(load(strip, row * WIDTH, WIDTH), load(lists, lists.size - WIDTH, WIDTH))
            while pending:
                lane = lowest_bit(pending)
                pending &= pending - 1
                if lane < lanes and not may_meet(roles, first + lane, roles, target):
                    strip[row, lane] = -np.inf
        elif 0 <= target - first < WIDTH:
            strip[row, target - first] = -np.inf
    for row in range(0, height, STEP):
        for lane in range(0, lanes, LANES):
            _insert(lists, lane, strip, row * WIDTH + lane)


@inlined
def _insert(lists: Floats, lane: int, strip: Floats, at: int) -> None:
    a, b = load(strip, at, LANES), load(strip, at + WIDTH, LANES)
    c, d = load(strip, at + 2 * WIDTH, LANES), load(strip, at + 3 * WIDTH, LANES)
    most = ordered(ordered(a, b)[0], ordered(c, d)[0])[0]
    if at_least(most, load(lists, lists.size - WIDTH + lane, LANES)):
        for place in range(lane, lists.size, WIDTH):
            held, a = ordered(load(lists, place, LANES), a)
            held, b = ordered(held, b)
            held, c = ordered(held, c)
            held, d = ordered(held, d)
            store(lists, place, held)


@kernel
def keep(leaders: Leaders, lists: Floats, roles: Roles, start: int, first: int, last: int, shift: float) -> None:
    """Keep the lists of the members from `first` up to `last`, with `shift` added to each value, and start anew."""
    bits, used, least = lists.view(np.int32), leaders.used[0], _least(leaders.floor - shift)
    for lane in range(last - first):
        for place in range(len(lists) * roles.is_source[first + lane]):
            if lists[place, lane] <= least:
                break
            partner = start + PLACES - 1 - (bits[place, lane] & (PLACES - 1))
            leaders.src[used], leaders.dst[used] = roles.numbers[first + lane], roles.numbers[partner]
            leaders.values[used] = np.int32(bits[place, lane] & -PLACES).view(np.float32) + shift
            used += 1
    lists[:], leaders.used[0] = least, used
