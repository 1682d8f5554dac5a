import pytest

from scripts.bench.recommend import GRAPHS, Split


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("cora", 0.5), ("citeseer", 0.62)])
def test_it_beats_every_baseline_on_real_graphs(data, name, least):
    recalls = Split(data / name).recalls(**GRAPHS[name])

    learned = recalls.pop("recommend")
    assert learned > max(least, 1.1 * max(recalls.values()))
