"""A table goes, unchanged, into other libraries."""

import kmedoids
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN, AgglomerativeClustering, SpectralClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

from hybridsim_spark import InputError, hybrid_similarity, to_matrix
from tests.graphs import planted_graph

GROUPS = np.arange(60) % 3


@pytest.fixture(scope="module", params=[False, True], ids=["similarity", "distance"])
def table(spark, request):
    return hybrid_similarity(
        *planted_graph().frames(spark), content="x", top_k=25, measure="jaccard", options={"as_distance": request.param}
    )


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_scikit_learn_and_k_medoids(table):
    affinity, ids = to_matrix(table)
    sparse, dense = (to_matrix(table, "distance", sparse=flag).matrix for flag in (True, False))

    found = {
        "spectral": SpectralClustering(3, affinity="precomputed", random_state=0).fit_predict(affinity),
        "agglomerative": AgglomerativeClustering(3, metric="precomputed", linkage="average").fit_predict(dense),
        "dbscan": DBSCAN(eps=0.8, metric="precomputed").fit_predict(sparse),
        "neighbours": KNeighborsClassifier(5, metric="precomputed").fit(sparse, GROUPS[ids]).predict(sparse),
        "medoids": kmedoids.fasterpam(dense, 3, random_state=0).labels,
    }

    assert {name: adjusted_rand_score(GROUPS[ids], labels) for name, labels in found.items()} == dict.fromkeys(found, 1)


def test_values_and_the_order_of_ids():
    rows = pd.DataFrame({"src": ["a"], "dst": ["b"], "combined": [0.25]})

    matrix, ids = to_matrix(rows, "distance", sparse=False, ids=["c", "b", "a"])

    assert (list(ids), matrix.tolist()) == (["c", "b", "a"], [[0, 1, 1], [1, 0, 0.75], [1, 0.75, 0]])
    assert to_matrix(rows).matrix.toarray().tolist() == [[1, 0.25], [0.25, 1]]
    with pytest.raises(InputError, match="max_cells"):
        to_matrix(rows, sparse=False, ids=list("abcd"), max_cells=15)
