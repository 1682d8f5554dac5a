"""Running the command, in this process or in one of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd

from hybridsim_spark.cli import main
from scripts.servers.processes import ROOT, environment
from tests.graphs import rows_of

DEMO = ROOT / "conf" / "demo.toml"
HYBRIDSIM = [sys.executable, "-m", "hybridsim_spark"]


def hybridsim(*arguments):
    """Return the exit status. It runs embedded, unless the tests' Spark session is running."""
    return main(list(map(str, arguments)))


def process(*arguments, status=0, cwd=ROOT, **variables):
    """Run a program to its end, and return what it printed."""
    done = subprocess.run(
        list(map(str, arguments)), cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=900
    )
    assert done.returncode == status, done.stdout + done.stderr[-6000:]
    return done.stdout + done.stderr


def report(folder):
    return json.loads(Path(folder, "report.json").read_text())


def table(folder, name="combined"):
    return rows_of(pd.read_parquet(Path(folder, name)))


def save(graph, folder):
    """Write a graph as Parquet, and return the flags that name it."""
    pd.DataFrame({"id": graph.ids, "x": graph.contents}).to_parquet(folder / "vertices.parquet")
    pd.DataFrame(graph.edges, columns=["src", "dst"]).to_parquet(folder / "edges.parquet")
    return ["--vertices", folder / "vertices.parquet", "--edges", folder / "edges.parquet", "--content", "x"]
