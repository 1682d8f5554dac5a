import errno
import itertools
import json
import os
import shutil

import pytest

from hybridsim_spark import InputError, RunError
from hybridsim_spark.io import lease
from hybridsim_spark.io.output import Output
from hybridsim_spark.runtime.locations import LocalPath

OLD = {"combined/part-0-old": "old", "combined/part-1-old": "old", "content/part-0-old": "old"}
NEW = {"combined/part-0-new": "new", "combined/part-1-new": "new"}


class Crash(BaseException):
    pass


@pytest.fixture
def output(tmp_path):
    def make(command="run", overwrite=False, fingerprint="same"):
        names = ("combined", "content") if command == "run" else ("clusters",)
        return Output(LocalPath(tmp_path), command, names, overwrite=overwrite, fingerprint=fingerprint)

    return make


def publish(output, files):
    with output:
        for name, text in files.items():
            (output.staging / name).write(text)
        output.publish({"files": files})


def contents(folder):
    """The files that a reader sees, apart from the report."""
    files = (path for path in folder.glob("[!_]*/*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def reported(folder):
    return json.loads((folder / "report.json").read_text())["files"] if (folder / "report.json").exists() else None


def copy_and_delete(source, target):
    """A move as an object store makes it."""
    if source.is_folder():
        for child in source.children():
            copy_and_delete(child, target / child.name)
    else:
        target.write(source.read().decode())
    source.delete()


def crash_at(step, patch):
    """From that change to the file system on, the process is as good as dead."""
    steps = itertools.count()

    def guarded(change):
        def run(*arguments):
            if next(steps) >= step:
                raise Crash
            change(*arguments)

        return run

    for name in ("write", "move_to", "delete"):
        patch.setattr(LocalPath, name, guarded(getattr(LocalPath, name)))


@pytest.mark.parametrize("atomic", [True, False])
@pytest.mark.parametrize("earlier", [OLD, None], ids=["over a result", "first run"])
def test_a_crash_at_each_step(output, tmp_path, monkeypatch, atomic, earlier):
    if not atomic:
        monkeypatch.setattr(LocalPath, "move_to", copy_and_delete)
    seen = []
    for step in itertools.count():
        shutil.rmtree(tmp_path)
        if earlier:
            publish(output(fingerprint="earlier"), earlier)
        with monkeypatch.context() as patch:
            crash_at(step, patch)
            try:
                publish(output(overwrite=bool(earlier)), NEW)
                break
            except Crash:
                seen.append(reported(tmp_path))

        assert seen[-1] is None or seen[-1] == contents(tmp_path)
        with output(overwrite=True):  # the next run recovers, even if it then fails
            assert reported(tmp_path) in (earlier, NEW)
            assert (reported(tmp_path) or {}) == contents(tmp_path)
        assert not list(tmp_path.glob("_*"))

    assert [state for state, _ in itertools.groupby(seen)] == [*([OLD] if earlier else []), None, NEW]


def test_a_retry_needs_no_overwrite_after_any_crash(output, tmp_path, monkeypatch):
    for step in itertools.count():
        shutil.rmtree(tmp_path)
        with monkeypatch.context() as patch:
            crash_at(step, patch)
            try:
                publish(output(), OLD)
                break
            except Crash:
                pass

        publish(output(), NEW)

        assert contents(tmp_path) == reported(tmp_path) == NEW
    assert step > 8


@pytest.mark.parametrize("renamed", range(7))
def test_a_swap_that_version_0_3_began_is_finished(output, tmp_path, renamed):
    publish(output(), OLD)
    run, report = "_hybridsim-1-dead", {"format_version": 1, "outputs": {"run": ["combined"]}, "files": NEW}
    left = {f"new/{name}": text for name, text in NEW.items()} | {"new/report.json": json.dumps(report)}
    left |= {"journal": json.dumps({"old": ["combined", "content"], "fingerprint": "same"}), "clearing": ""}
    for name, text in left.items():
        (LocalPath(tmp_path / run) / name).write(text)
    renames = [(name, f"{run}/old-{name}") for name in ("report.json", "combined", "content")]
    renames += [(f"{run}/clearing", f"{run}/cleared")]
    renames += [(f"{run}/new/{name}", name) for name in ("combined", "report.json")]
    for source, target in renames[:renamed]:
        (tmp_path / source).rename(tmp_path / target)

    with output():
        assert contents(tmp_path) == reported(tmp_path) == NEW


def test_only_our_own_files_are_replaced_and_only_when_asked(output, tmp_path):
    publish(output(), OLD)
    publish(output("cluster"), {"clusters/part-0-x": "kept"})
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/mine").write_text("kept")
    with pytest.raises(InputError, match="--overwrite"):
        publish(output(), NEW)
    (tmp_path / "content/mine").write_text("")
    with pytest.raises(InputError, match="content/mine is in the way"):
        publish(output(overwrite=True), NEW)
    (tmp_path / "content/mine").unlink()

    publish(output(overwrite=True), NEW)

    assert contents(tmp_path) == NEW | {"clusters/part-0-x": "kept", "notes/mine": "kept"}


@pytest.mark.parametrize("name", ["report.json", "combined"])
def test_a_strangers_file_of_the_same_name_stays(output, tmp_path, name):
    (tmp_path / name).write_text("mine")

    with pytest.raises(InputError, match="Move it"):
        publish(output(overwrite=True), NEW)

    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("place", ["local disk", "object store", "another machine's mount"])
def test_a_second_run_is_refused_while_the_first_lives(output, tmp_path, monkeypatch, place):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.1)
    if place == "another machine's mount":
        monkeypatch.setattr("fcntl.flock", lambda *_: None)
        monkeypatch.setattr("socket.gethostname", map(str, itertools.count()).__next__)
    if place == "object store":
        monkeypatch.setattr(LocalPath, "local", property(lambda _: None, lambda *_: None))
        monkeypatch.setattr(LocalPath, "move_to", copy_and_delete)

    with output() as first:
        (first.staging / "combined/part-0-first").write("first")
        with pytest.raises(RunError, match="Another run is writing"):
            publish(output(overwrite=True), NEW)
        first.publish({})

    assert contents(tmp_path) == {"combined/part-0-first": "first"}


def test_a_run_that_was_taken_for_dead_publishes_nothing(output, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_alive", lambda *_, **__: False)

    with output(overwrite=True) as stalled:
        publish(output(), NEW)
        (stalled.staging / "combined/part-0-late").write("late")
        with pytest.raises(RunError, match="taken over"):
            stalled.publish({})

    assert contents(tmp_path) == reported(tmp_path) == NEW


def test_files_that_nfs_keeps_for_a_reader_stop_no_run(output, tmp_path, monkeypatch):
    publish(output(), OLD)
    (tmp_path / "combined/.nfs0001").write_text("open")
    unlink = os.unlink

    def busy(path, **where):
        if ".nfs" in str(path):
            raise OSError(errno.EBUSY, "Device or resource busy")
        unlink(path, **where)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", busy)
        publish(output(overwrite=True), NEW)
        publish(output(overwrite=True), OLD)
        assert contents(tmp_path) == reported(tmp_path) == OLD
    publish(output(overwrite=True), NEW)

    assert not list(tmp_path.glob("_*"))
