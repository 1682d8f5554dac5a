import numpy as np
import pyarrow as pa

from tests.graphs import Graph, prepared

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


def labelled(graph, labels, **settings):
    vertices, edges = graph.frames()
    return prepared(vertices.append_column("y", pa.array(labels)), edges, content="x", label="y", **settings)
