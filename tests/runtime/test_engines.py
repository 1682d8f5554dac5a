"""The two engines give the same rows, bit for bit, and the same schemas, for every command."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hybridsim_spark.runtime.schemas import SPARK_SCHEMA
from hybridsim_spark.runtime.spark.runner import SparkRunner
from scripts.bench.generate import generate
from tests.command import hybridsim, process, report

SIZE = 700
COMMANDS = {
    "run": "run --content=words --tables=combined,profile --show=seen,tags --edge-weight=w --different=label",
    "lsh": "run --content=text=2,vector=1 --method=lsh --bands=4 --option=stop_words=en --edge-where=w>0.2",
    "recommend": "recommend --content=words",
    "cluster": "cluster --content=text --clusters=4",
    "classify": "classify --content=vector --label=label",
    "evaluate": "evaluate --content=words --label=label",
    "pairs": "recommend --content=vector --pairs={folder}/edges.parquet",
    "leiden": "cluster --content=vector --measure=euclidean --option=standardize=true",
    "power": "cluster --content=words --clusters=3 --algorithm=power-iteration",
    "cached": "run --content=text --measure=edit --sources={folder}/vertices.parquet --index",
    "users": "recommend --content=words --interactions={folder}/log.parquet --time=day --interaction-weight=w "
    "--same=label",
    "related": "run --content=words --interactions={folder}/log.parquet --show=seen",
    "match": "match --content=text,label --other-vertices={folder}/other.parquet --other-edges={folder}/edges.parquet "
    "--threshold=0 --show=seen --truth={folder}/edges.parquet",
}
CASES = [pytest.param(name, marks=[] if name == "run" else pytest.mark.slow) for name in COMMANDS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("graph"), np.random.default_rng(0)
    vertices, edges = generate(SIZE)
    words = vertices["words"].to_pylist()
    more = {
        "text": [" ".join(["the", *(f"w{word}" for word in own[:6])]) for own in words],
        "vector": pa.array(list(random.standard_normal((SIZE, 24))), pa.list_(pa.float32())),
        "label": [None if id % 5 == 0 else f"c{own[0] % 3}" for id, own in enumerate(words)],
        "seen": pa.array(random.integers(10**15, size=SIZE), pa.timestamp("us", "UTC")),
        "tags": pa.array([{"a": float(id)} for id in range(SIZE)], pa.map_(pa.string(), pa.float64())),
    }
    pq.write_table(pa.table(vertices.to_pydict() | more), folder / "vertices.parquet", row_group_size=300)
    pq.write_table(edges.append_column("w", [random.random(len(edges))]), folder / "edges.parquet", row_group_size=999)
    pq.write_table(
        pa.table({"id": vertices["id"], "text": more["text"], "label": more["label"]})[100:], folder / "other.parquet"
    )
    log = {"user": [f"u{id}" for id in edges["src"].to_pylist()], "item": edges["dst"], "w": random.random(len(edges))}
    log["day"] = pa.array(random.integers(10_000, 11_000, len(edges), np.int32), pa.date32())
    pq.write_table(pa.table(log), folder / "log.parquet", row_group_size=999)
    return folder


def outcome(folder, command, output, engine):
    """All that a command wrote, but for times and settings."""
    flags = [*command.format(folder=folder).split(), "--engine", engine, "--task-memory", 4, "--output", output]
    assert hybridsim(*flags, "--vertices", folder / "vertices.parquet", "--edges", folder / "edges.parquet") == 0
    notes = report(output)
    notes = notes.get(flags[0], notes)
    assert notes.pop("engine") == engine
    means = "seconds", "settings", "versions", "index", "stored_tables"
    found = {name: value for name, value in notes.items() if name not in means}
    for path in output.iterdir():
        if files := list(path.glob("*.parquet")):
            rows = pq.read_table(path)
            found[path.name] = rows.sort_by([(name, "ascending") for name in rows.column_names[:2]]).to_pylist()
            found[f"{path.name}'s schema"] = pq.read_schema(files[0]).remove_metadata()
            found[f"{path.name} in Spark"] = json.loads(pq.read_metadata(files[0]).metadata[SPARK_SCHEMA])
        elif path.name == "evaluation.json":
            found[path.name] = path.read_text()
    return found


@pytest.mark.parametrize("name", CASES)
def test_a_command_writes_the_same_on_spark(spark, folder, tmp_path, name):
    embedded = outcome(folder, COMMANDS[name], tmp_path / "embedded", "embedded")

    assert outcome(folder, COMMANDS[name], tmp_path / "spark", "spark") == embedded


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run", "lsh", "cluster", "cached"])
def test_with_no_shared_folder_spark_brings_what_each_stage_declares(spark, folder, tmp_path, monkeypatch, name):
    embedded = outcome(folder, COMMANDS[name], tmp_path / "embedded", "embedded")
    monkeypatch.setattr(SparkRunner, "folder", None)

    assert outcome(folder, COMMANDS[name], tmp_path / "spark", "spark") == embedded


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in ("users", "pairs"))) for name in COMMANDS]
)
def test_a_command_writes_the_same_on_any_number_of_cores(folder, tmp_path, monkeypatch, name):
    monkeypatch.setattr("hybridsim_spark.runtime.blocks.LEAST_TASK_SECONDS", 1e-4)
    found = []
    for cores in (1, 7):
        monkeypatch.setattr("loky.cpu_count", lambda cores=cores: cores)
        found.append(outcome(folder, COMMANDS[name], tmp_path / str(cores), "embedded"))

    assert found[0] == found[1]


@pytest.mark.parametrize("command", ["explain --pair 3 4", "estimate --threshold 0.1"])
def test_a_command_prints_the_same_on_spark(spark, folder, capsys, command):
    tables, printed = ("--vertices", folder / "vertices.parquet", "--edges", folder / "edges.parquet"), []
    for engine in ("embedded", "spark"):
        assert hybridsim(*command.split(), *tables, "--content=text", "--engine", engine) == 0
        printed.append([line for line in capsys.readouterr().out.splitlines() if "core-hours" not in line])

    assert len(printed[0]) > 3
    assert printed[0] == printed[1]


WITHOUT_SPARK = """
import sys
sys.modules["pyspark"] = sys.modules["py4j"] = None  # importing either now fails
from hybridsim_spark import Index, hybrid_similarity, to_matrix
from hybridsim_spark.cli import main

folder, output, *commands = sys.argv[1:]
tables = f"{folder}/vertices.parquet", f"{folder}/edges.parquet"
for at, command in enumerate(commands):
    assert not main([*command.split(), "--vertices", tables[0], "--edges", tables[1], f"--output={output}/{at}"])
assert not main(["run", "conf/demo.toml", "--output", f"{output}/demo", "--previous", f"{output}/demo"])
assert not main(["run", "conf/demo.toml", "--output", f"{output}/demo", "--previous", f"{output}/demo"])
matrix = to_matrix(hybrid_similarity(*tables, content="text")).matrix
print(len(Index(f"{output}/demo").query("a spotted cat", top_k=2)), matrix.shape)
"""


def test_every_command_runs_with_no_java_and_no_pyspark(folder, tmp_path):
    commands = list(COMMANDS.values())[:6]

    printed = process(sys.executable, "-c", WITHOUT_SPARK, folder, tmp_path, *commands, PATH="", JAVA_HOME="")

    assert f"2 ({SIZE}, {SIZE})" in printed
    assert report(tmp_path / "demo")["refresh"]["mode"] == "incremental"
