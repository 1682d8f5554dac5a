"""The method: propose pairs, weigh their evidence, assign them one to one, and go on from the matches' neighbours."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, pair_keys, positions_in
from hybridsim_spark.core.arrow import flatten
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import COLUMNLESS, USERS, Settings
from hybridsim_spark.graph.joining import join_known_ids
from hybridsim_spark.graph.vertices import Sides
from hybridsim_spark.matching.assignment import MOST_ODDS, Assignment, assigned, chances_in, one_to_one
from hybridsim_spark.matching.candidates import Block, Candidates, keys_of, values_of
from hybridsim_spark.matching.catalogues import Catalogue, Catalogues
from hybridsim_spark.matching.odds import PRIOR, Evidence, Weights
from hybridsim_spark.matching.truth import Truth
from hybridsim_spark.pipeline import Job, Result
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.lists import Lists, Scored
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.two_sided import TwoSided

log = logging.getLogger(__name__)

THRESHOLD = 0.5
ROUNDS, FITS = 4, 3  # in which neighbours propose pairs, and the fits of the odds in each
REACH = 8.0  # until the last assignment, a pair with log-odds so far below its src's best is left out, for speed
LEAST_UNMATCHED = 0.02  # the share of a catalogue that is taken to have no match, however well the rest agree


class MatchInputs(NamedTuple):
    first: Catalogue
    other: Catalogue
    known: Dataset | None
    truth: Dataset | None


class Matches(TwoSided):
    """The confidence is stored as `forward`, and the surroundings as `backward`."""

    @property
    def scores(self) -> tuple[str, ...]:
        return "confidence", "content", "surroundings"

    def _score(self, name: Any, scored: Scored) -> Any:
        if name == "surroundings":
            return pa.array(np.minimum(scored.backward, 1), from_pandas=True)
        return scored.forward if name == "confidence" else super()._score(name, scored)


def check(settings: Settings) -> None:
    if settings.threshold is not None and not 0 <= settings.threshold <= 1:
        raise InputError(f"threshold is {settings.threshold}. To match it is the least confidence, from 0 to 1.")
    for field in settings.content_fields:
        if (name := str(field.measure or settings.measure).lower()) in (*COLUMNLESS, USERS):
            raise InputError(f"{name} compares vertices of one graph, so it cannot match two. Use a content measure.")


def matches(inputs: MatchInputs, threshold: float | None, runner: Runner) -> tuple[Job, Result]:
    """The job is that of both catalogues together. The report's figures are in the result's notes."""
    catalogues = Catalogues.of(inputs.first, inputs.other, runner)
    job, sides, seed = catalogues.job, catalogues.sides, catalogues.job.settings.seed
    known, judge = _known_pairs(catalogues, inputs.known), Truth.of(catalogues, inputs.truth) if inputs.truth else None
    candidates = Candidates.of(catalogues)
    with runner.step("candidates"):
        pairs, searches = candidates.by_content(catalogues, known)
    with runner.step("match"):
        pairs, weights, assignment = _rounds(catalogues, candidates, pairs, known)
        choices = one_to_one(assignment.chances, seed, runner)

    threshold = THRESHOLD if threshold is None else threshold
    chosen = _Chosen(assignment.chances, choices, known, catalogues.listed, bool(job.graph.edges.count))
    found = runner.map("take the matches", partial(chosen.store, threshold, judge), pairs, reads=[chosen, judge])
    parts, counts, sums, judged = zip(*found, strict=True)
    rows = sum(counts)
    if not rows:
        log.warning("The matches table has no rows: no pair has a confidence of at least %g.", threshold)
    notes = {
        "rows": rows,
        "threshold": threshold,
        "records": {"first": sides.src.size, "other": sides.dst.size},
        "mean_confidence": round(sum(sums) / rows, 6) if rows else None,
        "candidates": sum(block.pairs.rows for block in pairs),
        "weights": weights,
        "content_lists": searches,
        "truth": judge.report(judged, threshold) if judge else None,
    }
    lists = Lists(StoredTable.of(parts), tuple(block.numbers for block in pairs), rows, rows)
    selection = Selection("content", 1.0, job.distance)
    return job, Result(lists, Matches(selection, job.graph.scorer.best, sides=sides, shown=catalogues.shown), notes)


def _rounds(
    catalogues: Catalogues, candidates: Candidates, pairs: list[Block], known: StoredTable
) -> tuple[list[Block], Weights, Assignment]:
    job, sides = catalogues.job, catalogues.sides
    runner, seed = job.runner, job.settings.seed
    odds = _Odds(Evidence.of(job.graph, pairs, False, runner), known, PRIOR)
    assign = partial(assigned, size=sides.size, task_bytes=job.settings.task_bytes, runner=runner, reach=REACH)
    assignment = assign(odds, pairs)
    for _ in range(ROUNDS):
        if catalogues.linked:
            pairs = candidates.by_neighbors(pairs, assignment.chances, runner)
            odds = replace(odds, evidence=Evidence.of(job.graph, pairs, True, runner))
        for _ in range(FITS):
            weights = odds.evidence.fit(pairs, assignment.chances, odds.weights, seed, runner)
            odds = replace(odds, weights=weights, crowding=_crowding(sides, assignment))
            assignment = assign(odds, pairs)
    return pairs, odds.weights, assign(odds, pairs, reach=math.inf)


@dataclass(frozen=True)
class _Odds:
    evidence: Evidence
    known: StoredTable
    weights: Weights
    crowding: float = 0.0

    def __call__(self, pairs: pa.RecordBatch) -> Floats:
        """As logarithms. A record of a known pair has no other."""
        src, dst = pairs["src"].to_numpy(), pairs["dst"].to_numpy()
        partners = [values_of(self.known, "partner", end) for end in (src, dst)]
        odds = np.where(np.maximum(*partners) < 0, self.evidence.log_odds(self.weights, pairs) + self.crowding, -np.inf)
        return np.where(partners[0] == dst, MOST_ODDS, odds)


def _crowding(sides: Sides, assignment: Assignment) -> float:
    """From the log-odds of a pair alone to those against both of its records staying unmatched."""
    return -sum(math.log(max(1 - assignment.expected / side.size, LEAST_UNMATCHED)) for side in sides)


@dataclass(frozen=True)
class _Chosen:
    chances: StoredTable
    choices: StoredTable
    known: StoredTable
    listed: Rules
    has_edges: bool

    def store(self, threshold: float, truth: Truth | None, block: Block) -> tuple[Part, int, float, Ints | None]:
        """Return the block's matches, their number, the sum of their confidences, and what the truth says of them."""
        src = numbers_in(block.numbers)
        dst = values_of(self.choices, "value", src)
        is_known = values_of(self.known, "partner", src) >= 0
        kept = (dst >= 0) & (values_of(self.choices, "value", np.maximum(dst, 0)) == src)
        kept &= is_known | self.listed.roles(src).is_source
        keys, pairs, (likely, chances) = (
            pair_keys(src, dst)[kept],
            block.pairs.read(),
            chances_in(self.chances, block.numbers),
        )
        pairs = pairs.take(positions_in(keys_of(pairs), keys))
        confidence, content = (
            np.where(is_known[kept], 1, chances[positions_in(likely, keys)]),
            pairs["content"].to_numpy(),
        )
        unmeasured = np.full(len(keys), np.nan) if self.has_edges else content
        surroundings = pairs["surroundings"].to_numpy() if "surroundings" in pairs.schema.names else unmeasured
        found = Scored(src[kept], dst[kept], content, confidence, surroundings)
        sure = found.take(confidence >= threshold)
        judged = truth.counts(block.numbers, found, threshold) if truth else None
        return Part.write(sure.as_lists(block.numbers)), len(sure.src), float(sure.forward.sum()), judged


def _known_pairs(catalogues: Catalogues, given: Dataset | None) -> StoredTable:
    """By record, its known `partner`, or −1."""
    sides, runner, pairs = catalogues.sides, catalogues.job.runner, StoredTable(())
    if given:
        pairs = join_known_ids(given, ["src", "dst"], sides, runner, "The known table")
    grouped = catalogues.grouped(pairs)

    def partners(block: range) -> Part:
        bounds, others = flatten(grouped.slice(block)["other"])
        for row in np.flatnonzero(np.diff(bounds) > 1)[:1]:
            near, far = sides if block[row] in sides.src.numbers else sides[::-1]
            (id,), (one, another) = near.ids(np.array([block[row]])), far.ids(others[bounds[row] :][:2])
            end = "src" if near is sides.src else "dst"
            raise InputError(
                f'The known table pairs the {end} "{id}" with both "{one}" and "{another}". '
                "A record has one match at most, so keep one of those rows."
            )
        return Part.write(
            pa.record_batch({"partner": np.where(np.diff(bounds), np.append(others, 0)[bounds[:-1]], -1)})
        )

    reads = [OwnBlock(grouped), *(side.order for side in sides)]
    return StoredTable.of(runner.map("check the known pairs", partners, grouped.blocks, reads=reads))
