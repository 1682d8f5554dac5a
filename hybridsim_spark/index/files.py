"""An index's files: saved by a job, loaded by the next, and opened for queries. On one disk, a job only links them."""

import errno
import tempfile
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import spans
from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.index.manifest import FOLDER, MANIFEST, IndexContents, Manifest, refuse_damaged
from hybridsim_spark.io.published import published
from hybridsim_spark.runtime.locations import Location, concurrently
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import LoadedTable, Part, StoredTable, mapped, parts_in

COLLECTED_BYTES = 128 * 2**20  # that the driver holds at once, where the tasks cannot write the index
TRIES, PAUSE_SECONDS = 4, 0.02


def save(contents: IndexContents, runner: Runner, folder: Location) -> int:
    """Write an index, and return its size in bytes."""
    parts = sorted(parts_in(contents))
    (folder / MANIFEST).write("")
    if runner.reach(folder / MANIFEST, to_write=True):
        saved = runner.map("save the index", partial(_save, folder.without_java()), parts, resumable=False)
    else:
        saved = [_saved(file, folder / part.name) for part, file in _on_the_driver(parts, runner)]
    checksums, sizes = zip(*saved, strict=True)
    (folder / MANIFEST).write(Manifest.text_of(contents, dict(zip(parts, checksums, strict=True))))
    return sum(sizes)


def read_manifest(folder: Location) -> Manifest:
    """Also make sure that all the files are there."""
    present = {child.name: child for child in folder.children()}
    if MANIFEST not in present:
        refuse_damaged(str(folder), f"{MANIFEST} is missing")
    manifest = Manifest.read(str(folder), present[MANIFEST].read())
    for name in sorted(manifest.parts.keys() - present.keys()):
        refuse_damaged(str(folder), f"{name} is missing")
    return manifest


def load(manifest: Manifest, runner: Runner, folder: Location) -> None:
    """Verify an index's files, and make them the job's own."""
    if runner.reach(folder / MANIFEST):
        runner.map("read the index", partial(_adopt, manifest, folder.without_java()), list(manifest.parts))
        return
    files = runner.read_files("binaryFile", [folder])
    assert files
    carried = runner.map("read the index", partial(_adopt_carried, manifest), files)
    for name in sorted(manifest.parts.keys() - {part.name for part in parts_in(carried)}):
        refuse_damaged(str(folder), f"{name} is empty")  # Spark skips a file that has no bytes


def open_index(result: Location, own_measures: Collection[str]) -> IndexContents:
    """Read and verify every file. The contents then outlive the folder, which a refresh may replace at any time.

    The files are not mapped: on NFS, a mapped file that another machine deletes ends the process.
    """
    for _ in range(TRIES):
        folder = result / FOLDER
        try:
            folder = published(result, FOLDER)
            if not folder.exists() and (result / MANIFEST).exists():  # the index itself, or a copy of it
                folder = result
            return _open(folder, own_measures)
        except OSError as error:  # a refresh may have moved it just now
            if not isinstance(error, FileNotFoundError | NotADirectoryError) and error.errno != errno.ESTALE:
                raise
            time.sleep(PAUSE_SECONDS)
    if folder.is_folder():
        read_manifest(folder)  # which names the missing file
    raise InputError(f"{result} holds no index. Name the output folder of `hybridsim run --index`.")


def _open(folder: Location, own_measures: Collection[str]) -> IndexContents:
    manifest = Manifest.read(str(folder), (folder / MANIFEST).read())

    def read(name: str) -> tuple[str, pa.Buffer]:
        with (folder / name).opened() as file:
            return name, manifest.verified(name, file.read_buffer())

    files = dict(concurrently(read, manifest.parts))

    def stored(parts: Iterable[Part]) -> StoredTable:
        listed = tuple(parts)
        return LoadedTable(listed, tuple(pa.ipc.open_file(files[part.name]).get_batch(0) for part in listed))

    return manifest.contents(own_measures, stored)


def _save(folder: Location, part: Part) -> tuple[int, int]:
    return _saved(part.path, folder / part.name)


def _saved(file: Path, target: Location) -> tuple[int, int]:
    """Return its checksum and its size."""
    target.upload(file)
    return zlib.crc32(content := mapped(file)), content.size


def _adopt(manifest: Manifest, folder: Location, name: str) -> Part:
    part = manifest.parts[name].adopt(folder / name)
    manifest.verified(name, mapped(part.path))
    return part


def _adopt_carried(manifest: Manifest, batches: Batches) -> list[Part]:
    parts = []
    for batch in batches:
        for url, content in zip(batch["path"].to_pylist(), batch["content"], strict=True):
            if part := manifest.parts.get(url.rpartition("/")[2]):
                parts.append(part.adopt(manifest.verified(part.name, content.as_buffer())))
    return parts


def _on_the_driver(parts: Sequence[Part], runner: Runner) -> Iterator[tuple[Part, Path]]:
    """Yield each part with a file of its bytes, which may last only until the next is asked for."""
    for some in spans(np.array([part.bytes for part in parts]), COLLECTED_BYTES):
        with tempfile.TemporaryDirectory(prefix="hybridsim-") as scratch:
            fetched = runner.map("fetch the index", lambda part: part.path.read_bytes(), parts[some], resumable=False)
            for part, data in zip(parts[some], fetched, strict=True):
                Path(scratch, part.name).write_bytes(data)
                yield part, Path(scratch, part.name)
