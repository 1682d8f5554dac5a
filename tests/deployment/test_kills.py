"""Real kills, Ctrl-C and a full disk."""

import signal
import time

import pytest

from scripts.bench.generate import generate, write
from scripts.servers.processes import started, wait_until
from tests.command import DEMO, HYBRIDSIM, hybridsim, process, report, table


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Flags for a table that takes long enough to be caught in the writing."""
    graph = write(tmp_path_factory.mktemp("long"), *generate(4000))
    return ["run", f"--vertices={graph}/vertices.parquet", f"--edges={graph}/edges.parquet", "--content=words"]


@pytest.mark.parametrize("engine", ["embedded", "spark"])
@pytest.mark.parametrize("moment", ["writing", "swapping"])
def test_a_killed_run_leaves_a_whole_result_and_its_retry_succeeds(job, tmp_path, engine, moment):
    output = tmp_path / "out"
    retry = [*job, "--output", output, "--engine=embedded", "--overwrite", "--top-k", 300]
    moments = {
        "writing": lambda: list(output.glob("_hybridsim-*/new/combined")),
        "swapping": lambda: list(output.glob("_hybridsim-*/journal*")) or not list(output.glob("_hybridsim-*/new")),
    }
    assert hybridsim(*retry, "--top-k", 1) == 0

    with started([*HYBRIDSIM, *retry, "--engine", engine], tmp_path / "log") as first:
        wait_until(moments["writing"])
        first.suspend()
        assert hybridsim(*retry) == 1  # the folder is taken
        first.resume()
        wait_until(moments[moment])

    if (output / "report.json").exists():
        assert len(table(output)) == 4000 * report(output)["settings"]["top_k"]
    assert hybridsim(*retry) == 0
    assert len(table(output)) == 4000 * 300
    assert {path.name for path in output.iterdir()} == {"combined", "report.json"}


@pytest.mark.parametrize("measure", ["jaccard", "slow:measure"], ids=["threads", "processes"])
def test_ctrl_c_ends_a_long_run_and_leaves_nothing(tmp_path, measure):
    graph, log = write(tmp_path / "graph", *generate(20_000)), tmp_path / "log"
    (tmp_path / "slow.py").write_text("def measure(a, b):\n    return len(set(a) & set(b))\n")
    tables = f"--vertices={graph}/vertices.parquet", f"--edges={graph}/edges.parquet"
    command = [*HYBRIDSIM, "run", *tables, "--content=words", "--measure", measure, "--top-k=2000", "--output=out"]

    with started(command, log) as run:
        wait_until(lambda: "combined ..." in log.read_text())
        time.sleep(2)
        workers = [child for child in run.children() if "popen_loky" in " ".join(child.cmdline())]
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == 1

    assert log.read_text().endswith("Interrupted.\n")
    assert bool(workers) == (":" in measure)
    assert not any(worker.is_running() for worker in workers)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("blocks", [1, 8, 12])
def test_a_full_disk_leaves_the_earlier_result(tmp_path, blocks):
    """A limit on the size of a file stands in for it."""
    assert hybridsim("run", DEMO, "--output", tmp_path, "--top-k", 1, "--engine=embedded") == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    limited = ["sh", "-c", f'ulimit -f {blocks}; exec "$@"', "sh"]

    printed = process(*limited, *HYBRIDSIM, "run", DEMO, "--output", tmp_path, "--top-k", 20, status=1)

    assert "A disk is full" in printed.splitlines()[-1]
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
