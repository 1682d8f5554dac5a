import numpy as np
from pyspark.sql import functions as F

from hybridsim_spark.pipeline import Inputs
from tests.graphs import Graph, prepared
from tests.inprocess import in_process

GROUPS = np.arange(300) % 3


def noisy_graph(own_tokens, step):
    """Contents with so many tokens of their group among noise. Links go to the group `step` further on, or to any."""
    random = np.random.default_rng(0)
    contents = [
        [*(1000 + 8 * group + random.choice(8, own_tokens)).tolist(), *random.choice(40, 6).tolist()]
        for group in GROUPS
    ]
    steps = random.integers(3, size=(300, 4)) if step is None else step
    others = 3 * random.integers(100, size=(300, 4)) + (GROUPS[:, None] + steps) % 3
    return Graph(list(range(300)), contents, [(id, other) for id in range(300) for other in others[id].tolist()])


def labelled(spark, graph, label, **settings):
    """A job whose labels are given by an SQL expression."""
    vertices, edges = graph.frames(spark)
    inputs = Inputs(vertices.withColumn("y", F.expr(label)), edges)
    return in_process(prepared(inputs, content="x", label="y", **settings))
