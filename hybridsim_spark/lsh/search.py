"""Rounds of search, until the audit is satisfied."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hybridsim_spark.arrays import split_keys
from hybridsim_spark.engine.blocks import Blocks
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.scoring import forward_scored, score
from hybridsim_spark.engine.selection import Selection
from hybridsim_spark.lsh.audit import Audit, Recall
from hybridsim_spark.lsh.buckets import Banding, bucket_introductions
from hybridsim_spark.lsh.introductions import propose
from hybridsim_spark.lsh.leads import Leads, followers
from hybridsim_spark.lsh.lists import Keeper, Ranked
from hybridsim_spark.lsh.tokens import token_introductions
from hybridsim_spark.measures import Corpus
from hybridsim_spark.spark.post import Handler, Letter, Mail

log = logging.getLogger(__name__)

RISING = 0.002  # a round that adds less recall than this is the last
BUCKETS_REACH = 25_000  # among this many vertices, the buckets alone get close to like content


@dataclass
class _Track:
    """Lists that are ranked by one score, and the pairs that have been scored for them."""

    keeper: Keeper
    final: bool  # are these the table's own lists, rather than content lists that lead to them?
    lists: Mail = Mail()
    scored: Mail = Mail()


class Search:
    """Finds one table's pairs: like content first, then along the edges, then among partners' partners."""

    def __init__(self, corpus: Corpus, blocks: Blocks, selection: Selection, sources: int) -> None:
        assert blocks.plan.scorer.hasher
        self.corpus, self.blocks, self.selection, self.settings = corpus, blocks, selection, corpus.settings
        self.banding = Banding.of(blocks.plan.scorer.hasher, selection, self.settings, blocks.layout.size)
        self.rounds = 0
        self.dropped: Counter[str] = Counter()
        self._hybrid = bool(selection.blend.forward)
        self._table = _Track(Keeper(blocks.layout, selection), final=True)
        content = _Track(Keeper(blocks.layout, replace(selection, table="content")), final=False)
        self._content = content if self._hybrid else self._table
        self._bands_suffice = self.banding.sufficient and not selection.k
        self._indexed = blocks.plan.scorer.hasher.of_tokens and not self._bands_suffice
        self._followers = Mail()
        with corpus.stages.step(f"{selection.table}: audit sample"):
            self.audit = Audit.prepare(blocks, selection, sources, self.settings.seed)

    def run(self) -> tuple[Mail, Recall]:
        """Return the selected pairs, scored and addressed to the slices of their `src`."""
        recall = self._search()
        post, layout = self.blocks.post, self.blocks.layout
        chosen = post.deliver(partial(_choose, self.selection), layout.slices, self.blocks.slices, self._table.lists)
        return score(self.blocks, post.keep(chosen), forward_scored), recall

    def report(self) -> dict[str, Any]:
        return {
            "bands": self.banding.bands,
            "rows": self.banding.rows,
            "rounds": self.rounds,
            "dropped": dict(self.dropped),
        }

    def _search(self) -> Recall:
        before = -1.0
        while True:
            self.rounds += 1
            for _ in self._round():
                recall = self.audit.measure(self._table.lists)
                log.info("Round %d: recall %s.", self.rounds, recall)
                # With nothing missed in the sample, more search could not be seen to help.
                if recall.low >= self.settings.target_recall or recall.value == 1:
                    return recall
            reached = recall.value is None or recall.value >= self.settings.target_recall
            if reached or (recall.value or 0) < before + RISING or self.rounds == self.settings.max_rounds:
                return recall
            before = recall.value or 0

    def _round(self) -> Iterator[None]:
        """Run a round's steps, and pause wherever the table's lists have changed."""
        growth, seed = 2 ** min(self.rounds - 1, 3), self.settings.seed * 1000 + self.rounds
        depth = self._table.keeper.depth
        leads, limit = (
            Leads(self.blocks.layout, self.selection, depth * (1 + growth) // 2, seed),
            3 * depth * growth,
        )
        banding = replace(self.banding, bucket=self.banding.bucket * growth)
        introductions = bucket_introductions(self.blocks, banding, seed)
        if self._indexed and self.rounds == 1:
            introductions += token_introductions(self.blocks, limit)
        if self._hybrid:
            if not self._followers.frames:
                with self.corpus.stages.step(f"{self.selection.table}: extend"):
                    self._followers = followers(self.corpus, self.blocks)
            introductions += self._led(leads.around, self._followers)
        self._step("buckets", self._content, introductions, max(2 * limit, 4 * banding.bucket))

        for _ in range(self._content_passes()):
            if not self._hybrid:
                yield
            self._step("refine content", self._content, self._led(leads.descend, self._content.lists), limit)
        if self._hybrid:
            self._step("extend", self._table, self._led(leads.extend, self._content.lists, self._followers), limit)
            for _ in range(3):
                yield
                introductions = self._led(leads.descend, self._table.lists)
                if self.selection.table == "neighbor":
                    introductions = self._led(leads.borrow, self._content.lists, self._table.lists)
                self._step("refine", self._table, introductions, limit)
        yield

    def _content_passes(self) -> int:
        """The more of the graph lies beyond the first step's reach, the more steps away like content is."""
        if self._bands_suffice:
            return 0
        layout = self.blocks.layout
        reach = max(BUCKETS_REACH, layout.size / layout.blocks if self._indexed else 0)
        return max(2, round(math.log2(layout.size / reach)))

    def _led(self, lead: Handler, *inputs: Mail) -> Mail:
        return self.blocks.post.deliver(lead, self.blocks.layout.slices, *inputs)

    def _step(self, name: str, track: _Track, introductions: Mail, limit: int) -> None:
        """Score each vertex's most voted new partners, and put them on its list."""
        post, layout = self.blocks.post, self.blocks.layout
        with post.stages.step(f"{self.selection.table}: {name}"):
            proposed = post.deliver(partial(propose, layout, limit), layout.slices, introductions, track.scored)
            proposed = post.keep(proposed, iterative=True)
            for cap, amount in post.collect(proposed.only("dropped")):
                self.dropped[cap] += int(amount)
            candidates, content_only = proposed.only("candidates"), not track.keeper.selection.blend.forward
            lists = score(
                self.blocks,
                candidates,
                track.keeper.absorb,
                track.lists,
                content_only=content_only,
                eligible_only=track.final,
            )
            track.lists, track.scored = post.keep(lists, iterative=True), track.scored + candidates


def _choose(selection: Selection, slice_: int, own: list[Patch], lists: Iterable[Ranked]) -> Iterator[Letter]:
    keys = Ranked.union(list(lists)).selected(selection).keys
    if own:
        yield Letter("candidates", slice_, keys[own[0].is_source[own[0].rows_of(split_keys(keys)[0])]])
