from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from hybridsim_spark import InputError, match
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.matching.assignment import assigned, chances_in, one_to_one
from hybridsim_spark.matching.candidates import Block
from hybridsim_spark.runtime.storage import Part
from tests.command import hybridsim, report, table
from tests.graphs import embedded, frame

SIZE, SHARED = 400, 320


def catalogues():
    """Records 0 to 319 are in both, with a typo, and the other's id for n is "b<n>". Every eighth is named "same"."""
    random, letters = np.random.default_rng(0), np.array(list("abcdefghijklmnop"))
    names, links = random.integers(16, size=(2 * SIZE, 14)), random.integers(2 * SIZE - SHARED, size=(5 * SIZE, 2))
    tables = []
    for ids in (np.arange(SIZE), np.r_[:SHARED, SIZE : 2 * SIZE - SHARED]):
        typed = names[ids]
        typed[np.arange(SIZE), random.integers(14, size=SIZE)] = 0
        texts = ["same" if id % 8 == 7 else "".join(row) for id, row in zip(ids, letters[typed], strict=True)]
        edges = links[np.isin(links, ids).all(axis=1) & (random.random(len(links)) < 0.9)]
        tables += [
            pd.DataFrame({"id": ids, "name": texts, "kind": ids % 2}),
            pd.DataFrame(edges, columns=["src", "dst"]),
        ]
    tables[2]["id"], tables[3] = "b" + tables[2].id.astype(str), "b" + tables[3].astype(str)
    return tables


def matched(*tables, **settings):
    return match(*tables, **{"content": "name"} | settings).toPandas()


def is_right(rows):
    return "b" + rows.src.astype(str) == rows.dst


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("match"), catalogues()
    tables[2] = tables[2].rename(columns={"id": "key", "name": "title"}).assign(note="n")
    tables.append(pd.DataFrame({"src": range(SHARED), "dst": [f"b{id}" for id in range(SHARED)]}))
    flags = ["--content=name", "--other-content=title", "--other-id=key", "--show=name,note"]
    for name, rows in zip(("vertices", "edges", "other-vertices", "other-edges", "truth"), tables, strict=True):
        rows.to_csv(folder / f"{name}.csv", index=False)
        flags.append(f"--{name}={folder}/{name}.csv")
    assert hybridsim("match", *flags, "--output", folder / "out") == 0
    return folder / "out"


def test_records_match_one_to_one_and_links_tell_namesakes_apart(output):
    rows = table(output, "matches")

    assert list(rows.columns) == [
        "src",
        "dst",
        "confidence",
        "content",
        "surroundings",
        "src_name",
        "dst_title",
        "dst_note",
    ]
    assert rows.src.is_unique and rows.dst.is_unique and rows.confidence.between(0.5, 1).all()
    assert is_right(rows).sum() > 0.97 * SHARED and is_right(rows)[rows.src_name == "same"].sum() > 0.8 * SHARED / 8
    assert is_right(rows).mean() > 0.95 and rows.confidence.mean() == pytest.approx(is_right(rows).mean(), abs=0.05)


def test_the_report_judges_by_the_truth(output):
    rows, figures = table(output, "matches"), {row["threshold"]: row for row in report(output)["truth"]}

    for least in (0.5, 0.99):
        sure = rows[rows.confidence >= least]
        judged = sure[(sure.src.astype(int) < SHARED) | (sure.dst.str[1:].astype(int) < SHARED)]
        assert figures[least]["rows"] == len(sure)
        assert figures[least]["precision"] == pytest.approx(is_right(judged).mean(), abs=1e-6)
        assert figures[least]["recall"] == pytest.approx(is_right(sure).sum() / SHARED, abs=1e-6)


def test_without_links_duplicates_get_a_low_confidence():
    first, links, other, _ = catalogues()
    other = pd.concat([other, other[:1].assign(id="copy")])

    rows = matched(first, links, other, threshold=0).set_index("src")

    assert rows.confidence[rows.index % 8 == 7].max() < 0.15 and 0.4 < rows.confidence[0] < 0.5
    assert rows.dst.is_unique and (rows.confidence[[1, 2, 3]] > 0.9).all()


def test_catalogues_with_nothing_in_common_have_few_matches():
    first, _, other, _ = catalogues()

    assert len(matched(first[:160], None, other[160:])) < 5


