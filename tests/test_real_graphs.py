"""Figures on public graphs. Those for whole tables were computed from the definitions in float64."""

import numpy as np
import pytest
from pyspark.sql import functions as F
from sklearn.metrics import normalized_mutual_info_score

from hybridsim_spark import cluster, evaluate
from hybridsim_spark.job import Inputs, Job
from hybridsim_spark.settings import Settings
from hybridsim_spark.spark.stages import Stages

TABLES = ("content", "contextual", "combined")
slow = pytest.mark.slow


def job_on(frames, **settings):
    content = "weights" if "weights" in frames[0].columns else "words"
    return Job.prepare(Inputs(*frames), Settings(content=content, **settings), Stages(frames[0].sparkSession))


@pytest.mark.parametrize(
    ("name", "measure", "sums", "rows"),
    [
        ("cora", "jaccard", (4674.094, 5100.488, 4274.422), 1576),
        pytest.param("cora", "cosine", (8111.629, 7109.887, 6676.767), 4664, marks=slow),
        pytest.param("citeseer", "jaccard", (4780.100, 6299.768, 5071.891), 3562, marks=slow),
        pytest.param("pubmed", "cosine", (109229.249, 83509.213, 83664.531), 2_436_984, marks=slow),
        pytest.param("facebook_pages", "jaccard", (81229.395, 58625.205, 62210.900), 282_394, marks=slow),
    ],
)
def test_top_10_sums_and_rows_over_a_threshold(real, name, measure, sums, rows):
    job = job_on(real(name), measure=measure)

    assert [job.table(table).numbered.agg(F.sum(table)).first()[0] for table in TABLES] == pytest.approx(sums, abs=1e-3)
    assert job_on(real(name), measure=measure, threshold=0.3).table("combined").numbered.count() == rows


@slow
@pytest.mark.parametrize(
    ("name", "precision", "accuracy", "helps"),
    [
        ("cora", (0.552, 0.719, 0.698), (0.765, 0.883, 0.882), True),
        ("citeseer", (0.553, 0.617, 0.621), (0.740, 0.767, 0.786), True),
        ("webkb_wisconsin", (0.712, 0.247, 0.532), (0.817, 0.251, 0.637), False),
    ],
)
def test_what_links_add_to_labels(real, name, precision, accuracy, helps):
    found = evaluate(*real(name), content="words", label="label")

    assert figures(found, "precision_at_k") == pytest.approx(precision, abs=0.01)
    assert figures(found, "knn_accuracy") == pytest.approx(accuracy, abs=0.01)
    assert (found.recommended_content_weight <= 0.6) == helps


@slow
@pytest.mark.parametrize(("name", "auc"), [("cora", (0.797, 0.885, 0.871)), ("citeseer", (0.897, 0.951, 0.950))])
def test_what_links_add_to_link_prediction(real, name, auc):
    found = evaluate(*real(name), content="words", measure="tfidf")

    assert figures(found, "link_auc") == pytest.approx(auc, abs=0.03)
    if name == "cora":
        recalls = figures(found, "link_recall_at_k")[2], found.figures["adamic_adar"]["link_recall_at_k"]
        assert recalls == pytest.approx((0.289, 0.345), abs=0.03)


def figures(evaluation, name):
    """For content, contextual and combined."""
    return [evaluation.figures["by_content_weight"][step][name] for step in (10, 0, 5)]


@slow
@pytest.mark.parametrize(
    ("name", "expected", "least"),
    [
        ("cora", (0.275, 0.468, 0.441), 0.43),
        ("citeseer", (0.271, 0.406, 0.402), 0.38),
        ("webkb_wisconsin", (0.338, 0.119, 0.280), 0),
    ],
)
def test_what_links_add_to_clusters(real, name, expected, least):
    vertices, edges = real(name)
    labels = vertices.select("id", "label").toPandas()
    clusters = (
        cluster(vertices, edges, content="words", clusters=labels.label.nunique(), rank_by=table)
        .toPandas()
        .merge(labels)
        for table in TABLES
    )

    found = [normalized_mutual_info_score(rows.label, rows.cluster) for rows in clusters]

    assert found == pytest.approx(expected, abs=0.03)
    assert found[2] >= least


@slow
@pytest.mark.parametrize("name", ["cora", "facebook_pages"])
@pytest.mark.parametrize(("selection", "least"), [({"top_k": 10}, 0.90), ({"threshold": 0.5}, 0.95)], ids=str)
def test_lsh_recall(real, name, selection, least):
    exact = job_on(real(name), **selection).table("combined").numbered.toPandas()

    result = job_on(real(name), method="lsh", **selection).table("combined")

    found = result.numbered.toPandas()
    floors = exact.groupby("src_number").combined.min()
    recall = np.sum(found.combined.to_numpy() >= floors[found.src_number].to_numpy() - 1e-9) / len(exact)
    assert recall >= least
    assert result.notes["recall"] == pytest.approx(recall, abs=0.05)
