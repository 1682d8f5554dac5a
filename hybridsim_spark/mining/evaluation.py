"""Does the graph help on this data, and which content weight is best?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hybridsim_spark.api import graph_of, opened
from hybridsim_spark.engine.census import Sample
from hybridsim_spark.engine.direct import direct_seconds, rows_per_source
from hybridsim_spark.engine.selection import DIGITS, SLACK
from hybridsim_spark.errors import InputError
from hybridsim_spark.job import Chosen, Job
from hybridsim_spark.measures.names import name_of
from hybridsim_spark.mining.labels import labels_of
from hybridsim_spark.mining.links import LinkTrial, try_links
from hybridsim_spark.mining.neighbours import nearest_at_any, top_at

WEIGHTS = [step / 10 for step in range(11)]
SAMPLE_SECONDS, LEAST_SAMPLE = 60, 500  # on a large graph, the sample shrinks to about this much core time
EXAMPLES, EXAMPLE_NEIGHBOURS = 6, 5
CRITERIA = {"knn_accuracy": "nearest-neighbour accuracy", "link_auc": "link AUC"}


@dataclass(frozen=True)
class Evaluation:
    figures: dict[str, Any]  # plain data, as in evaluation.json
    tested_pairs: pd.DataFrame | None  # held-out edges and non-edges, with their scores
    examples: list[dict[str, Any]]

    @property
    def recommended_content_weight(self) -> float:
        return self.figures["recommended_content_weight"]

    def to_html(self) -> str:
        """One page that needs no other file."""
        from hybridsim_spark.mining.page import render

        return render(self.figures, self.tested_pairs, self.examples)


def evaluate(vertices: Any, edges: DataFrame | None = None, **settings: Any) -> Evaluation:
    """Try content weights from 0 to 1 on a seeded sample, against `label` if given, and against held-out edges."""
    inputs = graph_of(vertices, edges)
    with opened(inputs._asdict(), settings) as (checked, stages):
        return evaluate_job(Job.prepare(inputs, checked, stages, labelled=True))


def evaluate_job(job: Job) -> Evaluation:
    settings, everyone = job.settings, Chosen(None, job.vertices.size)
    job, k = replace(job, sources=everyone, targets=everyone), settings.top_k or 10
    labels = labels_of(job.vertices, settings.label) if settings.label else None
    labelled = Chosen(labels.select("number"), labels.count()) if labels else everyone
    known = replace(job, sources=labelled, targets=labelled)
    affordable = SAMPLE_SECONDS / direct_seconds(
        known.blocks, rows_per_source(known.blocks) + 2 * len(WEIGHTS), job.vertices.size
    )
    size = min(settings.sample, max(LEAST_SAMPLE, affordable))

    with job.stages.step("neighbours"):
        sample = Sample(settings.seed, min(1.0, (size if labels else 10 * EXAMPLES) / known.sources.size))
        nearest = _described(job, nearest_at_any(known, sample, WEIGHTS, k), labels)
        asked = sample.of(labels).count() if labels else 0
    with job.stages.step("links"):
        links = try_links(job, Sample(settings.seed, min(1.0, size / job.vertices.size)), WEIGHTS, k)

    rows = [_row(weight, top_at(nearest, weight, k, job.distance), asked, links, job.distance) for weight in WEIGHTS]
    criterion = "knn_accuracy" if asked else "link_auc"
    if rows[0][criterion] is None:
        raise InputError(
            "The graph has too few edges to hold any out, and no labels to judge by. Name some with --label."
        )
    # Among equals, the weight nearest to content alone: the links must earn their place.
    best = max(rows, key=lambda row: (round(row[criterion], DIGITS), row["content_weight"]))
    figures = {
        "recommended_content_weight": best["content_weight"],
        "recommended_by": criterion,
        "verdict": _verdict(best, rows[-1], criterion),
        "by_content_weight": rows,
        "adamic_adar": links.baseline() if links else None,
        "k": k,
        "measure": name_of(settings.measure),
        "distance": job.distance,
        "labelled_sample": asked,
        "tested_edges": int(links.tested.linked.sum()) if links else 0,
        "graph": job.health(),
    }
    shown = best["content_weight"] if best["content_weight"] < 1 else 0.5
    return Evaluation(
        figures | {"example_weight": shown}, links.tested if links else None, _examples(nearest, shown, job)
    )


def _described(job: Job, rows: DataFrame, labels: DataFrame | None) -> pd.DataFrame:
    """Collect rows with each end's id, `title` (its `show` columns) and label, all as text."""
    shown = [F.col(job.vertices.alias_of(name)).cast("string") for name in job.settings.show]
    known = job.vertices.frame.select(
        "number",
        F.col("id").cast("string").alias("id"),
        F.substring(F.concat_ws(" · ", *shown, F.lit(None)), 1, 120).alias("title"),
    )
    if labels:
        known = known.join(labels.select("number", F.col("label").cast("string")).hint("merge"), "number", "left")
    for end in ("src", "dst"):
        rows = rows.join(
            known.toDF(*(f"{end}_{name}" for name in known.columns)).hint("merge"), f"{end}_number", "inner"
        )
    return rows.toPandas()


def _row(weight: float, top: pd.DataFrame, asked: int, links: LinkTrial | None, distance: bool) -> dict[str, Any]:
    precision = accuracy = None
    if asked:
        precision = float((top.src_label == top.dst_label).sum() / max(1, len(top)))
        votes = top.assign(vote=1 / (top.score.clip(lower=0) + SLACK) if distance else top.score)
        totals = votes.groupby(["src_number", "src_label", "dst_label"], as_index=False).vote.sum()
        winners = totals.loc[totals.vote.round(DIGITS).groupby(totals.src_number).idxmax()]
        accuracy = float((winners.src_label == winners.dst_label).sum() / asked)
    return {
        "content_weight": weight,
        "precision_at_k": precision,
        "knn_accuracy": accuracy,
        "link_auc": links.auc(weight) if links else None,
        "link_recall_at_k": links.recall(weight) if links else None,
    }


def _verdict(best: dict[str, Any], alone: dict[str, Any], criterion: str) -> str:
    name, weight = CRITERIA[criterion], best["content_weight"]
    if weight == 1:
        return f"The links do not help on this data: content alone has the best {name}, {best[criterion]:.3f}."
    helps = "help" if best[criterion] - alone[criterion] >= 0.01 else "make little difference"
    return (
        f"The links {helps} on this data: {name} is {best[criterion]:.3f} at content weight {weight}, "
        f"against {alone[criterion]:.3f} for content alone."
    )


def _examples(nearest: pd.DataFrame, weight: float, job: Job) -> list[dict[str, Any]]:
    sources = np.unique(nearest.src_number)
    chosen = np.random.default_rng(job.settings.seed).choice(sources, min(EXAMPLES, len(sources)), replace=False)
    examples = []
    for _, rows in nearest[nearest.src_number.isin(chosen)].groupby("src_number"):
        count = min(EXAMPLE_NEIGHBOURS, job.settings.top_k or 10)
        lists = [top_at(rows, share, count, job.distance).to_dict("records") for share in (1.0, weight)]
        examples.append({"vertex": rows.iloc[0].to_dict(), "by_content": lists[0], "by_hybrid": lists[1]})
    return examples
