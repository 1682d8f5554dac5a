"""Quality on public graphs under default settings, at levels that content alone or a broken method would miss."""

import numpy as np
import pytest
from pyspark.sql import functions as F
from sklearn.metrics import normalized_mutual_info_score

from hybridsim_spark.mining.affinity import Affinity
from hybridsim_spark.mining.classification import predict
from hybridsim_spark.mining.communities import leiden_groups
from hybridsim_spark.mining.evaluation import evaluate_job
from hybridsim_spark.mining.labels import labels_of
from hybridsim_spark.mining.smoothing import smoothed_clusters
from hybridsim_spark.mining.spectral import power_groups, spectral_groups
from hybridsim_spark.pipeline import Inputs
from tests.graphs import prepared
from tests.inprocess import in_process

slow = pytest.mark.slow


def job_on(vertices, edges, **settings):
    content = "weights" if "weights" in vertices.columns else "words"
    return in_process(prepared(Inputs(vertices, edges), **{"content": content, "label": "label"} | settings))


def nmi(job, groups):
    labels = labels_of(job.corpus.numbering, "label")
    groups = groups if isinstance(groups, np.ndarray) else job.tasks.call("", groups.column, "group")
    return normalized_mutual_info_score(job.tasks.call("", labels.table.column, "code"), groups)


@pytest.mark.parametrize(
    ("name", "classes", "least"),
    [
        ("cora", 7, 0.55),
        pytest.param("citeseer", 6, 0.43, marks=slow),
        pytest.param("pubmed", 3, 0.32, marks=slow),
        pytest.param("amazon_photo", 8, 0.68, marks=slow),
        pytest.param("webkb_wisconsin", 5, 0.33, marks=slow),  # whose links join unlike pages
    ],
)
def test_smoothed_clusters(real, name, classes, least):
    job = job_on(*real(name))

    found = [nmi(job, smoothed_clusters(job.graph, classes, None, seed, job.tasks)[0]) for seed in range(3)]

    assert np.mean(found) >= least


@slow
def test_clusters_of_a_table(real):
    job = job_on(*real("cora"), top_k=50)
    tasks, result = job.tasks, job.table("combined")
    affinity = Affinity.of_lists(result.lists, result.layout.selection, tasks, 2**24)

    assert nmi(job, tasks.call("", spectral_groups, affinity, 7, 0)) == pytest.approx(0.44, abs=0.03)
    assert nmi(job, power_groups(affinity, 7, 0, tasks, 2**24)) == pytest.approx(0.44, abs=0.03)
    assert nmi(job, tasks.call("", leiden_groups, affinity, 1.0, 0)) > 0.4  # the content table gives 0.27


@slow
@pytest.mark.parametrize(
    ("name", "least", "helps"), [("cora", 0.83, True), ("amazon_photo", 0.9, True), ("webkb_wisconsin", 0.68, False)]
)
def test_classes_with_30_percent_hidden(real, name, least, helps):
    vertices, edges = real(name)
    shown = vertices.withColumn("shown", F.expr("if(pmod(xxhash64(id), 100) >= 30, label, null)"))

    predictions, notes = predict(job_on(shown, edges, label="shown", sample=1000), None)

    rows = predictions.join(vertices.selectExpr("id", "label as truth"), "id").toPandas()
    assert (rows.label == rows.truth).mean() >= least
    assert (notes["table"] != "content") == helps


def figures(evaluation, name):
    """For content, contextual and combined."""
    return [evaluation.figures["by_content_weight"][step][name] for step in (10, 0, 5)]


@slow
@pytest.mark.parametrize(
    ("name", "precision", "accuracy", "weight"),
    [
        ("cora", (0.552, 0.719, 0.698), (0.765, 0.883, 0.882), 0.5),
        ("webkb_wisconsin", (0.712, 0.247, 0.532), (0.817, 0.251, 0.637), 1),
    ],
)
def test_what_links_add_to_labels(real, name, precision, accuracy, weight):
    found = evaluate_job(job_on(*real(name)))

    assert figures(found, "precision_at_k") == pytest.approx(precision, abs=0.01)
    assert figures(found, "knn_accuracy") == pytest.approx(accuracy, abs=0.01)
    assert found.recommended_content_weight == found.recommendation["content_weight"] == weight


@slow
def test_what_links_add_to_link_prediction(real):
    found = evaluate_job(job_on(*real("cora"), measure="tfidf", label=None))

    recalls = figures(found, "link_recall_at_k")[2], found.figures["adamic_adar"]["link_recall_at_k"]
    assert figures(found, "link_auc") == pytest.approx((0.797, 0.885, 0.871), abs=0.03)
    assert recalls == pytest.approx((0.289, 0.345), abs=0.03)
