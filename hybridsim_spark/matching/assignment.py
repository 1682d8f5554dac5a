"""From each pair's own odds to its chance given that no record matches twice, and from those to the matches.

Both are programs in which a record reads one value of each of its candidates, round after round.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, draws, numbers_in, owners, pair_keys, run_bounds, split_keys
from hybridsim_spark.core.arrow import Batches, columns_of, flatten
from hybridsim_spark.graph.grouping import arc_schema, both_ways, by_vertex
from hybridsim_spark.matching.candidates import Block, values_of
from hybridsim_spark.runtime.blocks import ranges
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable

LEAST_ODDS, MOST_ODDS = -8.0, 28.0  # logarithms; a pair with less is dropped, and more would drown a sum's other terms
MESSAGE_ROUNDS, CHOICE_ROUNDS = 10, 10
RECORD_BYTES = 2**12  # of a task's memory, for each record of its block
NONE = -1

Arcs = dict[str, np.ndarray]  # a block's pairs from their ends in it: the ascending `row` and `other` end, and more
Lookup = Callable[[Ints], np.ndarray]  # any records' values from the last round
Round = Callable[[range, Arcs, Lookup], tuple[Arcs, np.ndarray]]


class _State(NamedTuple):
    block: range
    arcs: Part
    values: Part

    @classmethod
    def of(cls, block: range, arcs: Arcs, values: np.ndarray) -> "_State":
        return cls(block, Part.write(pa.record_batch(arcs)), Part.write(pa.record_batch({"value": values})))

    def read(self) -> Arcs:
        rows = self.arcs.read()
        return {name: rows[name].to_numpy() for name in rows.schema.names}


class Assignment(NamedTuple):
    chances: StoredTable  # by record: its ascending `other` ends, and the `chance` of each
    expected: float  # the number of matches


def assigned(
    log_odds: Callable[[pa.RecordBatch], Floats],
    pairs: Sequence[Block],
    size: int,
    task_bytes: int,
    runner: Runner,
    reach: float = np.inf,
) -> Assignment:
    """Belief propagation for matchings (Williams and Lau, 2014). A record may also stay unmatched, at odds of 1.

    Pairs whose log-odds are more than `reach` below the best of their src are left out.
    """
    blocks = ranges(size, max(64, task_bytes // RECORD_BYTES))

    def mirror(block: Block) -> Batches:
        rows = block.pairs.read()
        odds = log_odds(rows)
        bounds = run_bounds(rows["src"].to_numpy())
        best = np.maximum.reduceat(odds, bounds[:-1]).repeat(np.diff(bounds))
        kept, odds = odds > np.maximum(LEAST_ODDS, best - reach), np.exp(np.minimum(odds, MOST_ODDS))
        return both_ways(blocks, {end: rows[end].to_numpy()[kept] for end in ("src", "dst")} | {"odds": odds[kept]})

    arcs = runner.shuffle("weigh the pairs", mirror, pairs, arc_schema("odds"), reads=[log_odds])
    states = runner.map("group the pairs", _first_messages, blocks, rows=[arcs])
    states = _repeated("pass messages", _messages, states, MESSAGE_ROUNDS, runner)
    totals = StoredTable.of(state.values for state in states)
    parts, sums = zip(*runner.map("take the chances", partial(_chances, totals), states, reads=[totals]), strict=True)
    runner.drop(states)
    return Assignment(StoredTable.of(parts), sum(sums) / 2)


def one_to_one(chances: StoredTable, seed: int, runner: Runner) -> StoredTable:
    """By record, the `value` of its choice. Two that choose each other are a match, as in a greedy pass by chance."""

    def start(block: range) -> _State:
        keys, values = chances_in(chances, block)
        src, dst = split_keys(keys)
        order = np.lexsort((draws(pair_keys(np.minimum(src, dst), np.maximum(src, dst)), seed), -values, src))
        return _State.of(
            block, {"row": src[order] - block.start, "other": dst[order]}, np.full(len(block), NONE, np.int32)
        )

    states = runner.map("rank the pairs", start, chances.blocks, reads=[OwnBlock(chances)])
    return StoredTable.of(state.values for state in _repeated("choose", _choices, states, CHOICE_ROUNDS, runner))


def chances_in(chances: StoredTable, block: range) -> tuple[Ints, Floats]:
    """The ascending keys of some records' pairs that have any chance, and those chances."""
    rows = chances.slice(block)
    bounds, others = flatten(rows["other"])
    return pair_keys(block.start + owners(bounds), others), flatten(rows["chance"])[1]


def _repeated(name: str, step: Round, states: list[_State], rounds: int, runner: Runner) -> list[_State]:
    """A round is a stage, unless one block holds all records."""

    def advance(values: StoredTable, times: int, state: _State) -> _State:
        arcs, own = step(state.block, state.read(), partial(values_of, values, "value"))
        for _ in range(times - 1):
            arcs, own = step(state.block, arcs, own.take)
        return _State.of(state.block, arcs, own)

    for times in [rounds] if len(states) == 1 else [1] * rounds:
        values, earlier = StoredTable.of(state.values for state in states), states
        states = runner.map(name, partial(advance, values, times), states, reads=[values])
        runner.drop(earlier)
    return states


def _first_messages(block: range, batches: Batches) -> _State:
    src, dst, odds = columns_of(batches, src=np.int32, dst=np.int32, odds=np.float64)
    order = np.argsort(pair_keys(src, dst))
    rows, odds = src[order] - block.start, odds[order]
    messages = np.minimum(odds, np.sqrt(odds))
    arcs = {"row": rows, "other": dst[order], "odds": odds, "in": messages, "out": messages}
    return _State.of(block, arcs, 1.0 + np.bincount(rows, messages, len(block)))


def _messages(block: range, arcs: Arcs, totals: Lookup) -> tuple[Arcs, Floats]:
    """A message is a pair's odds over its sender's other options. Undamped, those among duplicates would swing."""
    far, near = totals(arcs["other"]) - arcs["out"], totals(numbers_in(block))[arcs["row"]] - arcs["in"]
    sent = {
        name: np.sqrt(arcs[name] * arcs["odds"] / np.maximum(rest, 1)) for name, rest in (("in", far), ("out", near))
    }
    return arcs | sent, 1.0 + np.bincount(arcs["row"], sent["in"], len(block))


def _chances(totals: StoredTable, state: _State) -> tuple[Part, float]:
    """The lesser of the two ends' beliefs, so that no record's add up to more than 1."""
    arcs = state.read()
    src, dst = state.block.start + arcs["row"], arcs["other"]
    chances = np.minimum(arcs["in"] / values_of(totals, "value", src), arcs["out"] / values_of(totals, "value", dst))
    return Part.write(by_vertex(state.block, src, other=dst, chance=chances)), float(chances.sum())


def _choices(block: range, arcs: Arcs, choices: Lookup) -> tuple[Arcs, Ints]:
    """Each record chooses the first of its candidates that is not matched to another."""
    theirs = choices(arcs["other"])
    taken = (theirs != NONE) & (theirs != block.start + arcs["row"]) & (choices(np.maximum(theirs, 0)) == arcs["other"])
    arcs, chosen = {name: values[~taken] for name, values in arcs.items()}, np.full(len(block), NONE, np.int32)
    firsts = run_bounds(arcs["row"])[:-1]
    chosen[arcs["row"][firsts]] = arcs["other"][firsts]
    return arcs, chosen
