"""The approximate method: passes of buckets and of neighbour expansion, until the audit is satisfied."""

import logging
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import (
    Floats,
    Ints,
    distinct,
    draws,
    numbers_in,
    owners,
    pair_keys,
    renumbered,
    split_keys,
)
from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.errors import RunError
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.runtime.blocks import even_blocks
from hybridsim_spark.runtime.stages import Shuffle
from hybridsim_spark.runtime.storage import StoredTable
from hybridsim_spark.scoring.costs import scoring_tasks
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.shortlists import UNRANKED, Candidates, Proposals, merged
from hybridsim_spark.scoring.stages import HUB_DEGREE, Merge, Scoring, exchanges
from hybridsim_spark.search import cells, tokens
from hybridsim_spark.search.audit import Audit, Recall, audit_shares
from hybridsim_spark.search.buckets import GIANT_BUCKET, MEMBERS, Blocking, BucketJoin, giant_cuts
from hybridsim_spark.search.cells import INNER_PROBES, cell_count, largest_cell
from hybridsim_spark.search.central_targets import CentralTargets, target_counts, worthwhile
from hybridsim_spark.search.effort import Effort, bucket_tasks, effort_of, expansion_limit, prefers_exact
from hybridsim_spark.search.expansion import Expansion, sampled
from hybridsim_spark.search.forecast import Forecast, core_time
from hybridsim_spark.search.sketches import store_sketches
from hybridsim_spark.search.tokens import banding, jaccard_threshold

log = logging.getLogger(__name__)

EXACT_GROUP = 20_000  # under `same`, a group up to this size is compared exactly
AUDIT_GROWTH = 3  # times, if the interval is too wide to decide
MISSED_BY_CELLS, MISSED_BY_FLOOR = 0.6, 0.05  # of the pairs that the target recall allows to be missed
ROUNDED_PROXY = 0.9  # of a true one, that a proxy in 8 bits is taken to reach
LEAVES = 3  # of each candidate's neighbours, that the neighbor table tries too
RISING = 0.002  # a round that adds less recall than this is the last
WORTH_REPEATING = 0.01  # the recall that an expansion must add to be followed by another
AFFORDABLE_SECONDS, AFFORDABLE_SEARCHES = 7200, 40  # of core time, or first rounds, to finish a stalled search exactly
COMPLETE = Recall(1.0, 1.0, 1.0, 0, 1.0)


class Earlier(NamedTuple):
    lists: Lists
    stale: Rules | None  # the sources whose lists need an expansion
    recall: float  # that the lists once had, and are not to fall from


def search(forecast: Forecast, earlier: Earlier | None = None) -> tuple[Lists, dict[str, Any]]:
    """Return a table's lists, and what the report says of the search. A refresh starts from `earlier` lists."""
    settings, found = forecast.corpus.settings, Search(forecast)
    lists, recall = found.resume(*earlier) if earlier else found.run()
    if settings.min_recall and recall.falls_short(settings.min_recall):
        raise RunError(
            f"The recall of {forecast.selection.table} is {recall}, and min_recall is {settings.min_recall}. "
            "Raise max_rounds, or use the exact method."
        )
    if recall.falls_short(settings.target_recall):
        table, target = forecast.selection.table, settings.target_recall
        log.warning("The recall of %s is %s. The target of %s was not reached.", table, recall, target)
    audit = {name: value for name, value in asdict(recall).items() if name not in ("value", "low", "high")}
    report = {"bands": found.bands, "rows": found.rows, "rounds": found.rounds, "passes": found.passes, **audit}
    return lists, {"recall": recall.value, "recall_interval": [recall.low, recall.high], "lsh": report}


