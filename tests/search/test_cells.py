import numpy as np
import pytest

from hybridsim_spark.search import cells


@pytest.mark.parametrize("most", [2048, 160])
def test_the_main_axes_keep_the_gaps_of_points_far_from_the_origin(most, monkeypatch):
    monkeypatch.setattr(cells, "MOST_AXES", most)
    random = np.random.default_rng(0)
    spread = random.standard_normal((600, 140)) @ np.linalg.qr(random.standard_normal((400, 140)))[0].T

    axes = cells._main_axes((10 + spread).astype(np.float32))

    assert len(axes) < 140
    assert np.square(spread @ axes.T).sum() > 0.88 * np.square(spread).sum()
