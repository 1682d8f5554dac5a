"""Link prediction on held-out edges, with Adamic–Adar as the baseline that uses links alone."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from scipy import stats

from hybridsim_spark import measures
from hybridsim_spark.arrays import Floats, pair_keys
from hybridsim_spark.engine.census import Sample
from hybridsim_spark.engine.rows import score_rows, to_rows
from hybridsim_spark.engine.selection import DIGITS, Selection
from hybridsim_spark.job import Job
from hybridsim_spark.mining.neighbours import nearest_at_any, top_at

HELD_OUT = 0.15
TESTED = 10_000  # the most held-out edges, and as many non-edges, that the AUC is taken on
ENDS = ["src_number", "dst_number"]


@dataclass(frozen=True)
class LinkTrial:
    tested: pd.DataFrame  # held-out edges and non-edges: linked, content, contextual, adamic_adar
    hidden: pd.DataFrame  # the sampled vertices' held-out edges
    nearest: pd.DataFrame  # their nearest vertices that no remaining edge joins them to
    nearest_by_links: pd.DataFrame
    k: int
    distance: bool

    def auc(self, weight: float) -> float | None:
        return self._auc(
            (weight * self.tested.content + (1 - weight) * self.tested.contextual) * (-1 if self.distance else 1)
        )

    def recall(self, weight: float) -> float | None:
        return self._recall(top_at(self.nearest, weight, self.k, self.distance))

    def baseline(self) -> dict[str, float | None]:
        return {
            "link_auc": self._auc(self.tested.adamic_adar),
            "link_recall_at_k": self._recall(self.nearest_by_links),
        }

    def _auc(self, closeness: Floats) -> float | None:
        linked = self.tested.linked.to_numpy()
        edges, others = linked.sum(), (~linked).sum()
        if not edges or not others:
            return None
        return float(
            (stats.rankdata(np.round(closeness, DIGITS))[linked].sum() - edges * (edges + 1) / 2) / (edges * others)
        )

    def _recall(self, found: pd.DataFrame) -> float | None:
        return len(self.hidden.merge(found[ENDS])) / len(self.hidden) if len(self.hidden) else None


def try_links(whole: Job, sample: Sample, weights: list[float], k: int) -> LinkTrial | None:
    """Remove some edges, then see how well the rest of the graph finds them. None if there are too few."""
    edges, stages = whole.corpus.edges, whole.stages
    draw = F.pmod(F.xxhash64("low", "high", F.lit(whole.settings.seed)), F.lit(2**30)) / 2**30
    held = (
        edges.frame.withColumn("draw", draw)
        .where(F.col("draw") < HELD_OUT)
        .selectExpr("low as src_number", "high as dst_number", "draw")
    )
    positives: pd.DataFrame = held.orderBy("draw", *ENDS).limit(TESTED).select(*ENDS).toPandas()
    if positives.empty:
        return None
    remaining = replace(
        edges,
        frame=stages.keep(edges.frame.where(draw >= HELD_OUT)),
        count=round(edges.count * (1 - HELD_OUT)),
    )
    corpus = replace(whole.corpus, edges=remaining, settings=replace(whole.settings, exclude_linked=True))
    job = replace(
        whole, corpus=corpus, fitted=measures.fit(whole.measure, corpus)
    )  # a graph measure must not see them either

    pairs = pd.concat([positives.assign(linked=True), _non_edges(whole, len(positives)).assign(linked=False)])
    listed = stages.keep(_frame(job, pairs[ENDS]))
    scores = to_rows(job.blocks, Selection("combined", 0.5, job.distance), score_rows(job.blocks, listed)).toPandas()
    arcs = _weighted_arcs(job)
    tested = (
        pairs.merge(scores).merge(_adamic_adar_of(listed, arcs).toPandas(), how="left").fillna({"adamic_adar": 0.0})
    )

    sampled = stages.keep(sample.of(job.vertices.frame).withColumnRenamed("number", "src_number"))
    hidden = held.selectExpr("stack(2, src_number, dst_number, dst_number, src_number) as (src_number, dst_number)")
    hidden = hidden.join(sampled, "src_number", "left_semi")
    nearest = nearest_at_any(job, sample, weights, k).toPandas()
    return LinkTrial(tested, hidden.toPandas(), nearest, _adamic_adar_top(sampled, arcs, k).toPandas(), k, job.distance)


def _frame(job: Job, pairs: pd.DataFrame) -> DataFrame:
    return job.stages.spark.createDataFrame(pairs, "src_number int, dst_number int")


def _non_edges(job: Job, count: int) -> pd.DataFrame:
    draws = np.sort(
        np.random.default_rng(job.settings.seed).integers(job.vertices.size, size=(2 * count + 100, 2)),
        axis=1,
    )
    drawn = pd.DataFrame(draws[draws[:, 0] != draws[:, 1]], columns=ENDS).drop_duplicates()
    edges = job.corpus.edges.frame.selectExpr("low as src_number", "high as dst_number")
    linked = edges.join(_frame(job, drawn), ENDS, "left_semi").toPandas()
    keys = [pair_keys(pairs.src_number.to_numpy(int), pairs.dst_number.to_numpy(int)) for pairs in (drawn, linked)]
    return drawn[~np.isin(keys[0], keys[1])].head(count)


def _weighted_arcs(job: Job) -> DataFrame:
    """Each edge both ways, as end and middle, with 1 / ln(the middle's degree)."""
    arcs = job.corpus.edges.arcs.selectExpr("owner as `end`", "other as middle")
    degrees = arcs.groupBy("middle").agg(F.expr("1 / ln(greatest(count(*), 2)) as worth"))
    return job.stages.keep(arcs.join(degrees.hint("merge"), "middle", "inner"))


def _at(arcs: DataFrame, end: str) -> DataFrame:
    return arcs.select(F.col("end").alias(end), "middle", *(["worth"] if end == "src_number" else [])).hint("merge")


def _adamic_adar_of(pairs: DataFrame, arcs: DataFrame) -> DataFrame:
    paths = pairs.join(_at(arcs, "src_number"), "src_number", "inner").join(
        _at(arcs, "dst_number"), ["dst_number", "middle"], "inner"
    )
    return paths.groupBy(*ENDS).agg(F.sum("worth").alias("adamic_adar"))


def _adamic_adar_top(sources: DataFrame, arcs: DataFrame, k: int) -> DataFrame:
    paths = sources.join(_at(arcs, "src_number"), "src_number", "inner").join(
        _at(arcs, "dst_number"), "middle", "inner"
    )
    scores = paths.where("src_number != dst_number").groupBy(*ENDS).agg(F.round(F.sum("worth"), DIGITS).alias("score"))
    unlinked = scores.join(
        arcs.selectExpr("`end` as src_number", "middle as dst_number").hint("merge"), ENDS, "left_anti"
    )
    place = F.row_number().over(Window.partitionBy("src_number").orderBy(F.desc("score"), "dst_number"))
    return unlinked.withColumn("place", place).where(F.col("place") <= k).select(*ENDS)
