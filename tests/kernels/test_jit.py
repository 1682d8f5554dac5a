import errno
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from hybridsim_spark.core.arrays import frozen
from hybridsim_spark.core.cache import cache_folder
from hybridsim_spark.kernels import jit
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
def test_machine_code_from_a_zip_is_kept_until_a_source_of_its_package_changes(tmp_path):
    def results_and_hits(name, sources):
        (tmp_path / "toy").mkdir(exist_ok=True)
        for module, source in sources.items():
            (tmp_path / f"toy/{module}.py").write_text(source)
        archive = shutil.make_archive(tmp_path / name, "zip", tmp_path, "toy")
        variables = {"PYTHONPATH": f"{archive}:{ROOT}", "XDG_CACHE_HOME": str(tmp_path / "cache")}
        return process(sys.executable, "-c", SHOW, **variables).splitlines()

    assert results_and_hits("first", SOURCES) == ["2 0", "-1 0"]
    assert results_and_hits("same", {}) == ["2 1", "-1 1"]
    assert results_and_hits("changed", {"constant": "STEP = 5\n"}) == ["6 0", "-1 0"]


def doubled(x):
    return 2 * x


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Makes the kernel as a new process would have it."""
    monkeypatch.setattr(jit, "cache_folder", lambda: tmp_path)
    return lambda: jit.kernel(doubled)


def saved_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_each_signature_is_saved_in_one_file_that_no_other_touches(fresh_kernel, tmp_path):
    arguments = [3, 0.25, np.ones(1), frozen(np.ones(1))]
    before = {}
    for argument in arguments:
        fresh_kernel()(argument)
        after = {path: path.read_bytes() for path in saved_in(tmp_path)}
        assert len(after) == len(before) + 1
        assert before.items() <= after.items()
        before = after

    later = fresh_kernel()
    assert [later(argument) for argument in arguments] == [6, 0.5, 2, 2]
    assert len(later.stats.cache_hits) == len(arguments)


@pytest.mark.parametrize("kept_bytes", [0, 100])
def test_a_file_that_was_cut_short_is_made_anew(fresh_kernel, tmp_path, kept_bytes):
    fresh_kernel()(1)
    (saved,) = saved_in(tmp_path)
    os.truncate(saved, kept_bytes)

    second, third = fresh_kernel(), fresh_kernel()
    assert (second(1), third(1)) == (2, 2)
    assert (len(second.stats.cache_hits), len(third.stats.cache_hits)) == (0, 1)


@pytest.mark.parametrize(("step", "fault"), [("mkdir", errno.EROFS), ("replace", errno.ENOSPC)])
def test_a_full_or_read_only_folder_costs_only_time(fresh_kernel, tmp_path, step, fault):
    with patch.object(Path, step, side_effect=OSError(fault, os.strerror(fault))):
        assert fresh_kernel()(4) == 8
    assert not saved_in(tmp_path)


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