@dataclass
class Search:
    forecast: Forecast
    rounds: int = 0
    bands: int | None = None  # the buckets that a vertex joined in the first round
    rows: int | None = None
    passes: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        forecast = self.forecast
        self.graph, self.rules, self.selection = forecast.graph, forecast.rules, forecast.selection
        self.runner, self.settings = forecast.corpus.runner, forecast.corpus.settings
        self.target = self.settings.target_recall

    def resume(self, lists: Lists, stale: Rules | None, before: float) -> tuple[Lists, Recall]:
        """Audit a refresh's lists, and search on only if they fall short."""
        if not self.rules.pairs:
            return lists, COMPLETE
        lists, recall = self._audited("refresh", self._expansion_pass(lists, stale) if stale else lists)
        if recall.value is None:
            return lists, self._held_out(lists)
        if recall.value < before:
            self.target = max(self.target, before)
        lists, recall = self._expanded(lists, recall)
        recall, confirmed = self._confirmed(lists, recall)
        return (lists, confirmed) if confirmed else self.run(lists)

    def run(self, lists: Lists | None = None) -> tuple[Lists, Recall]:
        before = -1.0
        while not self._exact_is_cheaper():
            self.rounds += 1
            lists, recall = self._audited(*self._bucket_pass(lists or self._small_groups()))
            lists, recall = self._expanded(*self._with_central_targets(lists, recall))
            recall, confirmed = self._confirmed(lists, recall)
            if confirmed:
                return lists, confirmed
            if recall.value is None or recall.value < before + RISING or self.rounds == self.settings.max_rounds:
                return self._stalled(lists, recall)
            before = recall.value
        log.info("The exact method is quicker here than %s, so it is used.", "another round" if lists else "a search")
        return self._exactly()

    def _stalled(self, lists: Lists, recall: Recall) -> tuple[Lists, Recall]:
        """Lists that fall short stand only if the user has limited the search, or has said what will do."""
        settings, reported, seconds = self.settings, self._held_out(lists), self.forecast.exact_seconds
        limited = settings.bands or settings.rows or settings.min_recall is not None or "max_rounds" in settings.given
        if limited or not (recall.falls_short(settings.target_recall) or reported.falls_short(settings.target_recall)):
            return lists, reported
        if seconds <= max(AFFORDABLE_SECONDS, AFFORDABLE_SEARCHES * self.forecast.search_seconds):
            log.info("The search gets no further than a recall of %s, so the exact method is used.", reported)
            return self._exactly()
        if recall.value is None:  # pairs are too rare for any sample, which is no sign of a miss
            return lists, reported
        raise RunError(
            f"The search for {self.selection.table} gets no further than a recall of {reported}, and target_recall is "
            f"{settings.target_recall}. Accept less with --min-recall, or use the exact method, for about "
            f"{core_time(seconds)}."
        )

    def _exactly(self) -> tuple[Lists, Recall]:
        self.passes.append({"name": "exact", "recall": 1.0})
        return self.forecast.run_exact(), COMPLETE

    def _with_central_targets(self, lists: Lists, recall: Recall) -> tuple[Lists, Recall]:
        """Once, for a top-k of sparse content, and with as many targets as the audit shows to be worth it."""
        applies = self.rounds == 1 and self.selection.k and not all(space.dense for space in self.graph.scorer.spaces)
        if not applies or recall.value is None or recall.surely_reaches(self.target):
            return lists, recall
        runner, blocks, audit = self.runner, self.forecast.corpus.blocks, self.audit
        central = CentralTargets.rank(self.graph, self._sketches, self.rules, self.selection, lists, runner, blocks)
        depth = effort_of(self.graph, self.selection, self._typical, 1, self.settings).depth
        proposals, counts = self._proposals(depth), target_counts(self.graph.size)
        trials = [partial(central.propose, count, depth, proposals) for count in counts]
        foretell = partial(audit.foretell, audit.tally(runner, lists))
        foretold = runner.map("try central targets on the audit's sample", foretell, trials)
        gains = [(after.value or 0) - recall.value for after in foretold]
        chosen = worthwhile(counts, gains, [after.surely_reaches(self.target) for after in foretold])
        if chosen is None:
            return lists, recall
        propose = trials[chosen]
        proposed = runner.shuffle(
            f"compare with {central.name}",
            lambda block: propose(numbers_in(block)),
            blocks,
            proposals.schema,
            reads=[central],
        )
        merge = partial(_merge, self.rules, 1, depth, None)
        return self._audited(central.name, self._score(central.name, proposals, [proposed], merge, lists))

    def _expanded(self, lists: Lists, recall: Recall) -> tuple[Lists, Recall]:
        gain = 1.0
        while not recall.surely_reaches(self.target) and gain >= WORTH_REPEATING:
            last = recall.value or 0
            lists, recall = self._audited("neighbour expansion", self._expansion_pass(lists, self.rules))
            gain = (recall.value or 0) - last
        return lists, recall

    def _confirmed(self, lists: Lists, recall: Recall) -> tuple[Recall, Recall | None]:
        """Return the latest recall and, if the search may stop, the one to report.

        Where only the width of the interval is in the way, a larger sample costs less than another round. A held-out
        sample that disagrees has had its say, so it too is replaced by a larger audit, with a new one.
        """
        _, most = audit_shares(self.graph, self.rules, self.selection)
        while True:
            share = AUDIT_GROWTH * recall.sampled_share
            if recall.surely_reaches(self.target):
                reported = self._held_out(lists)
                if reported.value is None or reported.value >= self.settings.target_recall:
                    return recall, reported
            elif recall.falls_short(self.target) or share > most:
                return recall, None
            self.audit = self._sampled(share)
            _, recall = self._audited("larger audit", lists)

    def _held_out(self, lists: Lists) -> Recall:
        return self.audit.held_out.measure(self.runner, lists)

    def _exact_is_cheaper(self) -> bool:
        if not self.rules.pairs:
            return True
        insisted = self.settings.bands or self.settings.rows
        return not insisted and prefers_exact(self.forecast.exact_seconds, self.forecast.search_seconds, self.rounds)

    @cached_property
    def audit(self) -> Audit:
        return self._sampled(0.0)

    def _sampled(self, least_share: float) -> Audit:
        with self.runner.step(f"{self.selection.table}: audit sample"):
            audit = Audit.prepare(self.forecast.exact, self.rules, self.selection, self.settings.seed, least_share)
        self.settings.require_rows_within_limit(audit.expected_rows, self.selection.table)
        return audit

    def _audited(self, name: str, lists: Lists) -> tuple[Lists, Recall]:
        recall = self.audit.measure(self.runner, lists)
        log.info("Round %d, %s: recall %s.", self.rounds, name, recall)
        self.passes.append({"name": name, "recall": recall.value})
        return lists, recall

    def _small_groups(self) -> Lists | None:
        """Under `same`, the members of a small group would seldom share a bucket, and are cheap to compare."""
        small = tuple(group for group in self.rules.groups if group.either <= EXACT_GROUP)
        if not small or len(small) == len(self.rules.groups):
            return None
        return self.forecast.exact.lists(replace(self.rules, groups=small), self.selection)

    @cached_property
    def _typical(self) -> int:
        """How many partners to look for."""
        audit = self.audit
        return self.selection.k or self.runner.call("measure the lists", audit.long_list)

    def _bucket_pass(self, earlier: Lists | None) -> tuple[str, Lists]:
        effort = effort_of(self.graph, self.selection, self._typical, self.rounds, self.settings)
        blockings, symmetric = list(self._blockings(effort)), self.selection.closeness.symmetric
        proposals = self._proposals(effort.candidates * len(blockings) * (1 if symmetric else 1 + LEAVES))
        proposed = [self._join(blocking, side, effort, proposals) for side, blocking in enumerate(blockings)]
        name = " and ".join(dict.fromkeys(blocking.name for blocking in blockings))
        linked = self.graph.edges if self.selection.closeness.forward and self.rounds == 1 else None
        merge = partial(_merge, self.rules, len(blockings) if self.selection.k else 0, effort.candidates, linked)
        if not symmetric:
            merge = partial(_with_leaves, self.rules, self.graph.edges, merge)
        return name, self._score(name, proposals, proposed, merge, earlier)

    def _join(self, blocking: Blocking, side: int, effort: Effort, proposals: Proposals) -> Shuffle:
        """Vertices into buckets, and each one's best within them."""
        runner, side = self.runner, side if self.selection.k else UNRANKED
        shards = bucket_tasks(self.graph, max(effort.buckets, self.bands or 0), runner.cores)
        floor, size, task_bytes = self._floor(blocking), self.graph.size, self.graph.task_bytes
        cuts = runner.call("find giant buckets", giant_cuts, blocking, size) if size > 2 * GIANT_BUCKET else {}
        join = BucketJoin(blocking, cuts, self.rules, effort.depth, floor, side, shards, proposals, task_bytes)
        blocks, reads = self.forecast.corpus.blocks, [blocking, self.rules]
        members = runner.shuffle(f"assign to {blocking.name}", join.members, blocks, MEMBERS, reads=reads)
        name = f"compare within {blocking.name}"
        return runner.shuffle(name, join.propose, range(shards), proposals.schema, reads=reads, rows=[members])

    def _expansion_pass(self, lists: Lists, rules: Rules) -> Lists:
        limit = expansion_limit(self._typical, max(1, self.rounds))
        proposals, seed = self._proposals(limit + self._typical), self.settings.seed + 1000 * len(self.passes)
        edges = None if self.selection.table == "content" else self.graph.edges
        expansion = Expansion(lists, edges, rules, self.selection, limit, seed, proposals)
        blocks, reads = self.forecast.corpus.blocks, [lists, edges, rules]
        proposed = self.runner.shuffle("expand", expansion.propose, blocks, proposals.schema, reads=reads)
        merge = partial(_merge, self.rules, 1 if self.selection.k else 0, self._typical, None)
        return self._score("neighbour expansion", proposals, [proposed], merge, lists)

    def _score(
        self, name: str, proposals: Proposals, proposed: list[Shuffle], merge: Merge, earlier: Lists | None
    ) -> Lists:
        scoring, blocks = Scoring(self.graph, self.selection, merge, earlier), proposals.blocks
        title = f"{name}, then merge by vertex and score"
        with self.runner.step(f"{self.selection.table}: {name}"):
            lists = scoring.run(self.runner, title, blocks, proposed, exchange=exchanges(len(blocks)))
        self.runner.drop(earlier)
        return lists

    def _proposals(self, candidates: float) -> Proposals:
        size, each = self.graph.size, candidates + self.graph.edges.mean_degree
        return Proposals(even_blocks(size, scoring_tasks(self.graph, size, each, self.runner.cores)), np.float32)

    def _floor(self, blocking: Blocking) -> float:
        """The proxy that nearly all of the audit's true pairs reach. Most buckets of a vertex hold nothing as good."""
        if self.selection.k:
            if self.rounds > 1 or len(self.graph.scorer.spaces) > 1 or not isinstance(blocking, tokens.HeavyTokens):
                return blocking.floor
            proxies, share = partial(_proxies_needed, blocking, self._unlinked), MISSED_BY_FLOOR * (1 - self.target)
            least = self.runner.call("calibrate the proxy", self.audit.quantile, proxies, share, 0.0)
            return max(blocking.floor, ROUNDED_PROXY * least)
        if isinstance(blocking, tokens.MinHashBands):
            return jaccard_threshold(self.selection) - 1e-6
        return self.runner.call("calibrate the proxy", self.audit.least_proxy, blocking.proxies, self.rounds)

    def _blockings(self, effort: Effort) -> Iterator[Blocking]:
        spaces, seed = self.graph.scorer.spaces, self.settings.seed + 1000 * self.rounds
        self.bands = self.bands or effort.buckets
        if self.selection.threshold is not None and len(self.graph.content.terms) == 1 and spaces[0].kind == "sets":
            self.bands, self.rows = banding(self.selection, self.settings)
            yield tokens.MinHashBands(self.graph, self.bands, self.rows, effort.largest, seed)
            if self.selection.table == "content":
                return
        for space, table in zip(spaces, self._sketches, strict=True):
            if space.dense:
                count = cell_count(len(table))
                centres = self.runner.call("fit the cells", cells.Centres.fit, table, space, count, seed)
                largest = largest_cell(space.width, self.graph.task_bytes)
                yield self._with_fewest_probes(cells.KMeansCells(table, space, centres, effort.probes, largest, seed))
            else:
                yield tokens.HeavyTokens(table, space.width, effort.tokens, effort.largest, seed)

    def _with_fewest_probes(self, found: cells.KMeansCells) -> cells.KMeansCells:
        """The work grows as the square of the probes. At first, take only as many as the audit's true pairs need."""
        if self.rounds > 1 or self.settings.bands or len(self.graph.scorer.spaces) > 1:
            return found
        share = 1 - MISSED_BY_CELLS * (1 - self.target)
        needed = partial(_probes_needed, found, self._unlinked)
        self.bands = math.ceil(self.runner.call("count the probes", self.audit.quantile, needed, share, found.probes))
        return replace(found, probes=self.bands)

    @property
    def _unlinked(self) -> Rules:
        """The pairs that the first round has to find. Linked vertices are candidates in any case."""
        return Rules.everyone(self.graph.size, self.graph.edges if self.selection.closeness.forward else None)

    @cached_property
    def _sketches(self) -> list[StoredTable]:
        """One table for each space."""
        with self.runner.step(f"{self.selection.table}: sketch"):
            found = self.runner.map(
                "sketch",
                partial(store_sketches, self.graph, self.selection),
                self.forecast.corpus.blocks,
                reads=[self.graph],
            )
        return [StoredTable.of(parts) for parts in zip(*found, strict=True)]


