"""A sample's nearest neighbours at many content weights at once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from hybridsim_spark.arrays import Flags
from hybridsim_spark.engine.blocks import Plan
from hybridsim_spark.engine.census import Sample
from hybridsim_spark.engine.direct import by_slice, marked
from hybridsim_spark.engine.rows import to_rows
from hybridsim_spark.engine.selection import DIGITS, Scored, Selection, Tile
from hybridsim_spark.job import Job
from hybridsim_spark.spark.post import Letter


def nearest_at_any(job: Job, sample: Sample, weights: Sequence[float], k: int) -> DataFrame:
    """Return the rows that are in a sampled source's top k at any of the content weights."""
    selections = [Selection("combined", weight, job.distance, k) for weight in weights]
    picked = job.exact.sampled(partial(_pick, job.blocks.plan, selections), sample)
    merged = job.blocks.post.deliver(partial(_merge, selections), job.blocks.layout.slices, picked)
    return to_rows(job.blocks, replace(selections[0], k=None), merged)


def top_at(rows: pd.DataFrame, weight: float, k: int, distance: bool) -> pd.DataFrame:
    """Of `nearest_at_any`'s rows, keep the top k at one weight, closest first, with their `score`."""
    rows = rows.assign(score=weight * rows.content + (1 - weight) * rows.contextual)
    rows = rows if distance else rows[rows.score > 1e-12]
    order = np.lexsort((rows.dst_number, rows.score.round(DIGITS) * (1 if distance else -1), rows.src_number))
    return rows.iloc[order].groupby("src_number").head(k)


def _pick(plan: Plan, selections: list[Selection], tile: Tile) -> Iterator[Letter]:
    chosen: Flags = np.logical_or.reduce([marked(plan, selection, tile) for selection in selections])
    return by_slice(plan, tile.take(chosen))


def _merge(selections: list[Selection], slice_: int, parts: Iterable[Scored]) -> Iterator[Letter]:
    scored = Scored.concatenate(list(parts))
    kept = Scored.concatenate([best for selection in selections for best in selection.reduce([scored])])
    yield Letter("scored", slice_, kept.take(np.unique(kept.keys, return_index=True)[1]))
