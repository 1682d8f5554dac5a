import shutil

from tests.command import DEMO, HYBRIDSIM, hybridsim, report, table
from tests.deployment.conftest import started, wait_until


def test_a_killed_run_leaves_a_whole_result_and_its_retry_succeeds(spark, tmp_path):
    output = tmp_path / "out"
    retry = ["run", DEMO, "--output", output, "--top-k", 2]
    moments = {
        "writing": lambda: list(output.glob("_hybridsim-*/new/combined")),
        "swapping": lambda: list(output.glob("_hybridsim-*/journal*")) or not list(output.glob("_hybridsim-*/new")),
    }
    for moment in moments:
        shutil.rmtree(output, ignore_errors=True)
        assert hybridsim("run", DEMO, "--output", output, "--top-k", 1) == 0

        with started([*HYBRIDSIM, *retry], tmp_path / "log") as first:
            wait_until(moments["writing"])
            first.suspend()
            assert hybridsim(*retry) == 1  # the folder is taken
            first.resume()
            wait_until(moments[moment])

        if (output / "report.json").exists():
            assert len(table(output)) == 24 * report(output)["settings"]["top_k"]
        assert hybridsim(*retry) == 0
        assert len(table(output)) == 48
        assert {path.name for path in output.iterdir()} == {"combined", "report.json"}
