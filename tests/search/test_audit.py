import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridsim_spark.core.settings import Settings
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search.audit import Recall
from hybridsim_spark.search.tokens import banding


def test_the_interval_covers_the_truth_when_misses_come_together():
    random = np.random.default_rng(0)
    counts = random.integers(1, 20, 100_000)
    hits = random.binomial(counts, random.beta(2, 0.2, len(counts)))

    samples = (random.integers(len(counts), size=300) for _ in range(400))
    recalls = [Recall.of(hits[sample], counts[sample], 0.003) for sample in samples]

    assert 0.92 <= np.mean([recall.low <= hits.sum() / counts.sum() <= recall.high for recall in recalls]) <= 0.99


@pytest.mark.parametrize(("hits", "shown"), [(9499, "0.949"), (9500, "0.950"), (2900, "0.290")])
def test_recall_is_never_shown_rounded_up(hits, shown):
    assert str(Recall.of(np.array([hits]), np.array([10_000]), 1.0)).startswith(shown)


def test_a_sample_without_true_pairs_claims_nothing():
    assert Recall.of(np.empty(0), np.empty(0), 0.1).value is None


@given(st.floats(0.35, 1), st.floats(0.5, 0.99))
def test_derived_bands_reach_the_target_at_the_threshold(threshold, target):
    settings = Settings(threshold=threshold, target_recall=target)

    bands, rows = banding(Selection.of(settings, "content", False), settings)

    assert 1 - (1 - threshold**rows) ** bands >= target


def test_given_bands_and_rows_are_kept():
    settings = Settings(bands=7, rows=3, threshold=0.5)

    assert banding(Selection.of(settings, "content", False), settings) == (7, 3)
