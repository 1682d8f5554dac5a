import os
import shutil
import sys

import pytest

from hybridsim_spark.core.cache import cache_folder
from tests.command import ROOT, process

JIT = "from hybridsim_spark.kernels.jit import inlined, kernel\n"
SOURCES = {
    "__init__": "",
    "constant": "STEP = 1\n",
    "helper": JIT + "from toy import constant\n@inlined\ndef step(x): return x + constant.STEP\n",
    "user": JIT + "from toy.helper import step\n@kernel\ndef run(x): return step(x)\n",
    "other": JIT + "@kernel\ndef run(x): return -x\n",
}
SHOW = "from toy import user, other\nfor f in user.run, other.run: print(f(1), len(f.stats.cache_hits))"


@pytest.mark.slow
def test_machine_code_from_a_zip_is_kept_until_a_source_that_it_uses_changes(tmp_path):
    def results_and_hits(name, sources):
        (tmp_path / "toy").mkdir(exist_ok=True)
        for module, source in sources.items():
            (tmp_path / f"toy/{module}.py").write_text(source)
        archive = shutil.make_archive(tmp_path / name, "zip", tmp_path, "toy")
        variables = {"PYTHONPATH": f"{archive}:{ROOT}", "XDG_CACHE_HOME": str(tmp_path / "cache")}
        return process(sys.executable, "-c", SHOW, **variables).splitlines()

    assert results_and_hits("first", SOURCES) == ["2 0", "-1 0"]
    assert results_and_hits("second", {"constant": "STEP = 5\n"}) == ["6 0", "-1 1"]


def test_a_cache_folder_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    own, temporary = tmp_path / "hybridsim", tmp_path / f"hybridsim-cache-{os.getuid()}"

    assert cache_folder.__wrapped__() == own
    own.chmod(0o777)
    assert cache_folder.__wrapped__() == temporary
    assert temporary.stat().st_mode & 0o777 == 0o700
    temporary.chmod(0o777)
    assert cache_folder.__wrapped__() is None