def _probes_needed(found: cells.KMeansCells, unlinked: Rules, src: Ints, dst: Ints) -> Ints:
    return np.maximum(found.probes_to_meet(src, dst) * unlinked.allow(src, dst), INNER_PROBES)


def _proxies_needed(blocking: Blocking, unlinked: Rules, src: Ints, dst: Ints) -> Floats:
    return np.where(unlinked.allow(src, dst), blocking.proxies(src, dst), 1)


def _merge(rules: Rules, sides: int, depth: int, linked: Edges | None, block: range, batches: Batches) -> Candidates:
    """A vertex is one of the terms in its neighbours' means, so its `linked` ones are candidates too."""
    numbers, listed = numbers_in(block), []
    if linked:
        links = linked.links(numbers)
        rows = owners(links.indptr)
        keys = pair_keys(numbers[rows], links.indices)
        keys = keys[draws(keys, 0) * np.diff(links.indptr)[rows] < HUB_DEGREE]  # only some of a hub's
        listed = [keys[rules.allow(*split_keys(keys))]]
    keys, _ = merged(block, numbers, batches, sides, depth, dtype=np.float32, repeats=True, listed=listed)
    return Candidates(*split_keys(keys))


def _with_leaves(rules: Rules, edges: Edges, merge: Merge, block: range, batches: Batches) -> Candidates:
    """For the neighbor table: a like vertex lends its score to those that have few other neighbours."""
    src, dst, _ = merge(block, batches)
    middles, rows = renumbered(dst, rules.size)
    links = edges.links(middles)
    shares = sparse.csr_array((1 / edges.degrees(links.indices), links.indices, links.indptr), links.shape)
    leaves = sampled(shares, LEAVES)[rows]
    keys = pair_keys(src[owners(leaves.indptr)], leaves.indices)
    return Candidates(*split_keys(distinct(np.append(pair_keys(src, dst), keys[rules.allow(*split_keys(keys))]))))
