"""Spectral clustering on Spark, for tables that the driver cannot hold.

Spark's PowerIterationClustering embeds the graph on one line, which keeps only a few clusters apart.
This iterates a block of vectors instead, and hands the result to Spark's k-means.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import linalg, sparse

from hybridsim_spark.arrays import Floats, Ints, distinct, groups, scramble
from hybridsim_spark.columns import steady
from hybridsim_spark.measures.features import unit_rows
from hybridsim_spark.spark.post import Letter, Post
from hybridsim_spark.spark.stages import Stages

ITERATIONS = 20
SPARE_VECTORS = 24  # a wider block converges sooner
RESTARTS = 3

Piece = tuple[int, Ints, sparse.csr_array]  # a range, some of its rows, and their entries in this range's columns
Part = tuple[Ints, Floats]  # some rows of a range, and a term of their vectors


def power_clusters(
    affinity: DataFrame, size: int, clusters: int, seed: int, stages: Stages, task_bytes: int
) -> DataFrame:
    """Take symmetric rows of src_number, dst_number and weight. Return number and group for those vertices."""
    width, post = min(size, clusters + SPARE_VECTORS), Post(stages)
    steps = _Steps(span=max(16, min(-(-size // 2), task_bytes // (4000 + 64 * width))))
    ranges = -(-size // steps.span)
    matrix = post.keep(post.deliver(steps.gather, ranges, post.scan(_normalised(affinity, stages), steps.sort)))
    vectors, turn = post.deliver(partial(steps.start, width, seed), ranges, matrix), np.eye(width)
    for _ in range(ITERATIONS):
        terms = post.deliver(partial(steps.multiply, turn), ranges, matrix, vectors.only("vectors"))
        vectors = post.keep(post.deliver(steps.add, ranges, terms), iterative=True)
        # Turning by this makes the block orthonormal, with the directions that grew most first.
        values, axes = linalg.eigh(sum(post.collect(vectors.only("gram"))))
        order = np.argsort(-values)[: np.count_nonzero(values > 1e-12 * values.max())]
        turn = axes[:, order] / np.sqrt(values[order])
    points = post.tabulate(
        partial(steps.points, turn[:, :clusters]),
        "number int, point array<double>",
        ranges,
        vectors.only("vectors"),
    )
    return _k_means(stages.keep(points), clusters, seed)


def _normalised(affinity: DataFrame, stages: Stages) -> DataFrame:
    """Scale as `spectral_clusters` does."""
    degrees = stages.keep(affinity.groupBy("src_number").agg(steady(F.sum("weight")).alias("degree")))
    mean = degrees.agg(steady(F.avg("degree"))).collect()[0][0]
    for end in ("src", "dst"):
        scales = degrees.select(F.col("src_number").alias(f"{end}_number"), F.sqrt(F.col("degree") + mean).alias(end))
        affinity = affinity.join(scales.hint("merge"), f"{end}_number", "inner")
    return affinity.selectExpr("src_number", "dst_number", "weight / (src * dst) as weight")


@dataclass(frozen=True)
class _Steps:
    """Task t holds the vertices from t × span on: their vectors, and their columns of the matrix."""

    span: int

    def sort(self, batch: pa.RecordBatch) -> Iterator[Letter]:
        src, dst, weight = (column.to_numpy() for column in batch.columns)
        for task, rows in groups(src // self.span):
            yield Letter("entries", task, (src[rows], dst[rows], weight[rows]))

    def gather(self, task: int, parts: Iterable[tuple[Ints, Ints, Floats]]) -> Iterator[Letter]:
        src, dst, weight = map(np.concatenate, zip(*parts, strict=True))
        for other, entries in groups(dst // self.span):
            rows = distinct(dst[entries])
            places = np.searchsorted(rows, dst[entries]), src[entries] % self.span
            yield Letter(
                "piece",
                task,
                (
                    other,
                    rows % self.span,
                    sparse.csr_array((weight[entries], places), (len(rows), self.span)),
                ),
            )

    def start(self, width: int, seed: int, task: int, pieces: Iterable[Piece]) -> Iterator[Letter]:
        cells = np.arange(self.span * width).reshape(self.span, width) + task * self.span * width
        yield Letter("vectors", task, scramble(cells, seed) / 2.0**63 - 1)

    def multiply(self, turn: Floats, task: int, pieces: list[Piece], own: Iterable[Floats]) -> Iterator[Letter]:
        for vectors in own:
            turned = vectors @ turn
            yield from (Letter("term", other, (rows, piece @ turned)) for other, rows, piece in pieces)
            # Adding a share of the vectors themselves lifts the spectrum, so that its negative end cannot win.
            yield Letter("term", task, (np.arange(self.span), 0.05 * turned))

    def add(self, task: int, terms: Iterable[Part]) -> Iterator[Letter]:
        vectors = np.empty(0)
        for rows, term in terms:
            vectors = vectors if vectors.size else np.zeros((self.span, term.shape[1]))
            vectors[rows] += term
        yield Letter("vectors", task, vectors)
        yield Letter("gram", 0, vectors.T @ vectors)

    def points(self, turn: Floats, task: int, own: Iterable[Floats]) -> Iterator[pa.RecordBatch]:
        for vectors in own:
            points = vectors @ turn
            rows = np.flatnonzero(np.linalg.norm(points, axis=1) > 1e-12)
            numbers = (rows + task * self.span).astype(np.int32)
            yield pa.RecordBatch.from_pydict(
                {"number": numbers, "point": pa.array(list(unit_rows(points[rows])), pa.list_(pa.float64()))}
            )


def _k_means(points: DataFrame, clusters: int, seed: int) -> DataFrame:
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.functions import array_to_vector

    features = points.select("number", array_to_vector(F.col("point")).alias("features"))
    models = [
        KMeans(k=clusters, seed=seed + attempt, predictionCol="group").fit(features) for attempt in range(RESTARTS)
    ]
    return min(models, key=lambda model: model.summary.trainingCost).transform(features).select("number", "group")
