"""Nights of `hybridsim run`, and `hybridsim query`."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from hybridsim_spark import Index
from hybridsim_spark.runtime.locations import LocalPath
from tests.command import hybridsim, process, report, table
from tests.graphs import rows_of
from tests.index.nights import Catalogue, assert_same_rows, insist_on_refreshing

HERE = Path(__file__).parent


class Crash(BaseException):
    """The end of the process, which nothing handles."""


def saved(shop, folder):
    """Write the catalogue, and return the flags that name it."""
    pd.DataFrame([{"id": id, **item} for id, item in shop.items.items()]).to_parquet(folder / "vertices.parquet")
    pd.DataFrame(list(shop.edges), columns=["src", "dst"]).to_parquet(folder / "edges.parquet")
    return "--vertices", folder / "vertices.parquet", "--edges", folder / "edges.parquet"


def run(shop, folder, output, *flags, engine="embedded", content="vector"):
    settings = "--content", content, "--top-k", 3, "--engine", engine
    return hybridsim("run", *saved(shop, folder), *settings, "--output", output, *flags)


def assert_changes(folder, before):
    """Assert that `changes` leads from the table before to the folder's."""
    both = pd.merge(table(folder), before, "outer", ["src", "dst"], indicator=True)
    both["change"] = both["_merge"].astype(str).map({"left_only": "added", "right_only": "removed"})
    wanted = rows_of(both[["src", "dst", "change"]].dropna())
    assert table(folder, "changes/combined").to_numpy().tolist() == wanted.to_numpy().tolist()


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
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


def test_a_refresh_that_dies_while_publishing_has_left_a_whole_index(out, shop, tmp_path, monkeypatch):
    move, (new,) = LocalPath.move_to, shop.items.keys() - set(Catalogue(400).items)

    def dying(source, target):
        if target.local == out / "index":
            raise Crash
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(LocalPath, "move_to", dying)
        run(shop, tmp_path, out, "--previous", out)

    assert not (out / "index").exists()
    assert len(Index(out).query(id=new)) == 10
    for output in (tmp_path / "next", out):
        assert run(shop, tmp_path, output, "--previous", out) == 0
        assert not any(report(output)["refresh"]["vertices"].values())


@pytest.mark.slow
def test_where_the_workers_share_no_folder(spark, out, shop, tmp_path, monkeypatch):
    monkeypatch.setattr("hybridsim_spark.runtime.spark.runner.SparkRunner.folder", None)
    before = table(out)

    assert run(shop, tmp_path, out, "--previous", out, engine="spark") == 0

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

    assert run(shop, tmp_path, url, "--previous", url, engine="spark") == 0

    assert report(out)["refresh"]["mode"] == "incremental"
    assert_changes(out, before)
    assert len(Index(out).query(id=min(shop.items.keys() - set(before.src)))) == 10


@pytest.mark.slow
def test_either_engine_refreshes_the_index_of_the_other(spark, shop, tmp_path, monkeypatch):
    insist_on_refreshing(monkeypatch)

    def night(shop, name, engine, *flags):
        output, content = tmp_path / name, "text=2,tags=1,vector=1"
        assert run(shop, tmp_path, output, "--same", "lang", *flags, engine=engine, content=content) == 0
        assert report(output)["engine"] == engine
        return output

    first = {engine: night(Catalogue(400), engine, engine, "--index") for engine in ("embedded", "spark")}
    alone, *mixed = (
        night(shop, f"{writer}-{engine}", engine, "--previous", first[writer])
        for writer, engine in [("embedded", "embedded"), ("embedded", "spark"), ("spark", "embedded")]
    )

    assert set(table(alone, "changes/combined").change) == {"added", "removed"}
    for output in mixed:
        assert report(output)["refresh"] == report(alone)["refresh"]
        assert report(output)["refresh"]["mode"] == "incremental"
        for name in ("combined", "changes/combined"):
            pd.testing.assert_frame_equal(table(output, name), table(alone, name), check_exact=True)


def test_a_result_of_version_0_2_1_is_refreshed(tmp_path, monkeypatch):
    """It is that version's `run --index` on its two tables, with these flags. No measure has statistics to keep."""
    insist_on_refreshing(monkeypatch)
    flags = "--content", "text=2:jaccard,tags=1:jaccard", "--same", "lang", "--top-k", 3, "--engine", "embedded"
    old = HERE / "version_0_2_1"
    vertices, edges = (pd.read_parquet(old / f"{name}.parquet") for name in ("vertices", "edges"))
    (gone, edited), new = vertices.id[5:7], vertices[8:9].assign(id=1005)
    vertices.loc[vertices.id == edited, "text"] = "w1 w2 unheard"
    pd.concat([vertices[vertices.id != gone], new]).to_parquet(tmp_path / "vertices.parquet", index=False)
    edges.replace(gone, 1005).to_parquet(tmp_path / "edges.parquet")
    inputs = "--vertices", tmp_path / "vertices.parquet", "--edges", tmp_path / "edges.parquet"

    assert hybridsim("run", *inputs, *flags, "--previous", old / "result", "--output", tmp_path / "next") == 0

    notes = report(tmp_path / "next")["refresh"]
    assert json.loads((old / "result/index/manifest.json").read_text())["written_by"] == "0.2.1"
    assert notes["mode"] == "incremental"
    assert [notes["vertices"][fate] for fate in ("new", "removed", "changed")] == [1, 1, 1]
    assert_changes(tmp_path / "next", table(old / "result"))
    assert hybridsim("run", *inputs, *flags, "--output", tmp_path / "full") == 0
    assert_same_rows(table(tmp_path / "next"), table(tmp_path / "full"))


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
    rows = Index(HERE / "format_1").query("a spotted cat", [1, 2], top_k=2)

    assert rows.dst_title.tolist() == ["Tiger", "Capybara"]
    assert rows.combined.tolist() == pytest.approx([0.192, 0.110], abs=1e-3)
