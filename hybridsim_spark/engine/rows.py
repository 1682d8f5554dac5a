"""Between the engine's letters and rows of vertex numbers."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from hybridsim_spark.arrays import Ints, groups, pair_keys, run_bounds, split_keys
from hybridsim_spark.engine.blocks import Blocks, Plan
from hybridsim_spark.engine.scoring import forward_scored, score
from hybridsim_spark.engine.selection import DIGITS, Scored, Selection
from hybridsim_spark.spark.post import Letter, Mail

SCORES = ("content", "neighbor", "contextual", "combined")
BATCH_ROWS = 100_000


def to_rows(blocks: Blocks, selection: Selection, scored: Mail) -> DataFrame:
    """Select among scored pairs. Return src_number, dst_number, the four scores and, for a top-k, rank."""
    schema = "src_number int, dst_number int, " + ", ".join(f"{name} double" for name in SCORES)
    handler = partial(_tabulate, blocks.plan, selection)
    return blocks.post.tabulate(handler, schema + (", rank int" if selection.k else ""), blocks.layout.slices, scored)


def score_rows(blocks: Blocks, pairs: DataFrame, *, content_only: bool = False) -> Mail:
    """Score distinct rows of src_number and dst_number, whatever they are."""
    post = blocks.post
    parts = post.scan(pairs, partial(_sort_pairs, blocks.plan))
    candidates = post.keep(post.deliver(_gather, blocks.layout.slices, parts))
    return score(blocks, candidates, forward_scored, content_only=content_only, eligible_only=False)


def _sort_pairs(plan: Plan, batch: pa.RecordBatch) -> Iterator[Letter]:
    src, dst = batch["src_number"].to_numpy(), batch["dst_number"].to_numpy()
    for slice_, rows in groups(plan.layout.slice_of(src)):
        yield Letter("pairs", slice_, pair_keys(src[rows], dst[rows]))


def _gather(slice_: int, parts: Iterable[Ints]) -> Iterator[Letter]:
    yield Letter("candidates", slice_, np.sort(np.concatenate(list(parts))))


def _tabulate(plan: Plan, selection: Selection, slice_: int, parts: Iterable[Scored]) -> Iterator[pa.RecordBatch]:
    for part in selection.reduce(parts):
        ranks = {}
        if selection.k:
            part = part.take(np.lexsort((-selection.closeness(part).round(DIGITS), part.keys >> 32)))
            bounds = run_bounds(part.keys >> 32)
            ranks["rank"] = (np.arange(len(part.keys)) - np.repeat(bounds[:-1], np.diff(bounds)) + 1).astype(np.int32)
        contextual = (part.forward + part.backward) / 2
        combined = selection.content_weight * part.content + (1 - selection.content_weight) * contextual
        scores = [part.content, part.forward, contextual, combined]
        if plan.scorer.best is not None:  # rounding may have taken a score just past it
            scores = [(np.maximum if selection.distance else np.minimum)(values, plan.scorer.best) for values in scores]
        src, dst = split_keys(part.keys)
        table = pa.table({"src_number": src, "dst_number": dst, **dict(zip(SCORES, scores, strict=True)), **ranks})
        yield from table.to_batches(BATCH_ROWS)
