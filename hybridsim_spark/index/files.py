"""An index's files: saved by a job, loaded by the next, and mapped for queries. On one machine, they are linked."""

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
from hybridsim_spark.runtime.locations import LocalPath, Location
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import LoadedTable, Part, StoredTable, parts_in

COLLECTED_BYTES = 128 * 2**20  # that the driver holds at once, where it cannot see the tasks' files
TRIES, PAUSE_SECONDS = 4, 0.02


def save(contents: IndexContents, runner: Runner, folder: Location) -> int:
    """Write an index, and return its size in bytes."""
    checksums, size = {}, 0
    for part, file in _on_the_driver(sorted(parts_in(contents)), runner):
        checksums[part], size = zlib.crc32(_mapped(file)), size + file.stat().st_size
        (folder / part.name).upload(file)
    (folder / MANIFEST).write(Manifest.text_of(contents, checksums))
    return size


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
    if folder.local and runner.folder and runner.is_local:
        for name in manifest.parts:
            manifest.verified(name, _mapped(folder.local / name))
            (LocalPath(runner.folder) / name).upload(folder.local / name)
        return
    files = runner.read_files("binaryFile", [folder])
    assert files
    found = {part.name for parts in runner.map("read the index", partial(_adopt, manifest), files) for part in parts}
    for name in sorted(manifest.parts.keys() - found):  # Spark skips a file that has no bytes
        refuse_damaged(str(folder), f"{name} is empty")


def open_index(result: Path, own_measures: Collection[str]) -> IndexContents:
    """Map and verify every file. The contents then outlive the folder, which a refresh may replace at any time."""
    for _ in range(TRIES):
        folder = published(result, result.glob("*"), FOLDER)
        if not folder.exists() and (result / MANIFEST).exists():  # the index itself, or a copy of it
            folder = result
        try:
            return _open(folder, own_measures)
        except (FileNotFoundError, NotADirectoryError) as error:  # a refresh may have moved it just now
            fault = error
            time.sleep(PAUSE_SECONDS)
    if folder.is_dir():
        refuse_damaged(str(folder), f"{Path(fault.filename).name} is missing")
    raise InputError(f"{result} holds no index. Name the output folder, on a local disk, of `hybridsim run --index`.")


def _open(folder: Path, own_measures: Collection[str]) -> IndexContents:
    manifest = Manifest.read(str(folder), (folder / MANIFEST).read_bytes())
    files = {name: manifest.verified(name, _mapped(folder / name)) for name in manifest.parts}

    def stored(parts: Iterable[Part]) -> StoredTable:
        listed = tuple(parts)
        return LoadedTable(listed, tuple(pa.ipc.open_file(files[part.name]).get_batch(0) for part in listed))

    return manifest.contents(own_measures, stored)


def _mapped(file: Path) -> pa.Buffer:
    file.stat()  # Arrow's own error would not name the file
    with pa.memory_map(str(file)) as mapped:
        return mapped.read_buffer()


def _adopt(manifest: Manifest, batches: Batches) -> list[Part]:
    parts = []
    for batch in batches:
        for url, content in zip(batch["path"].to_pylist(), batch["content"], strict=True):
            if part := manifest.parts.get(url.rpartition("/")[2]):
                part.path.write_bytes(manifest.verified(part.name, content.as_buffer()))
                parts.append(part)
    return parts


def _on_the_driver(parts: Sequence[Part], runner: Runner) -> Iterator[tuple[Part, Path]]:
    """Yield each part with a file of its bytes, which may last only until the next is asked for."""
    if runner.folder and Path(runner.folder, parts[0].name).exists():
        yield from ((part, Path(runner.folder, part.name)) for part in parts)
        return
    for some in spans(np.array([part.bytes for part in parts]), COLLECTED_BYTES):
        with tempfile.TemporaryDirectory(prefix="hybridsim-") as scratch:
            fetched = runner.map("fetch the index", lambda part: part.path.read_bytes(), parts[some])
            for part, data in zip(parts[some], fetched, strict=True):
                Path(scratch, part.name).write_bytes(data)
                yield part, Path(scratch, part.name)
