"""Banding: vertices that share a band's key are introduced to each other."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hybridsim_spark.arrays import Ints, groups, pair_keys, run_bounds, scramble, split_keys
from hybridsim_spark.engine.blocks import Blocks, Plan
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.selection import Selection
from hybridsim_spark.lsh.introductions import Dropped, introduce, members
from hybridsim_spark.measures.scorer import Hasher
from hybridsim_spark.settings import Settings
from hybridsim_spark.spark.post import Letter, Mail

ENTRY_BYTES = 250  # the working memory for one vertex in one band
TOP_K_BANDS = 32


@dataclass(frozen=True)
class Banding:
    bands: int
    rows: int
    bucket: int  # a larger bucket is cut into pieces of this size
    sufficient: bool = False  # do the bands alone find the content pairs at the threshold?

    @classmethod
    def of(cls, hasher: Hasher, selection: Selection, settings: Settings, size: int) -> "Banding":
        """Derive what the settings leave open.

        Under a threshold, b bands of r rows miss a pair with probability (1 − pʳ)ᵇ, where p is the
        hashes' agreement at the threshold. That is held to a fifth of what the target recall allows, with
        as many rows as the bands allow. For a top-k, buckets only start the search, and are kept small.
        """
        fewest = hasher.fewest_rows(size)
        if selection.threshold is None:
            return cls(settings.bands or TOP_K_BANDS, settings.rows or fewest, bucket=8)
        agreement = hasher.agreement(selection.threshold)
        miss = max(1 - settings.target_recall, 1e-4) / 5

        def needed(rows: int) -> float:
            return math.log(miss) / math.log1p(-min(max(agreement**rows, 1e-12), 1 - 1e-12))

        most = settings.bands or round(min(max(1.5 * size ** (1 / 3), 40), 160))
        rows = settings.rows or max([fewest, *(rows for rows in range(1, 25) if needed(rows) <= most)])
        bands = settings.bands or min(math.ceil(needed(rows)), 160 if settings.rows else most)
        sufficient = bands >= needed(rows)
        return cls(bands, rows, bucket=256 if sufficient and not selection.k else 16, sufficient=sufficient)


def bucket_introductions(blocks: Blocks, banding: Banding, seed: int) -> Mail:
    post, plan, layout = blocks.post, blocks.plan, blocks.layout
    tasks = 2 * math.ceil(layout.size * banding.bands * ENTRY_BYTES / max(plan.task_bytes, 2**20) / 2)
    entries = post.deliver(partial(_sign, plan, banding, seed, tasks), layout.slices, blocks.slices)
    return post.deliver(partial(_bucket, plan, banding), tasks, entries)


def _sign(plan: Plan, banding: Banding, seed: int, tasks: int, slice_: int, own: Iterable[Patch]) -> Iterator[Letter]:
    assert plan.scorer.hasher
    for patch in own:
        filled, keys = plan.scorer.hasher.keys(patch.own, banding.bands + 1, banding.rows, seed)
        bucket = pair_keys(np.arange(banding.bands), keys[:, :-1]).ravel()
        # A large bucket is ordered by the next band's key, so that its pieces hold the most alike. The
        # lowest bits are random: equal contents fall into other pieces in every band.
        vertex = np.repeat(patch.numbers[filled], banding.bands)
        following = keys[:, 1:].ravel().astype(np.uint64) << np.uint64(32)
        within = following | scramble(bucket + (vertex.astype(np.int64) << 20), seed) >> np.uint64(32)
        for task, entries in groups((scramble(bucket) % np.uint64(tasks)).astype(np.int32)):
            yield Letter("entries", task, (bucket[entries], within[entries], vertex[entries]))


def _bucket(plan: Plan, banding: Banding, task: int, parts: Iterable[tuple[Ints, Ints, Ints]]) -> Iterator[Letter]:
    bucket, within, vertex = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(within)
    ranks: Ints = np.unique(bucket, return_inverse=True)[1]
    ranks, places = split_keys(np.sort(pair_keys(ranks[order], np.arange(len(order)))))
    bounds = run_bounds(ranks)
    sizes = np.repeat(np.diff(bounds), np.diff(bounds))
    position = np.arange(len(ranks)) - np.repeat(bounds[:-1], np.diff(bounds))
    shared = sizes > 1
    vertex, sizes, position = vertex[order[places]][shared], sizes[shared], position[shared]
    if not len(vertex):
        return

    # Pieces are as equal as can be, so that none is left with one member.
    pieces = -(-sizes // banding.bucket)
    piece = np.cumsum(position * pieces % sizes < pieces) - 1
    # A small bucket comes from rare tokens, and so says more.
    buckets = members(piece, vertex, 1 / np.log2(2 + sizes) ** 0.5, (piece[-1] + 1, plan.layout.size))
    yield from introduce(plan.layout, buckets, buckets)
    lost = int((sizes - np.diff(buckets.indptr)[piece]).sum())
    yield Letter("introductions", 0, Dropped("bucket_pairs_cut", lost))
