"""The engine's stages without Spark's 0.1 s for each, for tests that make many tables from one prepared job."""

from dataclasses import replace

import pandas as pd

from hybridsim_spark.core.arrays import groups
from hybridsim_spark.runtime.spark.tasks import Keyed, Tasks
from hybridsim_spark.runtime.storage import files_in


class InProcess(Tasks):
    """Calls each stage's function here. Only rows that come from a DataFrame still go through Spark."""

    def __init__(self, tasks, cores=2):
        vars(self).update(vars(tasks), _cores=cores)

    @property
    def cores(self):
        return self._cores

    def run(self, name, function, items, rows=None):
        if isinstance(rows, Keyed):
            return super().run(name, function, items, rows)
        with files_in(self.folder):
            return [function(*arguments) for arguments in _arguments(items, rows)]

    def keyed(self, name, function, items, schema, rows=None):
        if isinstance(rows, Keyed):
            return super().keyed(name, function, items, schema, rows)
        with files_in(self.folder):
            return [batch for arguments in _arguments(items, rows) for batch in function(*arguments)]


def _arguments(items, batches):
    if batches is None:
        return ((item,) for item in items)
    parcels = [[] for _ in items]
    for batch in reversed(batches):  # a shuffle keeps no order
        for key, rows in groups(batch["key"].to_numpy()):
            parcels[key].append(batch.take(rows))
    return zip(items, parcels, strict=True)


def in_process(job, cores=2):
    numbering = replace(job.corpus.numbering, tasks=InProcess(job.tasks, cores))
    quick = replace(job, corpus=replace(job.corpus, numbering=numbering))
    vars(quick)["rules"] = job.rules
    return quick


def table_of(job, result):
    """A result's rows, as pandas."""
    layout, lists = result.layout, result.lists
    with files_in(job.tasks.folder):
        rows = [layout.rows(job.corpus.vertices, lists.of(block)).to_pandas() for block in lists.blocks]
    return pd.concat(rows, ignore_index=True)
