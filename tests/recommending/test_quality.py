import pytest

from scripts.bench import users
from scripts.bench.recommend import GRAPHS, Split


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("cora", 0.5), ("citeseer", 0.62)])
def test_it_beats_every_baseline_on_real_graphs(data, name, least):
    recalls = Split(data / name).recalls(**GRAPHS[name])

    learned = recalls.pop("recommend")
    assert learned > max(least, 1.1 * max(recalls.values()))


@pytest.mark.slow
def test_a_vertex_with_no_edges_gets_links(data):
    recalls = Split(data / "cora", new=0.1).recalls(**GRAPHS["cora"])

    assert recalls["recommend"] > 0.37  # it is 0.35 if no vertex is hidden whole


@pytest.mark.slow
def test_users_get_known_items_and_new_ones(data):
    """The floors come from the peers in `scripts.bench.users.user_lists`, where EASE takes minutes."""
    split = users.Split(users.SHOPS["citeulike_t"](data))

    found, related = split.recalls(split.recommended()), split.recalls(split.summed(split.related()), 10)

    assert found["all"] > max(1.25 * 0.205, 1.6 * 0.151) and found["known"] > 0.228
    assert found["new"] > 1.2 * split.recalls(split.content())["new"]
    assert related["known"] > 0.083 and related["new"] > 0
