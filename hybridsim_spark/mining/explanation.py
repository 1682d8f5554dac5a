"""Why one pair scores as it does."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hybridsim_spark.api import graph_of, opened
from hybridsim_spark.engine.rows import score_rows, to_rows
from hybridsim_spark.engine.selection import Selection
from hybridsim_spark.job import Job

LISTED = 10


class Neighbour(NamedTuple):
    id: Any
    content: float  # its content score with the other vertex of the pair
    share: float  # its weight in the mean


@dataclass(frozen=True)
class Half:
    """neighbor(vertex, other): the mean content score of `vertex` with the neighbours of `other`."""

    vertex: Any
    other: Any
    score: float
    neighbours: int
    closest: list[Neighbour]  # those that add most, or for a distance, the nearest


@dataclass(frozen=True)
class Explanation:
    content: float
    contextual: float
    combined: float
    forward: Half
    backward: Half
    shared_terms: dict[str, float]  # the weightiest, each with its share of the match

    @property
    def neighbor(self) -> float:
        return self.forward.score

    def __str__(self) -> str:
        lines = [f"{self.forward.vertex} and {self.forward.other}"]
        lines += [
            f"  {name:<11}{getattr(self, name):.6f}" for name in ("content", "neighbor", "contextual", "combined")
        ]
        for half in (self.forward, self.backward):
            lines += [
                "",
                f"{half.vertex} against the neighbours of {half.other} ({half.neighbours}): {half.score:.6f}",
            ]
            lines += [f"  {content:.6f} x {share:.3f}  {id}" for id, content, share in half.closest]
        if self.shared_terms:
            lines += [
                "",
                "Shared terms",
                *(f"  {share:4.0%}  {term}" for term, share in self.shared_terms.items()),
            ]
        return "\n".join(lines)


def explain(vertices: Any, edges: DataFrame | None = None, *, pair: tuple[Any, Any], **settings: Any) -> Explanation:
    """Return one pair's scores, the neighbours that add most to them, and the terms that the two share."""
    inputs = graph_of(vertices, edges)
    with opened(inputs._asdict(), settings) as (checked, stages):
        return explain_pair(Job.prepare(inputs, checked, stages), *pair)


def explain_pair(job: Job, first: Any, second: Any) -> Explanation:
    given = job.stages.spark.range(1).select(F.lit(str(first)).alias("src"), F.lit(str(second)).alias("dst"))
    given = job.stages.keep(job.vertices.with_numbers(given, "src", "dst"))
    job.vertices.require_known(given, "The pair", "src", "dst")
    a, b = given.select("src_number", "dst_number").collect()[0]

    # Each half is a mean of content scores, so those are all that is computed.
    terms = job.corpus.edges.shares(job.vertices).where(F.col("owner").isin(a, b))
    terms = terms.selectExpr(f"{a} + {b} - owner as src_number", "other as dst_number", "share")
    terms = job.stages.keep(terms.unionAll(given.selectExpr("src_number", "dst_number", "0D as share")))
    everything = Selection("content", 1.0, job.distance)
    scored = score_rows(job.blocks, terms.select("src_number", "dst_number").distinct(), content_only=True)
    terms = terms.join(to_rows(job.blocks, everything, scored).hint("merge"), ["src_number", "dst_number"], "inner")
    terms = job.stages.keep(job.vertices.with_ids(terms, "src", "dst"))

    itself = terms.where("share = 0").collect()[0]
    forward = _half(terms.where(f"share > 0 and src_number = {a}"), itself.src, itself.dst, job.distance)
    backward = _half(terms.where(f"share > 0 and src_number = {b}"), itself.dst, itself.src, job.distance)
    contextual, weight = (forward.score + backward.score) / 2, job.settings.content_weight
    shared = job.measure.shared(job.corpus, job.fitted, a, b)
    total = sum(map(abs, shared.values()))
    weightiest = {
        term: value / total
        for term, value in sorted(shared.items(), key=lambda item: (-item[1], item[0]))[: 2 * LISTED]
    }
    return Explanation(
        itself.content,
        contextual,
        weight * itself.content + (1 - weight) * contextual,
        forward,
        backward,
        weightiest,
    )


def _half(terms: DataFrame, vertex: Any, other: Any, distance: bool) -> Half:
    score, count = terms.agg(F.expr("sum(content * share)"), F.count("*")).collect()[0]
    closest = terms.orderBy(F.expr("content" if distance else "-content * share"), "dst").select(
        "dst", "content", "share"
    )
    return Half(vertex, other, score, count, [Neighbour(*row) for row in closest.take(LISTED)])
