"""A command that died, run again. Here a lost connection ends it; tests/deployment kills real processes."""

import os
from collections import Counter

import pandas as pd
import pyarrow.parquet as pq
import pytest

from hybridsim_spark.runtime.embedded import EmbeddedRunner
from scripts.bench.generate import generate, write
from tests.command import hybridsim, report, table

COMMANDS = {
    "exact": ("run --index --tables combined,profile", "profile"),
    "lsh": ("run --method lsh --bands 4 --measure tfidf", "combined"),
    "refresh": ("run --tables combined,profile --previous {earlier}", "changes/combined"),
    "recommend": ("recommend", "recommendations"),
    "match": ("match --other-vertices {graph}/vertices.parquet --other-edges {graph}/edges.parquet", "matches"),
    "cluster": ("cluster --clusters 3 --label label", "clusters"),
    "classify": ("classify --label label", "predictions"),
}
REDONE = {"write", "save the index", "check what an earlier try left"}


@pytest.fixture
def graph(tmp_path):
    vertices, edges = generate(300)
    labels = [None if number % 4 == 0 else number % 3 for number in range(300)]
    return write(tmp_path / "graph", vertices.select(["id", "words"]).append_column("label", [labels]), edges)


@pytest.fixture
def command(graph, tmp_path, monkeypatch):
    """Run a command that dies at a stage of a given name. Return how often each stage was completed."""
    execute = EmbeddedRunner._execute

    def run(*arguments, output="out", dies_at=None, status=None):
        completed = Counter()

        def watched(runner, name, tasks, **keywords):
            if name == dies_at:
                raise ConnectionError
            results = execute(runner, name, tasks, **keywords)
            completed[name] += name not in REDONE
            return results

        monkeypatch.setattr(EmbeddedRunner, "_execute", watched)
        inputs = (f"--{name}={graph}/{name}.parquet" for name in ("vertices", "edges"))
        flags = *inputs, "--content=words", "--engine=embedded", "--output", tmp_path / output
        assert hybridsim(*(arguments or ["run"]), *flags) == (bool(dies_at) if status is None else status)
        return +completed

    return run


def rows(folder):
    found = pd.read_parquet(folder)
    return found.sort_values(list(found.columns[:2]), ignore_index=True)


def leftovers(tmp_path, pattern="*"):
    return sorted((tmp_path / "out").glob(f"_hybridsim*/{pattern}"))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_retry_does_only_what_was_left_and_gives_the_same_rows(command, graph, tmp_path, name):
    arguments, written = COMMANDS[name][0].format(earlier=tmp_path / "earlier", graph=graph).split(), COMMANDS[name][1]
    if name == "refresh":
        command(*COMMANDS["exact"][0].split(), output="earlier")
        pq.write_table(pq.read_table(graph / "edges.parquet")[1:], graph / "edges.parquet")
    whole = command(*arguments, output="whole")

    first = command(*arguments, dies_at=list(whole)[2 * len(whole) // 3])
    second = command(*arguments)

    pd.testing.assert_frame_equal(
        rows(tmp_path / "out" / written), rows(tmp_path / "whole" / written), check_exact=True
    )
    assert first and second
    assert first + second == whole
    assert not list((tmp_path / "out").glob("_*"))


def test_it_can_die_at_every_stage_in_turn(command, tmp_path):
    whole, done = command(output="whole"), Counter()

    for stage in [name for name in whole if name not in ("read the vertices", "parse the content")][1:]:
        done += command(dies_at=stage, status=int(stage not in done))
        if (tmp_path / "out/report.json").exists():
            break
    else:
        done += command()

    assert done == whole
    pd.testing.assert_frame_equal(table(tmp_path / "out"), table(tmp_path / "whole"), check_exact=True)


def rewrite_keeping_size_and_time(file):
    before = file.stat()
    file.write_bytes(file.read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", ["input", "setting", "code"])
def test_any_change_starts_afresh(command, graph, tmp_path, monkeypatch, change):
    command(dies_at="write")
    if change == "input":
        rewrite_keeping_size_and_time(graph / "edges.parquet")
    if change == "code":
        monkeypatch.setattr("hybridsim_spark.app.resuming._sources", lambda _: [b"another version"])

    command("run", *["--content-weight=0.2"] * (change == "setting"))

    assert report(tmp_path / "out")["resumed_stages"] == 0
    assert not list((tmp_path / "out").glob("_*"))


def test_a_change_to_a_module_that_an_own_measure_imports_starts_afresh(command, tmp_path, monkeypatch):
    (tmp_path / "resumed_measure.py").write_text("from resumed_helper import score\n")
    (tmp_path / "resumed_helper.py").write_text("def score(a, b):\n    return float(a[0] == b[0])\n")
    (tmp_path / "one.csv").write_text("id\n1\n")
    monkeypatch.syspath_prepend(tmp_path)
    arguments = "run", "--measure=resumed_measure:score", "--sources", tmp_path / "one.csv"
    command(*arguments, dies_at="write")
    (tmp_path / "resumed_helper.py").write_text("def score(a, b):\n    return 1.0\n")

    command(*arguments)

    assert report(tmp_path / "out")["resumed_stages"] == 0


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("harm", [flip_a_bit, os.unlink, lambda file: os.truncate(file, 100)])
@pytest.mark.parametrize("kind", ["*.arrow", "*.log"])
def test_damaged_leftovers_are_never_used(command, tmp_path, harm, kind):
    command(output="whole")
    command(dies_at="write")
    harm(max(leftovers(tmp_path, kind), key=lambda file: file.stat().st_size))

    command()

    pd.testing.assert_frame_equal(table(tmp_path / "out"), table(tmp_path / "whole"), check_exact=True)
    assert kind == "*.log" or report(tmp_path / "out")["resumed_stages"] == 0


def test_a_mistyped_retry_leaves_the_work_for_the_next(command, tmp_path):
    command(dies_at="write")
    command("run", "--show", "nothing", status=2)

    assert set(command()) <= {"overview", "count the places"}


def test_a_work_dir_is_resumed_from_and_cleared(command, tmp_path):
    arguments = "run", "--work-dir", tmp_path / "work"
    command(*arguments, dies_at="write")
    assert not leftovers(tmp_path)

    command(*arguments)

    assert report(tmp_path / "out")["resumed_stages"] > 5
    assert not list((tmp_path / "work").iterdir())


def test_a_catalog_table_is_known_by_its_rows(spark):
    from hybridsim_spark.io.reader import Reader
    from hybridsim_spark.io.records import Wanted
    from hybridsim_spark.runtime.spark.runner import SparkRunner

    def identity(query):
        spark.sql(query).createOrReplaceTempView("resumed")
        reader = Reader(SparkRunner(spark))
        reader.read("table:resumed", Wanted("vertices", ("id",), ("x",)), {})
        return reader.identities()

    first = identity("select id, map('a', id) x, 1 unused from range(5)")

    assert identity("select id, map('a', id) x, 2 unused from range(5) order by id desc") == first
    assert identity("select id, map('a', least(id, 3)) x, 1 unused from range(5)") != first
