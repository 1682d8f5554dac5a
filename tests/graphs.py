"""Small graphs for tests."""

import tempfile
import uuid
from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import sqlglot

from hybridsim_spark.core.settings import Settings
from hybridsim_spark.pipeline import Inputs, prepare
from hybridsim_spark.runtime.datasets import ArrowDataset, Task
from hybridsim_spark.runtime.embedded import EmbeddedRunner
from hybridsim_spark.runtime.schemas import readable_schema
from hybridsim_spark.runtime.storage import Scope
from tests.oracle import Oracle, jaccard, pairwise

STORED = tempfile.TemporaryDirectory(prefix="hybridsim-tests-")


@dataclass
class Graph:
    """Contents are in the column `x`, of the type `kind`."""

    ids: list
    contents: list
    edges: list
    kind: str = "array<int>"

    def frames(self):
        id = "string" if isinstance(self.ids[0], str) else "long"
        weight = ", weight double" if self.edges and len(self.edges[0]) == 3 else ""
        return (
            frame(zip(self.ids, self.contents, strict=True), f"id {id}, x {self.kind}"),
            frame(self.edges, f"src {id}, dst {id}{weight}"),
        )

    def oracle(self, scores=None, **settings):
        return Oracle(self.ids, pairwise(jaccard, self.contents) if scores is None else scores, self.edges, **settings)

    def job(self, sources=None, targets=None, **settings):
        chosen = (ids and frame(zip(ids), "id long") for ids in (sources, targets))
        return prepared(*self.frames(), None, *chosen, content="x", **settings)


def embedded(settings, cores=2):
    """A runner whose stored tables last until the tests end."""
    runner = EmbeddedRunner(settings.task_bytes, cores)
    runner.work_dir = f"{STORED.name}/{uuid.uuid4().hex}"
    return runner


def dataset(table):
    """An Arrow table in two partitions."""
    halves = (table[: len(table) // 2], table[len(table) // 2 :]) if table is not None else ()
    return ArrowDataset(table.schema, [Task(half.to_batches) for half in halves]) if halves else None


def prepared(*tables, cores=2, runner=None, **given):
    """A job on Arrow tables, in the order of `Inputs`. An option may be such a table too."""
    options = {
        name: dataset(value) if isinstance(value, pa.Table) else value
        for name, value in given.pop("options", {}).items()
    }
    settings = Settings.of(given | {"options": options})
    return prepare(Inputs(*map(dataset, tables)), settings, runner or embedded(settings, cores), labelled=True)


def table_of(job, result):
    """A result's rows, as pandas."""
    return job.runner.collect(job.dataset(result)).to_pandas()


def in_a_task(runner):
    """Within this block, the test itself may read the stored tables."""
    return Scope(runner.folder.path).entered()


def frame(rows, columns):
    """An Arrow table whose columns are declared in SQL, as in "id long, x array<int>"."""
    declared = duckdb.sql(sqlglot.transpile(f"select cast(null as struct<{columns}>)", "spark", "duckdb")[0])
    schema = readable_schema(declared.to_arrow_table().schema[0].type)
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def rows_of(table):
    """A table's rows in a fixed order."""
    rows = table if isinstance(table, pd.DataFrame) else table.toPandas()
    return rows.sort_values(list(rows.columns[:2]), ignore_index=True)


def tangled_edges(ids, random):
    """A hub, isolated vertices, loops, repeats and an unknown end."""
    linked = ids[: -len(ids) // 10]
    edges = [tuple(random.choice(linked, 2).tolist()) for _ in range(2 * len(ids))]
    edges += [(linked[3], other) for other in linked[: len(ids) * 2 // 3]]
    return [*edges, edges[0], edges[1][::-1], (ids[0], ids[0]), (ids[1], max(ids) + 1)]


def token_graph(size, seed=0):
    """Few tokens, so that many scores tie. Some contents are empty or null, and some are equal."""
    random = np.random.default_rng(seed)
    ids = (random.permutation(size) * 7 - size).tolist()
    contents = [(random.zipf(1.3, random.integers(12)) % 60).tolist() for _ in ids]
    contents[5], contents[6:10] = None, [[1, 2, 3]] * 4
    return Graph(ids, contents, tangled_edges(ids, random))


def vector_graph(size, seed=0, width=6):
    random = np.random.default_rng(seed)
    ids = random.permutation(size).tolist()
    vectors = random.standard_normal((size, width))
    vectors[4], vectors[5], vectors[6] = 0, vectors[7], -vectors[7]
    return Graph(ids, vectors.tolist(), tangled_edges(ids, random), "array<double>")


def worked_example():
    return Graph(list("abcd"), [[1, 2], [2, 3], [3, 4], [1, 2, 3]], [("a", "b"), ("b", "c")])


def planted_graph(size=60):
    """Three groups, by the id modulo 3. Each has tokens and edges of its own, and all share one token."""
    random = np.random.default_rng(0)
    contents = [[-1, *(10 * (id % 3) + random.choice(10, 5, replace=False)).tolist()] for id in range(size)]
    return Graph(list(range(size)), contents, [(id, (id + step) % size) for id in range(size) for step in (3, 9)])
