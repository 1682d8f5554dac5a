import numpy as np
import pytest

from hybridsim_spark.measures.products import Hyperplanes, MinHash
from tests.kernels.test_overlap import packed

BANDS = 4000


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("shared", [10, 30, 45])
def test_bands_agree_as_often_as_the_theory_says(rows, shared):
    documents = [range(50), [], range(50 - shared, 100 - shared)]
    dense = np.array([np.isin(np.arange(100), document) for document in documents], float)
    families = [
        (MinHash(), packed(documents), shared / (100 - shared)),
        (Hyperplanes(of_tokens=True), packed(documents, "cosine"), shared / 50),
        (Hyperplanes(of_tokens=False), dense, shared / 50),
    ]

    for hasher, content, score in families:
        filled, keys = hasher.keys(content, BANDS, rows, seed=1)

        assert list(filled) == [0, 2]  # empty content enters no bucket
        assert (keys[0] == keys[1]).mean() == pytest.approx(hasher.agreement(score) ** rows, abs=0.03)
