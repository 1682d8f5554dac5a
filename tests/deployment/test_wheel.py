import shutil
import sys

from tests.command import ROOT, process, table
from tests.deployment.test_standalone import python_without


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    python = python_without(tmp_path / "python", "hybridsim")
    process(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT)
    process(python, "-m", "pip", "install", "--no-deps", *tmp_path.glob("*.whl"))
    shutil.copytree(ROOT / "conf", tmp_path / "conf")

    process(tmp_path / "python/bin/hybridsim", "run", "conf/demo.toml", cwd=tmp_path)

    assert len(table(tmp_path / "out/demo")) == 24 * 3
    assert (tmp_path / "python/share/hybridsim/jobs/similarity.py").is_file()
    assert list((tmp_path / "python").glob("lib/*/site-packages/hybridsim_spark/mining/page.html"))
