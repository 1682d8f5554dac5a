"""Nights of `hybridsim run`, and `hybridsim query`."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from hybridsim_spark import Index
from hybridsim_spark.io.store import Location
from hybridsim_spark.runtime.spark.tasks import Tasks
from tests.command import hybridsim, process, report, table
from tests.graphs import rows_of
from tests.index.nights import Catalogue, assert_same_rows
from tests.io.test_output import Crash


def run(shop, folder, output, *flags):
    pd.DataFrame([{"id": id, **item} for id, item in shop.items.items()]).to_parquet(folder / "vertices.parquet")
    pd.DataFrame(list(shop.edges), columns=["src", "dst"]).to_parquet(folder / "edges.parquet")
    inputs = "--vertices", folder / "vertices.parquet", "--edges", folder / "edges.parquet"
    return hybridsim("run", *inputs, "--content", "vector", "--top-k", 3, "--output", output, *flags)


def assert_changes(folder, before):
    """Assert that `changes` leads from the table before to the folder's."""
    both = pd.merge(table(folder), before, "outer", ["src", "dst"], indicator=True)
    both["change"] = both["_merge"].astype(str).map({"left_only": "added", "right_only": "removed"})
    wanted = rows_of(both[["src", "dst", "change"]].dropna())
    assert table(folder, "changes/combined").to_numpy().tolist() == wanted.to_numpy().tolist()


@pytest.fixture(scope="module")
def first_night(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    assert run(Catalogue(400), folder, folder / "out", "--previous", folder / "out") == 0
    return folder / "out"


@pytest.fixture
def out(first_night, tmp_path):
    return shutil.copytree(first_night, tmp_path / "out")


@pytest.fixture
def shop():
    shop = Catalogue(400)
    shop.drift()
    return shop


def test_the_first_night_is_a_full_run(first_night):
    assert report(first_night)["refresh"]["reason"].startswith("There is no earlier result")
    assert_changes(first_night, table(first_night)[:0])


def test_a_refresh_into_its_own_folder(out, shop, tmp_path):
    before, opened = table(out), Index(out)

    assert run(shop, tmp_path, out, "--previous", out) == 0

    notes = report(out)["refresh"]
    assert notes["mode"] == "incremental"
    assert [notes["vertices"][fate] for fate in ("new", "removed", "changed")] == [1, 1, 1]
    assert_changes(out, before)
    assert set(table(out, "changes/combined").change) == {"added", "removed"}
    (gone,) = set(before.src) - shop.items.keys()
    assert opened.query(id=gone, top_k=3).dst.tolist() == before[before.src == gone].sort_values("rank").dst.tolist()

    refreshed = table(out)
    assert run(shop, tmp_path, out, "--overwrite") == 0
    assert_same_rows(refreshed, table(out))
    assert {path.name for path in out.iterdir()} == {"combined", "report.json"}
    assert report(out)["refresh"] is report(out)["index"] is None


@pytest.mark.slow
def test_changes_from_a_result_that_has_no_index(out, shop, tmp_path):
    shutil.rmtree(out / "index")

    assert run(shop, tmp_path, tmp_path / "next", "--previous", out) == 0

    assert report(tmp_path / "next")["refresh"]["mode"] == "full"
    assert_changes(tmp_path / "next", table(out))


@pytest.mark.parametrize("fault", ["damaged", "newer"])
def test_a_bad_index_stops_a_refresh(fault, out, shop, tmp_path, capsys):
    if fault == "damaged":
        next(out.glob("index/*.arrow")).write_bytes(b"ARROW1")
    else:
        (out / "index/manifest.json").write_text('{"format_version": 2}')
    before = report(out)

    assert run(shop, tmp_path, out, "--previous", out) == 2
    assert fault in capsys.readouterr().err
    assert report(out) == before


@pytest.mark.slow
def test_a_refresh_that_dies_while_publishing_has_left_a_whole_index(out, shop, tmp_path, monkeypatch):
    move, (new,) = Location.move_to, shop.items.keys() - set(Catalogue(400).items)

    def dying(source, target):
        if target.local == out / "index":
            raise Crash
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Location, "move_to", dying)
        run(shop, tmp_path, out, "--previous", out)

    assert not (out / "index").exists()
    assert len(Index(out).query(id=new)) == 10
    for output in (tmp_path / "next", out):
        assert run(shop, tmp_path, output, "--previous", out) == 0
        assert not any(report(output)["refresh"]["vertices"].values())


@pytest.mark.slow
def test_where_the_workers_share_no_folder(out, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(Tasks, "_shared_folder", lambda _: None)
    before = table(out)

    assert run(shop, tmp_path, out, "--previous", out) == 0

    assert report(out)["refresh"]["mode"] == "incremental"
    assert_changes(out, before)
    assert (
        Index(out).query(id=500, top_k=3).dst.tolist()
        == table(out).query("src == 500").sort_values("rank").dst.tolist()
    )


@pytest.mark.slow
def test_on_a_file_system_that_only_hadoop_reaches(spark, out, shop, tmp_path):
    spark.sparkContext._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.nights.link./lake", tmp_path.as_uri())
    before, url = table(out), "viewfs://nights/lake/out"

    assert run(shop, tmp_path, url, "--previous", url) == 0

    assert report(out)["refresh"]["mode"] == "incremental"
    assert_changes(out, before)
    assert len(Index(out).query(id=min(shop.items.keys() - set(before.src)))) == 10


def test_the_query_command(first_night, capsys):
    flags = "query", first_night, "--content", "1,0,0,0.5", "--neighbors", "1010,500"
    program = "import sys; from hybridsim_spark.cli import main; main(); assert 'pyspark' not in sys.modules"

    printed = process(sys.executable, "-c", program, *flags, "--json")

    wanted = Index(first_night).query([1, 0, 0, 0.5], [1010, 500])
    assert json.loads(printed) == wanted.to_dict("records")
    assert hybridsim(*flags, "--top-k", 2) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["dst", *map(str, wanted.dst[:2])]
    assert hybridsim(*flags[:-1], "3") == 2


def test_an_index_of_format_1_still_opens():
    rows = Index(Path(__file__).parent / "format_1").query("a spotted cat", [1, 2], top_k=2)

    assert rows.dst_title.tolist() == ["Tiger", "Capybara"]
    assert rows.combined.tolist() == pytest.approx([0.192, 0.110], abs=1e-3)