def test_known_pairs_are_kept_and_help_their_neighbours():
    first, links, other, other_links = catalogues()
    tables = first.assign(name="x"), links, other.assign(name="x"), other_links
    known = [(id, f"b{id}") for id in range(150)] + [(0, "b0"), (399, "b400")]

    rows = matched(*tables, known=known).set_index("src", drop=False)

    assert all(rows.dst[src] == dst and rows.confidence[src] == 1 for src, dst in known)
    assert is_right(rows).sum() > 280 and matched(*tables).empty


def test_rules_and_weighted_fields():
    first, links, other, other_links = catalogues()
    other.loc[:9, "kind"] += 1
    chosen = {"sources": range(100), "targets": [f"b{id}" for id in range(5, 200)]}

    rows = matched(first, links, other, other_links, content="name=0.9,kind=0.1:matching", same="kind", **chosen)

    assert set(rows.src[is_right(rows)]) >= set(range(10, 100)) - set(range(7, 100, 8))
    assert rows.src.max() < 100 and not is_right(rows)[rows.src < 10].any()
    assert rows.content[rows.src % 8 == 7].to_numpy() == pytest.approx(1)


@pytest.mark.parametrize(
    ("settings", "score"),
    [({}, 0.3), ({"measure": "edit"}, 1), ({"options": {"ngrams": 2}}, 0.3), ({"content": "name,year"}, 0.3)],
)
def test_a_handful_of_records(settings, score):
    first = pd.DataFrame(
        {"id": [1, 2, 3], "name": ["Heathrow Airport", "Zürich Kloten", None], "year": [1946, 1948, 1]}
    )
    other = pd.DataFrame({"id": [1, 2], "name": ["Zurich Kloten", "Heathrow Airpot"], "year": [1948.0, None]})

    rows = matched(first.dropna() if "measure" in settings else first, None, other, **settings)

    assert rows[["src", "dst"]].to_numpy().tolist() == [[1, 2], [2, 1]] and (rows.content >= score).all()


def test_a_side_without_content_has_no_matches(caplog):
    first, links, other, other_links = catalogues()

    assert matched(first, links, other.assign(name=None), other_links).empty and "has no rows" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"other_vertices": None}, "needs a second catalogue"),
        ({"other_vertices": catalogues()[2][:0]}, "In other_vertices.*has 0 rows"),
        ({"other_content": "name,kind"}, "do not pair up: content has 1"),
        ({"other_content": "kind"}, '"name" holds string, but "kind".*do not pair up'),
        ({"known": [(1, "b1"), (1, "b2")]}, 'src "1" with both "b1" and "b2"'),
        ({"known": [(1, "b1"), (2, "b1")]}, 'dst "b1" with both "1" and "2"'),
        ({"known": [(1, "1")]}, "no record of the other catalogue has"),
        ({"truth": [("b1", "1")]}, "No row of the truth table"),
        ({"show": "colour"}, 'Neither catalogue has a column "colour"'),
        ({"measure": "shared_neighbors"}, "cannot match two"),
        ({"threshold": 2}, "least confidence"),
    ],
)
def test_bad_input_is_refused(settings, message):
    first, _, other, _ = catalogues()
    with pytest.raises(InputError, match=message):
        matched(first, **{"other_vertices": other} | settings)


@pytest.mark.parametrize("task_bytes", [2**30, 1], ids=["one block", "many"])
def test_on_a_forest_the_chances_are_those_of_all_matchings(task_bytes):
    pairs = [(0, 100), (0, 101), (1, 101), (1, 102), (2, 102), (2, 103), (3, 101), (70, 104)]
    odds = np.random.default_rng(0).normal(size=len(pairs))
    subsets = (list(some) for count in range(6) for some in combinations(range(len(pairs)), count))
    matchings = [some for some in subsets if len({end for at in some for end in pairs[at]}) == 2 * len(some)]
    weights = np.array([np.exp(odds[some].sum()) for some in matchings])
    expected = np.array([weights[[at in some for some in matchings]].sum() for at in range(len(pairs))]) / weights.sum()

    with embedded(Settings()) as runner:
        part = runner.call("store", Part.write, frame(pairs, "src int, dst int").to_batches()[0])
        found = assigned(lambda _: odds, [Block(range(100), part)], 105, task_bytes, runner)
        _, chances = runner.call("read", chances_in, found.chances, range(100))
        choices = runner.call("read", one_to_one(found.chances, 0, runner).column, "value")

    assert chances == pytest.approx(expected, abs=0.01)
    greedy = {}
    for src, dst in (pairs[at] for at in np.argsort(-chances)):
        greedy |= {} if src in greedy or dst in greedy else {src: dst, dst: src}
    assert {record: choice for record, choice in enumerate(choices) if choice >= 0} == greedy
