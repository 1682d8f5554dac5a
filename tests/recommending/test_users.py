import numpy as np
import pandas as pd
import pytest

from hybridsim_spark import Index, InputError, hybrid_similarity, recommend
from hybridsim_spark.recommending import user_views
from tests.command import hybridsim, report, table

ITEMS, USERS, TOPIC = 200, 300, 20


def shop():
    """A user has items of one topic, at which the words hint. Every tenth item is new. Ids of both kinds start at 0."""
    random, ids = np.random.default_rng(0), np.arange(ITEMS)
    texts = [f"t{id // TOPIC} " * 2 + " ".join(f"w{word}" for word in random.integers(80, size=3)) for id in ids]
    items = pd.DataFrame({"id": ids, "text": texts, "shelf": ids % 3, "brand": ids // 2})
    known = ids[ids % 10 > 0].reshape(ITEMS // TOPIC, -1)
    rows = [(user, item) for user in range(USERS) for item in random.choice(known[user % 10], 9, replace=False)]
    return items, pd.DataFrame(rows, columns=["user", "item"]).assign(day=random.integers(100, size=len(rows)))


def lists(items, log, edges=None, **settings):
    found = recommend(items, edges, interactions=log, **{"content": "text"} | settings)
    return found.toPandas(), found.report


def saved(folder, items, log):
    items.to_parquet(folder / "items.parquet")
    log.to_csv(folder / "log.csv", index=False)
    return "--vertices", folder / "items.parquet", "--interactions", folder / "log.csv", "--content", "text"


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("users")
    assert hybridsim("recommend", *saved(folder, *shop()), "--show", "text", "--output", folder / "out") == 0
    return folder / "out"


def test_each_user_gets_items_that_it_lacks_and_new_ones_among_them(output):
    rows, log = table(output, "recommendations"), shop()[1]

    assert list(rows.columns) == ["src", "dst", "score", "rank", "dst_text"]
    assert (rows.src.dtype, rows.dst.dtype) == (object, np.int64)  # text from CSV, and the items' own type
    users = rows.src.astype(int)
    assert users.value_counts().to_dict() == dict.fromkeys(range(USERS), 10)
    assert not set(zip(users, rows.dst, strict=True)) & set(zip(log.user, log.item, strict=True))
    assert (rows.dst // TOPIC == users % 10).mean() > 0.95
    assert set(rows.dst[rows.dst % 10 == 0]) == set(range(0, ITEMS, 10))


def test_the_report_tells_known_items_from_new(output):
    held_out = report(output)["held_out"]
    known, new = (held_out[kind]["recall"] for kind in ("known_items", "new_items"))

    assert known["popularity"] < 0.2 < 0.6 < min(known["learned"], known["item_cosine"])
    assert new["popularity"] == new["item_cosine"] == 0 < 0.3 < min(new["learned"], new["content"])
    assert 0 < held_out["recall"]["item_cosine"] < known["item_cosine"]


def test_the_rules_go_by_the_items_that_a_user_had():
    items, log = shop()
    log = log[(log.item % 3 != log.user % 3) | (log.user > 30)]
    links = pd.DataFrame({"src": range(ITEMS - 3), "dst": range(3, ITEMS)})
    rules = {"same": "shelf", "different": "brand", "exclude_linked": True}

    rows, _ = lists(items, log, links, sources=range(30), targets=range(5, ITEMS), top_k=15, **rules)

    assert rows.src.value_counts().to_dict() == dict.fromkeys(range(30), 15) and rows.dst.min() >= 5
    both = rows.merge(log, left_on="src", right_on="user")
    assert (both.dst % 3 == both.item % 3).groupby([both.src, both.dst]).any().all()
    assert (both.dst // 2 != both.item // 2).all() and (abs(both.dst - both.item) != 3).all()


def test_listed_pairs_score_as_in_the_lists(output):
    (items, log), best = shop(), table(output, "recommendations").head(30)
    log["user"] = log.user.astype(str)
    pairs = [*zip(best.src, best.dst, strict=True), (log.user[0], log.item[0])]

    rows, _ = lists(items, log, pairs=pairs)

    scores = rows.set_index(["src", "dst"]).score
    assert scores[pairs].tolist() == [*best.score, 1]


@pytest.mark.slow
def test_links_between_items_bring_up_a_new_one_that_content_cannot():
    items, log = shop()
    items["text"] = [f"w{word} x{id}" for id, word in enumerate(np.random.default_rng(1).integers(20, size=ITEMS))]
    links = [(a, b) for a in range(ITEMS) for b in range(a // TOPIC * TOPIC, a) if (a + b) % 3 == 0]

    linked, alone = (
        lists(items, log, edges)[1]["held_out"]["new_items"]["recall"]["learned"] for edges in (links, None)
    )

    assert linked > alone + 0.3


def test_nothing_later_than_a_training_fold_is_in_it(monkeypatch):
    items, log = shop()
    log = pd.concat([log, log.assign(day=log.day + 40).head(900)]).assign(count=1.0)  # with later repeats
    splits, in_time = [], user_views._in_time

    def recorded(job, interactions):
        found = in_time(job, interactions)
        tables = [split.edges.table for split in found]
        read = job.runner.call(
            "read", lambda tables: [own.slice(range(ITEMS, len(own))).to_pandas() for own in tables], tables
        )
        splits.extend(zip(found, read, strict=True))
        return found

    monkeypatch.setattr(user_views, "_in_time", recorded)
    _, notes = lists(items, log, time="day", interaction_weight="count")

    cuts = [split.recent for split, _ in splits[:-1]]
    assert notes["ranked_by"] == "learned" and (log.day >= cuts[0]).mean() == pytest.approx(0.1, abs=0.01)
    for cut, (_, rows) in zip(cuts, splits[1:], strict=True):
        seen = rows.explode(["other", "weight", "time"]).dropna().set_index("other", append=True).weight
        earlier = log[log.day < cut].groupby(["user", "item"]).size()
        assert len(seen) > 0.9 * len(earlier) and seen.tolist() == earlier[seen.index].tolist()


def test_weights_count_and_repeats_add_up():
    items = pd.DataFrame({"id": list("abcd"), "text": ["x", "y", "x", "y"]})
    log = pd.DataFrame({"user": 7, "item": list("abb"), "n": [3, 2, 2]})

    firsts = [lists(items, rows, interaction_weight="n")[0].dst[0] for rows in (log, log[:2])]

    assert firsts == ["d", "c"]


def test_odd_rows_are_dropped_and_counted_and_one_row_is_enough(caplog):
    items = shop()[0]
    log = pd.DataFrame({"user": ["a", "a", None, "b", "c"], "item": [1, 1, 2, 41, 999]})

    rows, notes = lists(items, log, top_k=3)

    assert notes["graph"]["interactions"] == {"users": 3, "pairs": 2, "repeats": 1, "null_users": 1, "unknown_items": 1}
    assert notes["ranked_by"] == "walks" and "too few interactions" in caplog.text and '"999"' in caplog.text
    for user, topic in (("a", 0), ("b", 2)):
        assert (rows.dst[rows.src == user] // TOPIC == topic).all()


def test_users_with_one_row_each_get_items_of_like_content():
    log = pd.DataFrame({"user": range(400), "item": np.arange(400) % ITEMS})

    rows, _ = lists(shop()[0], log)

    assert rows.src.nunique() == 400 and (rows.dst // TOPIC == rows.src % ITEMS // TOPIC).mean() > 0.5  # by chance, 0.1


@pytest.mark.slow
def test_it_needs_no_content():
    rows, notes = lists(*shop(), content=None, top_k=3)

    assert (rows.dst // TOPIC == rows.src % 10).all() and "content" not in notes["held_out"]["recall"]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"item": 999}, {}, 'item that is no vertex.*"999".*Check the id'),
        ({"user": None}, {}, "no row with a user"),
        ({}, {"user": "buyer"}, 'no column "buyer"'),
        ({"day": "soon"}, {"time": "day"}, '"day" is "soon"'),
        ({"day": 1}, {"time": "day"}, "three distinct times"),
        ({"day": -1}, {"interaction_weight": "day"}, '"day" is null, negative'),
        ({}, {"sources": [USERS]}, "which no user has"),
        ({}, {"pairs": [(1, ITEMS)]}, "which no item has"),
    ],
)
def test_a_bad_log_is_refused(columns, settings, message):
    items, log = shop()
    with pytest.raises(InputError, match=message):
        lists(items, log.assign(**columns), **settings)


def test_a_log_is_never_silently_taken_as_links(tmp_path, caplog):
    items, log = shop()
    log = log[["user", "item"]]
    log[log.user < ITEMS].to_csv(path := tmp_path / "log.csv", index=False)
    strangers = pd.DataFrame({"src": log.user + ITEMS, "dst": log.item})

    for edges in (log.add_suffix("_id"), path, strangers):
        with pytest.raises(InputError, match="as interactions"):
            hybrid_similarity(items, edges, content="text")
    hybrid_similarity(items, path, content="text", src="user", dst="item")

    assert "user 17 is item 17" in caplog.text


def test_shared_users_joins_the_content_by_its_definition(caplog):
    items, log = shop()
    had = pd.crosstab(log.item, log.user).reindex(items.id, fill_value=0).to_numpy()
    vectors = had * np.log(ITEMS / had.sum(axis=0))
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)

    rows = hybrid_similarity(items, interactions=pd.concat([log, log[:50]]), content="text").toPandas()

    pairs = rows[["src", "dst"]]
    text, weighted = (
        rows[["src", "dst"]].merge(hybrid_similarity(items, pairs=pairs, **given).toPandas()).content
        for given in ({"content": "text"}, {"content": "text=1", "interactions": log})
    )
    assert rows.content.to_numpy() == pytest.approx(0.25 * text + 0.75 * (vectors @ vectors.T)[rows.src, rows.dst])
    assert weighted.tolist() == text.tolist() and "play no part" in caplog.text
    assert rows.src.nunique() == ITEMS


def test_related_items_refresh_and_answer_queries(tmp_path):
    (items, log), out = shop(), tmp_path / "out"
    assert hybridsim("run", *saved(tmp_path, items, log), "--index", "--output", out) == 0
    today = pd.concat([log, pd.DataFrame({"user": [1, 11, 21], "item": 0})])

    assert hybridsim("run", *saved(tmp_path, items, today), "--previous", out, "--output", out) == 0

    assert report(out)["refresh"]["mode"] == "incremental" and report(out)["refresh"]["vertices"]["changed"] == 1
    index, own = Index(out), table(out).query("src == 0").sort_values("rank")
    assert index.query(id=0).dst.tolist() == own.dst.tolist() and own.dst.iloc[0] // TOPIC == 1
    assert (index.query("t3").dst // TOPIC == 3).all()
    assert index.query({"text": None, "shared_users": {"1": 1, "11": 1, "21": 1}}).dst[0] == 0
