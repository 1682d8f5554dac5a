"""Jobs in several blocks."""

import numpy as np

from tests.graphs import in_a_task, prepared, table_of


def quick_job(tables, **settings):
    return prepared(*tables, **{"task_memory": 0.007} | settings)


def job_of(graph, **settings):
    return quick_job(graph.frames(), content="x", **settings)


def table(job, name="combined"):
    return table_of(job, job.table(name))


def content_scores(job):
    """All of them, in the order of the ids."""
    with in_a_task(job.runner):
        content = job.graph.content[np.arange(job.graph.size)]
        return job.graph.scorer.matrix(content, content)
