"""Quality on public graphs under default settings, at levels that content alone or a broken method would miss."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn.metrics import normalized_mutual_info_score

from hybridsim_spark.mining.affinity import Affinity
from hybridsim_spark.mining.classification import predict
from hybridsim_spark.mining.communities import leiden_groups
from hybridsim_spark.mining.evaluation import evaluate_job
from hybridsim_spark.mining.labels import labels_of
from hybridsim_spark.mining.smoothing import smoothed_clusters
from hybridsim_spark.mining.spectral import power_groups, spectral_groups
from tests.graphs import prepared

slow = pytest.mark.slow


def job_on(vertices, edges, **settings):
    content = "weights" if "weights" in vertices.column_names else "words"
    return prepared(vertices, edges, **{"content": content, "label": "label"} | settings)


def nmi(job, groups):
    labels = labels_of(job.corpus.vertices, "label", job.runner)
    groups = groups if isinstance(groups, np.ndarray) else job.runner.call("", groups.column, "group")
    return normalized_mutual_info_score(job.runner.call("", labels.table.column, "code"), groups)


@pytest.mark.parametrize(
    ("name", "classes", "least"),
    [
        ("cora", 7, 0.55),
        pytest.param("citeseer", 6, 0.43, marks=slow),
        pytest.param("pubmed", 3, 0.32, marks=slow),
        pytest.param("amazon_photo", 8, 0.68, marks=slow),
        ("webkb_wisconsin", 5, 0.33),  # whose links join unlike pages
    ],
)
def test_smoothed_clusters(real, name, classes, least):
    job = job_on(*real(name))

    found = [nmi(job, smoothed_clusters(job.graph, classes, None, seed, job.runner)[0]) for seed in range(3)]

    assert np.mean(found) >= least


@slow
def test_clusters_of_a_table(real):
    job = job_on(*real("cora"), top_k=50)
    runner, result = job.runner, job.table("combined")
    affinity = Affinity.of_lists(result.lists, result.layout.selection, runner, 2**24)

    assert nmi(job, runner.call("", spectral_groups, affinity, 7, 0)) == pytest.approx(0.44, abs=0.03)
    assert nmi(job, power_groups(affinity, 7, 0, runner, 2**24)) == pytest.approx(0.44, abs=0.03)
    assert nmi(job, runner.call("", leiden_groups, affinity, 1.0, 0)) > 0.4  # the content table gives 0.27


@pytest.mark.parametrize(
    ("name", "least", "helps"),
    [
        pytest.param("cora", 0.83, True, marks=slow),
        pytest.param("amazon_photo", 0.9, True, marks=slow),
        ("webkb_wisconsin", 0.68, False),
    ],
)
def test_classes_with_30_percent_hidden(real, name, least, helps):
    vertices, edges = real(name)
    hidden = np.random.default_rng(0).random(len(vertices)) < 0.3
    shown = vertices.append_column("shown", pc.if_else(pa.array(hidden), None, vertices["label"]))
    job = job_on(shown, edges, label="shown", sample=1000)

    predictions, notes = predict(job, None)

    truth = vertices.select(["id", "label"]).rename_columns(["id", "truth"]).to_pandas()
    rows = job.runner.collect(predictions).to_pandas().merge(truth, on="id")
    assert (rows.label == rows.truth).mean() >= least
    assert (notes["table"] != "content") == helps


def figures(evaluation, name):
    """For content, contextual and combined."""
    return [evaluation.figures["by_content_weight"][step][name] for step in (10, 0, 5)]


@pytest.mark.parametrize(
    ("name", "precision", "accuracy", "weight"),
    [
        pytest.param("cora", (0.552, 0.719, 0.698), (0.765, 0.883, 0.882), 0.5, marks=slow),
        ("webkb_wisconsin", (0.712, 0.247, 0.532), (0.817, 0.251, 0.637), 1),
    ],
)
def test_what_links_add_to_labels(real, name, precision, accuracy, weight):
    found = evaluate_job(job_on(*real(name)))

    assert figures(found, "precision_at_k") == pytest.approx(precision, abs=0.01)
    assert figures(found, "knn_accuracy") == pytest.approx(accuracy, abs=0.01)
    assert found.recommended_content_weight == found.recommendation["content_weight"] == weight


def test_what_links_add_to_link_prediction(real):
    found = evaluate_job(job_on(*real("cora"), measure="tfidf", label=None))

    recalls = figures(found, "link_recall_at_k")[2], found.figures["adamic_adar"]["link_recall_at_k"]
    assert figures(found, "link_auc") == pytest.approx((0.797, 0.885, 0.871), abs=0.03)
    assert recalls == pytest.approx((0.289, 0.345), abs=0.03)
