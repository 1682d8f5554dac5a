"""Clusters, from a graph or from a similarity table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.columns import column
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings, Table
from hybridsim_spark.graph.numbering import Numbering, number_vertices
from hybridsim_spark.mining.affinity import Affinity
from hybridsim_spark.mining.communities import leiden_groups
from hybridsim_spark.mining.frames import GRAPH_ALGORITHMS, graph_clusters, ids_in, require_jar
from hybridsim_spark.mining.matrices import holds_distances
from hybridsim_spark.mining.membership import Clusters
from hybridsim_spark.mining.smoothing import smoothed_clusters
from hybridsim_spark.mining.spectral import power_groups, spectral_groups
from hybridsim_spark.pipeline import Inputs, Job, prepare
from hybridsim_spark.runtime.spark.tasks import Keyed, Tasks
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.selection import SLACK

FINDING_THE_NUMBER = ("leiden", *GRAPH_ALGORITHMS)
SPECTRAL_TOP_K = 50  # a top-10 graph falls apart into small islands
ALLOWED_PAIRS = 10_000_000  # that an algorithm of one task takes, whatever the task's memory
ENTRY_BYTES, VECTOR_BYTES = 50, 40  # in one task: for an affinity, and for a vertex's part of an eigenvector


def check(settings: Settings, *, computed: bool = False) -> None:
    """Refuse settings that cannot make clusters. This needs no Spark."""
    algorithm = _asked(settings)
    if algorithm != "auto" and (settings.clusters is None) != (algorithm in FINDING_THE_NUMBER):
        raise InputError(
            f"Give either --clusters K, or an --algorithm that finds their number: {', '.join(FINDING_THE_NUMBER)}."
        )
    if algorithm == "components" and not computed and not settings.selects:
        raise InputError("components groups the vertices that are close enough. Say how close with --threshold.")
    if algorithm == "smoothed" and computed:
        raise InputError(
            "smoothed clusters a graph's content, which a similarity table lacks. Use another --algorithm."
        )
    for name, owner in (("hops", "smoothed"), ("resolution", "leiden")):
        if settings.given(name) and algorithm != owner:
            raise InputError(f"{name} is a setting of the algorithm {owner}. Drop it, or use that algorithm.")


def _asked(settings: Settings) -> str:
    """The algorithm, as far as the settings alone decide it."""
    if settings.algorithm != "auto":
        return settings.algorithm
    return "smoothed" if settings.hops is not None else "auto" if settings.clusters else "leiden"


def from_graph(inputs: Inputs, settings: Settings, tasks: Tasks, table: Table | None) -> tuple[Job, Clusters]:
    check(settings)
    algorithm, shaped = _asked(settings), bool(table) or _shapes_a_table(inputs, settings)
    if algorithm in GRAPH_ALGORITHMS:
        require_jar(tasks.spark)
    elif settings.clusters and not settings.selects:
        settings = replace(settings, top_k=SPECTRAL_TOP_K)
    job = prepare(inputs, settings, tasks, labelled=True)
    numbering = job.corpus.numbering
    _require_enough(numbering, settings)

    # Smoothing keeps only directions, which would lose what a distance between points is about.
    vectors = all(field.scorer.spaces for field in job.fields)
    directions = vectors and all(space.kind != "points" for space in job.graph.scorer.spaces)
    if algorithm == "smoothed" or (algorithm == "auto" and directions and not shaped):
        if not vectors:
            raise InputError("smoothed needs content of vectors or tokens in every field. Use --algorithm spectral.")
        assert settings.clusters
        with tasks.stages.step("cluster"):
            groups, hops = smoothed_clusters(job.graph, settings.clusters, settings.hops, settings.seed, tasks)
            return job, Clusters.of(numbering, groups, settings, job.fields, {"algorithm": "smoothed", "hops": hops})

    table = table or ("profile" if algorithm == "leiden" and job.has_profile else "combined")
    result = job.table(table)
    with tasks.stages.step("cluster"):
        affinity = Affinity.of_lists(result.lists, result.layout.selection, tasks, settings.task_bytes)
        groups, algorithm = _of_affinity(affinity, numbering, settings)
        notes = result.notes | {"algorithm": algorithm, "table": table}
        return job, Clusters.of(numbering, groups, settings, job.fields, notes)


def _shapes_a_table(inputs: Inputs, settings: Settings) -> bool:
    """Whether the user has said how pairs are to be scored or selected."""
    rules = settings.exclude_linked or settings.same or settings.different
    listed = inputs.sources is not None or inputs.targets is not None
    return bool(settings.selects or settings.given("content_weight") or rules or listed)


def from_table(
    table: DataFrame, vertices: DataFrame | None, settings: Settings, tasks: Tasks, score: str, distance: bool | None
) -> Clusters:
    check(settings, computed=True)
    if settings.algorithm in GRAPH_ALGORITHMS:
        require_jar(tasks.spark)
    title = "The similarity table"
    distance = holds_distances(table, score) if distance is None else distance
    rows = table.select(*(column(table, name, title) for name in ("src", "dst", score))).toDF("src", "dst", "score")
    rows = rows.withColumn("score", F.expr("nanvl(try_cast(score as double), null)"))
    if vertices is None:
        numbering, settings = number_vertices(ids_in(rows), "id", [], tasks), replace(settings, show=())
    else:
        numbering = number_vertices(vertices, settings.id, [*settings.show, *filter(None, [settings.label])], tasks)
    _require_enough(numbering, settings)
    rows = tasks.stages.keep(numbering.with_numbers(rows, "src", "dst"))
    numbering.require_known(rows, title)
    for row in rows.where("score is null or abs(score) > 1e300").take(1):
        raise InputError(f'{title} has no finite {score} for "{row.src}" and "{row.dst}". Correct or remove the row.')
    if settings.threshold is not None:
        rows = rows.where((F.col("score") - settings.threshold) * (-1 if distance else 1) >= -SLACK)
    with tasks.stages.step("cluster"):
        affinity = Affinity.of_rows(rows, numbering.vertices.size, distance, tasks, settings.task_bytes)
        groups, algorithm = _of_affinity(affinity, numbering, settings)
        return Clusters.of(numbering, groups, settings, (), {"algorithm": algorithm})


def _require_enough(numbering: Numbering, settings: Settings) -> None:
    if (settings.clusters or 0) > (size := numbering.vertices.size):
        raise InputError(f"clusters is {settings.clusters:,}, and there are only {size:,} vertices. Ask for fewer.")


def _of_affinity(affinity: Affinity, numbering: Numbering, settings: Settings) -> tuple[StoredTable, str]:
    """Return each vertex's `group` and `fit`, and the algorithm."""
    tasks, algorithm, clusters, seed = numbering.tasks, _asked(settings), settings.clusters or 0, settings.seed
    needed = ENTRY_BYTES * affinity.entries + VECTOR_BYTES * affinity.size * clusters
    if algorithm == "auto":
        algorithm = "spectral" if needed <= settings.task_bytes else "power-iteration"
    if algorithm in ("spectral", "leiden") and needed > settings.task_bytes and affinity.entries > 2 * ALLOWED_PAIRS:
        raise InputError(
            f"{algorithm} works in one task, and {affinity.entries // 2:,} pairs need about {needed / 2**20:,.1f} MB. "
            "Raise --task-memory, select fewer pairs, or give --clusters with the algorithm auto."
        )

    def in_one_task(function: Callable[..., Ints], *arguments: Any) -> StoredTable:
        return StoredTable.of([tasks.call(algorithm, lambda: _stored(function(*arguments)))])

    if algorithm in GRAPH_ALGORITHMS:
        groups = _by_graphframes(affinity, numbering, algorithm)
    elif algorithm == "leiden":
        groups = in_one_task(leiden_groups, affinity, settings.resolution, seed)
    elif clusters == 1 or not affinity.positive:
        groups = in_one_task(np.zeros, affinity.size, int)
    elif algorithm == "spectral":
        groups = in_one_task(spectral_groups, affinity, clusters, seed)
    else:
        groups = power_groups(affinity, clusters, seed, tasks, settings.task_bytes)
    return StoredTable.of(
        tasks.run("find typical members", partial(affinity.with_fit, groups), affinity.blocks)
    ), algorithm


def _by_graphframes(affinity: Affinity, numbering: Numbering, algorithm: str) -> StoredTable:
    tasks, blocks = numbering.tasks, affinity.blocks
    links = tasks.stages.keep(tasks.rows("list the pairs", affinity.pairs, blocks, "src_number int, dst_number int"))
    found = graph_clusters(tasks.spark.range(affinity.size).toDF("number"), links, algorithm, tasks.stages)
    keyed = Keyed(
        found.selectExpr(f"number div {len(blocks[0])} as key", "number", "`group` as found"), ("number", "found")
    )
    return StoredTable.of(tasks.run("store the groups", _in_order, blocks, keyed))


def _in_order(block: range, batches: Batches) -> Part:
    return _stored(pa.Table.from_batches(batches).sort_by("number")["found"].to_numpy())


def _stored(groups: Ints) -> Part:
    return Part.write(pa.record_batch({"group": groups}))
