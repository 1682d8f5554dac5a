"""Exact scores for listed pairs.

neighbor(v, w) needs w's halo, and neighbor(w, v) needs v's. So each half is computed where its halo
already is, and only the two vertices' own content travels.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from hybridsim_spark.arrays import Floats, Ints, distinct, groups, split_keys
from hybridsim_spark.engine.blocks import Blocks, Plan
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.selection import Scored
from hybridsim_spark.spark.post import Handler, Letter, Mail

PAIR_BYTES = 64  # the working memory for one pair's forward half
BACKWARD_PAIRS = 1_000_000


class _Request(NamedTuple):
    asker: int
    keys: Ints
    sources: Patch


class _Reply(NamedTuple):
    keys: Ints
    forward: Floats
    targets: Patch


def score(
    blocks: Blocks,
    candidates: Mail,
    finish: Handler,
    *extras: Mail,
    content_only: bool = False,
    eligible_only: bool = True,
) -> Mail:
    """Score candidates, which are kept mail of pair keys to the slice of their `src`.

    Each slice calls `finish(slice, patch of its block, *extras, stream of Scored)`. `eligible_only` drops
    self-pairs, barred pairs and those whose `dst` is no target.
    """
    post, layout = blocks.post, blocks.layout
    steps = _Steps(blocks.plan, content_only, eligible_only)
    replies = Mail()
    if layout.blocks > 1:
        requests = post.deliver(steps.ask, layout.slices, blocks.slices, candidates)
        replies = post.deliver(steps.serve, layout.slices, blocks.home_patches, requests)
    return post.deliver(
        partial(steps.complete, finish), layout.slices, blocks.home_patches, *extras, candidates + replies
    )


def forward_scored(slice_: int, patch: Patch, scored: Iterable[Scored]) -> Iterator[Letter]:
    """The plainest `finish`."""
    return (Letter("scored", slice_, part) for part in scored)


@dataclass(frozen=True)
class _Steps:
    plan: Plan
    content_only: bool
    eligible_only: bool

    def ask(self, slice_: int, own: list[Patch], candidates: Iterable[Ints]) -> Iterator[Letter]:
        layout = self.plan.layout
        home, cut = divmod(slice_, layout.cuts)
        for keys in self._chunks(candidates):
            src, dst = split_keys(keys)
            for block, pairs in groups(layout.block_of(dst)):
                if block != home:
                    sources = own[0].bare(own[0].rows_of(distinct(src[pairs])))
                    yield Letter("request", block * layout.cuts + cut, _Request(slice_, keys[pairs], sources))

    def serve(self, slice_: int, patches: list[Patch], requests: Iterable[_Request]) -> Iterator[Letter]:
        (patch,) = patches
        for asker, keys, sources in requests:
            targets = patch.bare(patch.rows_of(distinct(split_keys(keys)[1])))
            yield Letter("reply", asker, _Reply(keys, self._forward(keys, sources, patch), targets))

    def complete(self, finish: Handler, slice_: int, patches: list[Patch], *inputs: Any) -> Iterable[Any]:
        (patch,), (*extras, stream) = patches, inputs
        return finish(slice_, patch, *extras, self._scored(patch, stream))

    def _scored(self, patch: Patch, stream: Iterable[Any]) -> Iterator[Scored]:
        home = patch.bare() if self.content_only else patch
        for kind, letters in groupby(stream, type):
            replies = letters if kind is _Reply else self._at_home(patch, letters)  # noqa: B031
            yield from (self._backward(reply, home) for reply in replies)

    def _at_home(self, patch: Patch, candidates: Iterable[Ints]) -> Iterator[_Reply]:
        """Answer for the pairs whose `dst` is in this block too."""
        first, last = patch.numbers[[0, -1]]
        inside = (keys[(keys.astype(np.int32) >= first) & (keys.astype(np.int32) <= last)] for keys in candidates)
        for keys in self._chunks(inside):
            forward = self._forward(keys, patch, patch)
            for start in range(0, len(keys), BACKWARD_PAIRS):
                yield _Reply(keys[start : start + BACKWARD_PAIRS], forward[start : start + BACKWARD_PAIRS], patch)

    def _forward(self, keys: Ints, sources: Patch, targets: Patch) -> Floats:
        if self.content_only:
            return np.zeros(len(keys))
        src, dst = split_keys(keys)
        return targets.pairs_from(self.plan.scorer, sources, sources.rows_of(src), targets.rows_of(dst))[1]

    def _backward(self, reply: _Reply, home: Patch) -> Scored:
        src, dst = split_keys(reply.keys)
        rows, target_rows = home.rows_of(src), reply.targets.rows_of(dst)
        content, backward = home.pairs_from(self.plan.scorer, reply.targets, target_rows, rows)
        scored = Scored(reply.keys, content, reply.forward, backward)
        if not self.eligible_only:
            return scored
        eligible = (src != dst) & reply.targets.is_target[target_rows]
        if home.barred.nnz and len(rows):
            eligible &= ~home.barred[rows, dst]
        return scored if eligible.all() else scored.take(eligible)

    def _chunks(self, candidates: Iterable[Ints]) -> Iterator[Ints]:
        """Regroup into chunks as large as memory allows, as each one reads most of a block's neighbourhoods."""
        step, pending = max(1000, self.plan.task_bytes // 2 // PAIR_BYTES), np.empty(0, np.int64)
        for keys in candidates:
            pending = np.concatenate([pending, keys])
            while len(pending) >= step:
                yield pending[:step]
                pending = pending[step:].copy()
        if len(pending):
            yield pending
