"""Jobs in several blocks, whose stages run in this process."""

import numpy as np
from pyspark import cloudpickle

from hybridsim_spark.core.settings import Settings
from hybridsim_spark.pipeline import Inputs, prepare
from hybridsim_spark.runtime.spark.stages import Stages
from hybridsim_spark.runtime.spark.tasks import Tasks
from hybridsim_spark.runtime.storage import files_in
from tests.inprocess import InProcess, table_of


class Pickling(InProcess):
    def run(self, name, function, items, rows=None):
        return super().run(name, cloudpickle.loads(cloudpickle.dumps(function)), items, rows)


def quick_job(inputs, **settings):
    tasks = Pickling(Tasks(Stages(inputs.vertices.sparkSession)))
    return prepare(inputs, Settings(**{"task_memory": 0.007} | settings), tasks)


def job_of(spark, graph, **settings):
    return quick_job(Inputs(*graph.frames(spark)), content="x", **settings)


def table(job, name="combined"):
    return table_of(job, job.table(name))


def content_scores(job):
    """All of them, in the order of the ids."""
    with files_in(job.tasks.folder):
        content = job.graph.content[np.arange(job.graph.size)]
        return job.graph.scorer.matrix(content, content)
