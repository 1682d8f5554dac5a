"""A table goes, unchanged, into other libraries."""

import kmedoids
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.cluster import DBSCAN, AgglomerativeClustering, SpectralClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

from hybridsim_spark import InputError, cluster_table, hybrid_similarity, to_matrix
from tests.command import hybridsim, save
from tests.graphs import planted_graph, rows_of

GROUPS = np.arange(60) % 3


@pytest.fixture(scope="module", params=[False, True], ids=["similarity", "distance"])
def distance(request):
    return request.param


@pytest.fixture(scope="module")
def table(distance):
    settings = {"content": "x", "top_k": 25, "measure": "jaccard", "options": {"as_distance": distance}}
    return hybrid_similarity(*planted_graph().frames(), engine="embedded", **settings)


@pytest.fixture(scope="module")
def written(distance, tmp_path_factory):
    """The folder of the same table, from the command."""
    folder = tmp_path_factory.mktemp("written")
    flags = "--top-k", 25, "--measure", "jaccard", "--option", f"as_distance={distance}", "--engine", "embedded"
    assert hybridsim("run", *save(planted_graph(), folder), *flags, "--output", folder / "out") == 0
    return folder / "out/combined"


@pytest.fixture
def forms(table, written):
    return {"result": table, "Arrow": table.toArrow(), "path": written, "read by Arrow": pq.read_table(written)}


@pytest.mark.parametrize("form", ["result", "Arrow", "path", "read by Arrow"])
def test_to_matrix_knows_whether_the_scores_are_distances(table, forms, form, distance):
    right, wrong = (to_matrix(table.toPandas(), sparse=False, distance=told) for told in (distance, not distance))

    assert not np.allclose(right.matrix, wrong.matrix)
    np.testing.assert_array_equal(to_matrix(forms[form], sparse=False).matrix, right.matrix)


@pytest.mark.parametrize("form", ["result", "Arrow", "path", "read by Arrow"])
def test_cluster_table_knows_whether_the_scores_are_distances(forms, form, distance):
    def clusters(**told):
        """The threshold keeps the pairs within the groups, or if it is read the wrong way round, the others."""
        return list(rows_of(cluster_table(forms[form], threshold=0.85 if distance else 0.15, **told)).cluster)

    assert clusters(distance=not distance) != list(GROUPS)
    assert clusters() == list(GROUPS)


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
