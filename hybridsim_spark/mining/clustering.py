"""Clusters, from a graph or from a similarity table."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.core.arrow import Batches, as_numbers
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.hashing import hashed
from hybridsim_spark.core.settings import GRAPH_ALGORITHMS, Settings, Table
from hybridsim_spark.graph.grouping import PAIRS, keyed_by
from hybridsim_spark.graph.joining import ends_of, join_known_ids
from hybridsim_spark.graph.numbering import number_vertices
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.mining.affinity import Affinity
from hybridsim_spark.mining.communities import leiden_groups
from hybridsim_spark.mining.matrices import TITLE, holds_distances
from hybridsim_spark.mining.membership import Clusters
from hybridsim_spark.mining.smoothing import smoothed_clusters
from hybridsim_spark.mining.spectral import power_groups, spectral_groups
from hybridsim_spark.pipeline import Inputs, Job, prepare
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.selection import lowered

FINDING_THE_NUMBER = ("leiden", *GRAPH_ALGORITHMS)
IN_ONE_TASK = ("leiden", "spectral")
SPECTRAL_TOP_K = 50  # a top-10 graph falls apart into small islands
ALLOWED_PAIRS = 10_000_000  # that an algorithm of one task takes, whatever the task's memory
ENTRY_BYTES, VECTOR_BYTES = 50, 40  # in one task: for an affinity, and for a vertex's part of an eigenvector


def check(settings: Settings, *, computed: bool = False) -> None:
    """Refuse settings that cannot make clusters."""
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
        if name in settings.given and algorithm != owner:
            raise InputError(f"{name} is a setting of the algorithm {owner}. Drop it, or use that algorithm.")


def _asked(settings: Settings) -> str:
    """The algorithm, as far as the settings alone decide it."""
    if settings.algorithm != "auto":
        return settings.algorithm
    return "smoothed" if settings.hops is not None else "auto" if settings.clusters else "leiden"


def from_graph(inputs: Inputs, settings: Settings, runner: Runner, table: Table | None) -> tuple[Job, Clusters]:
    check(settings)
    algorithm, shaped = _asked(settings), bool(table) or _shapes_a_table(inputs, settings)
    if algorithm in GRAPH_ALGORITHMS:
        _graphframes().require_jar(runner)
    elif settings.clusters and not settings.selects:
        settings = replace(settings, top_k=SPECTRAL_TOP_K)
    job = prepare(inputs, settings, runner, labelled=True)
    vertices = job.corpus.vertices
    _require_enough(vertices, settings)

    # Smoothing keeps only directions, which would lose what a distance between points is about.
    vectors = all(field.scorer.spaces for field in job.fields)
    directions = vectors and all(space.kind != "points" for space in job.graph.scorer.spaces)
    if algorithm == "smoothed" or (algorithm == "auto" and directions and not shaped):
        if not vectors:
            raise InputError("smoothed needs content of vectors or tokens in every field. Use --algorithm spectral.")
        assert settings.clusters
        with runner.step("cluster"):
            groups, hops = smoothed_clusters(job.graph, settings.clusters, settings.hops, settings.seed, runner)
            notes = {"algorithm": "smoothed", "hops": hops}
            return job, Clusters(vertices, runner, groups, settings, job.fields, notes)

    table = table or ("profile" if algorithm == "leiden" and job.has_profile else "combined")
    if algorithm in IN_ONE_TASK:
        _require_room_for_table(job, table)
    result = job.table(table)
    with runner.step("cluster"):
        affinity = Affinity.of_lists(result.lists, result.layout.selection, runner, settings.task_bytes)
        groups, algorithm = _of_affinity(affinity, runner, settings)
        notes = result.notes | {"algorithm": algorithm, "table": table}
        return job, Clusters(vertices, runner, groups, settings, job.fields, notes)


def _shapes_a_table(inputs: Inputs, settings: Settings) -> bool:
    """Whether the user has said how pairs are to be scored or selected."""
    rules = settings.exclude_linked or settings.same or settings.different
    listed = inputs.sources is not None or inputs.targets is not None
    return bool(settings.selects or "content_weight" in settings.given or rules or listed)


def from_table(
    table: Dataset, known: Dataset | None, settings: Settings, runner: Runner, score: str, distance: bool | None
) -> Clusters:
    """Without a table of the `known` vertices, they are the ids in the pairs."""
    check(settings, computed=True)
    if settings.algorithm in GRAPH_ALGORITHMS:
        _graphframes().require_jar(runner)
    rows = table.pick(TITLE, src="src", dst="dst", score=score)
    distance = holds_distances(table, score) if distance is None else distance
    if known is None:
        vertices, settings = number_vertices(_ids_in(rows, runner), "id", [], runner), replace(settings, show=())
    else:
        vertices = number_vertices(known, settings.id, [*settings.show, *filter(None, [settings.label])], runner)
    _require_enough(vertices, settings)
    scores = partial(_close_enough, score, settings.threshold, -1 if distance else 1)
    pairs = join_known_ids(rows, ["src", "dst"], vertices, runner, TITLE, scores)
    with runner.step("cluster"):
        affinity = Affinity.of_rows(pairs, vertices.size, distance, runner, settings.task_bytes)
        if _asked(settings) in IN_ONE_TASK:
            _require_room(affinity.entries, affinity.size, settings)
        groups, algorithm = _of_affinity(affinity, runner, settings)
        return Clusters(vertices, runner, groups, settings, (), {"algorithm": algorithm})


def _ids_in(pairs: Dataset, runner: Runner) -> Dataset:
    """Each once."""
    schema, shards = pa.schema({"id": pairs.schema.field("src").type}), runner.cores

    def spread(batches: Batches) -> Batches:
        found = (batch[end].unique().cast(schema[0].type) for batch in batches for end in ("src", "dst"))
        return (pa.record_batch({"key": hashed(ids) % shards, "id": ids}) for ids in found)

    def merge(shard: int, batches: Batches) -> Batches:
        yield pa.record_batch({"id": pa.Table.from_batches(batches, schema)["id"].unique()})

    return runner.stream(
        "list the ids", merge, range(shards), schema, rows=[runner.shuffle("spread the ids", spread, pairs, schema)]
    )


def _close_enough(name: str, threshold: float | None, sign: int, rows: pa.RecordBatch) -> dict[str, Floats]:
    """The scores, with NaN for those that the threshold leaves out."""
    scores = as_numbers(rows["score"])
    for row in np.flatnonzero(~(abs(scores) <= 1e300))[:1]:
        raise InputError(f"{TITLE} has no finite {name} for {ends_of(rows, row)}. Correct or remove the row.")
    return {
        "score": scores if threshold is None else np.where(sign * scores >= lowered(sign * threshold), scores, np.nan)
    }


def _require_enough(vertices: Vertices, settings: Settings) -> None:
    if (settings.clusters or 0) > (size := vertices.size):
        raise InputError(f"clusters is {settings.clusters:,}, and there are only {size:,} vertices. Ask for fewer.")


def _task_bytes(entries: float, size: int, settings: Settings) -> float:
    return ENTRY_BYTES * entries + VECTOR_BYTES * size * (settings.clusters or 0)


def _has_room(entries: float, size: int, settings: Settings) -> bool:
    return entries <= 2 * ALLOWED_PAIRS or _task_bytes(entries, size, settings) <= settings.task_bytes


def _require_room(entries: float, size: int, settings: Settings) -> None:
    if not _has_room(entries, size, settings):
        needed = math.ceil(_task_bytes(entries, size, settings) / 2**20)
        raise InputError(
            f"{_asked(settings)} works in one task, and about {entries / 2:,.0f} pairs need {needed:,} MB. "
            "Raise --task-memory to that, select fewer pairs, or give --clusters with the algorithm auto."
        )


def _require_room_for_table(job: Job, table: Table) -> None:
    """Decide before the table is computed, and for good. So assume that no two vertices list each other."""
    settings, rules, size = job.settings, job.rules, job.corpus.vertices.size
    most = min(rules.pairs, rules.sources * (settings.k or rules.targets))
    if not _has_room(2 * most, size, settings):
        # Without a top-k or sides, the table has each pair in both directions already.
        mutual = not settings.k and job.inputs.sources is None and job.inputs.targets is None
        rows = most if settings.threshold is None else job.estimate(table).rows
        _require_room(rows * (1 if mutual else 2), size, settings)


def _of_affinity(affinity: Affinity, runner: Runner, settings: Settings) -> tuple[StoredTable, str]:
    """Return each vertex's `group` and `fit`, and the algorithm."""
    algorithm, clusters, seed = _asked(settings), settings.clusters or 0, settings.seed
    if algorithm == "auto":
        fitting = _task_bytes(affinity.entries, affinity.size, settings) <= settings.task_bytes
        algorithm = "spectral" if fitting else "power-iteration"

    def in_one_task(function: Callable[..., Ints], *arguments: Any) -> StoredTable:
        return StoredTable.of([runner.call(algorithm, lambda *given: _stored(function(*given)), *arguments)])

    if algorithm in GRAPH_ALGORITHMS:
        groups = _by_graphframes(affinity, runner, algorithm)
    elif algorithm == "leiden":
        groups = in_one_task(leiden_groups, affinity, settings.resolution, seed)
    elif clusters == 1 or not affinity.positive:
        groups = in_one_task(np.zeros, affinity.size, int)
    elif algorithm == "spectral":
        groups = in_one_task(spectral_groups, affinity, clusters, seed)
    else:
        groups = power_groups(affinity, clusters, seed, runner, settings.task_bytes)
    reads = [OwnBlock(affinity.table), groups]
    fits = runner.map("find typical members", partial(affinity.with_fit, groups), affinity.blocks, reads=reads)
    return StoredTable.of(fits), algorithm


def _graphframes() -> ModuleType:
    from hybridsim_spark.runtime.spark import graphframes  # which imports PySpark

    return graphframes


def _by_graphframes(affinity: Affinity, runner: Runner, algorithm: str) -> StoredTable:
    blocks = affinity.blocks
    links = runner.stream("list the pairs", affinity.pairs, blocks, PAIRS, reads=[OwnBlock(affinity.table)])
    found = _graphframes().graph_groups(runner, links, affinity.size, algorithm)
    rows = runner.shuffle(
        "share out the groups", partial(map, partial(keyed_by, blocks, "number")), found, found.schema
    )
    return StoredTable.of(runner.map("store the groups", _in_order, blocks, rows=[rows]))


def _in_order(block: range, batches: Batches) -> Part:
    return _stored(pa.Table.from_batches(batches).sort_by("number")["found"].to_numpy())


def _stored(groups: Ints) -> Part:
    return Part.write(pa.record_batch({"group": groups}))
