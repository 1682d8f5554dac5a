"""Figures on public graphs. Those for whole tables were computed from the definitions in float64."""

import numpy as np
import pytest

from tests.graphs import prepared, table_of

TABLES = ("content", "contextual", "combined")
slow = pytest.mark.slow


def job_on(tables, **settings):
    return prepared(*tables, content="weights" if "weights" in tables[0].column_names else "words", **settings)


@pytest.mark.parametrize(
    ("name", "measure", "sums", "rows"),
    [
        ("cora", "jaccard", (4674.094, 5100.488, 4274.422), 1576),
        ("cora", "cosine", (8111.629, 7109.887, 6676.767), 4664),
        ("citeseer", "jaccard", (4780.100, 6299.768, 5071.891), 3562),
        pytest.param("pubmed", "cosine", (109229.249, 83509.213, 83664.531), 2_436_984, marks=slow),
        pytest.param("facebook_pages", "jaccard", (81229.395, 58625.205, 62210.900), 282_394, marks=slow),
    ],
)
def test_top_10_sums_and_rows_over_a_threshold(real, name, measure, sums, rows):
    job = job_on(real(name), measure=measure)

    assert [table_of(job, job.table(table))[table].sum() for table in TABLES] == pytest.approx(sums, abs=1e-3)
    assert job_on(real(name), measure=measure, threshold=0.3).table("combined").lists.rows == rows


@pytest.mark.parametrize("name", ["cora", pytest.param("facebook_pages", marks=slow)])
@pytest.mark.parametrize("selection", [{"top_k": 10}, {"threshold": 0.5}], ids=str)
def test_lsh_recall(real, name, selection, monkeypatch):
    monkeypatch.setattr("hybridsim_spark.search.approximate.prefers_exact", lambda *_: False)
    whole, job = job_on(real(name), **selection), job_on(real(name), method="lsh", **selection)
    exact = table_of(whole, whole.table("combined"))

    result = job.table("combined")

    found, floors = table_of(job, result), exact.groupby("src").combined.min()
    recall = np.sum(found.combined.to_numpy() >= floors[found.src].to_numpy() - 1e-9) / len(exact)
    assert recall >= 0.95
    assert result.notes["recall"] == pytest.approx(recall, abs=0.03)
