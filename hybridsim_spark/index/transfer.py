"""Taking stored tables from a job to an index folder, and back. On one machine, a file is only linked."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hybridsim_spark.core.arrays import spans
from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.index.manifest import MANIFEST, IndexContents, Manifest, refuse_damaged
from hybridsim_spark.index.mapped import bytes_in
from hybridsim_spark.io.store import Location
from hybridsim_spark.runtime.spark.executor import parts_in
from hybridsim_spark.runtime.spark.stages import literal
from hybridsim_spark.runtime.spark.tasks import Tasks
from hybridsim_spark.runtime.storage import Part

COLLECTED_BYTES = 128 * 2**20  # that the driver holds at once, where it cannot see the tasks' files


def save(contents: IndexContents, tasks: Tasks, folder: Location) -> int:
    """Write an index, and return its size in bytes."""
    checksums, size = {}, 0
    for part, file in _on_the_driver(sorted(parts_in(contents)), tasks):
        checksums[part], size = zlib.crc32(bytes_in(file)), size + file.stat().st_size
        if folder.local:
            folder.local.mkdir(parents=True, exist_ok=True)
            _link(file, folder.local / part.name)
        else:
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


def load(manifest: Manifest, tasks: Tasks, folder: Location) -> None:
    """Verify an index's files, and make them the job's own."""
    if folder.local and tasks.folder and tasks.stages.local:
        for name in manifest.parts:
            manifest.verify(name, bytes_in(folder.local / name))
            _link(folder.local / name, Path(tasks.folder, name))
        return
    files = tasks.spark.read.format("binaryFile").load(f"{literal(folder.url)}/*.arrow").select("path", "content")
    found = {part.name for parts in tasks.scan("read the index", partial(_adopt, manifest), files) for part in parts}
    for name in sorted(manifest.parts.keys() - found):  # Spark skips a file that has no bytes
        refuse_damaged(str(folder), f"{name} is empty")


def _adopt(manifest: Manifest, batches: Batches) -> list[Part]:
    parts = []
    for batch in batches:
        for url, content in zip(batch["path"].to_pylist(), batch["content"], strict=True):
            if part := manifest.parts.get(url.rpartition("/")[2]):
                manifest.verify(part.name, content.as_buffer())
                part.path.write_bytes(content.as_buffer())
                parts.append(part)
    return parts


def _on_the_driver(parts: Sequence[Part], tasks: Tasks) -> Iterator[tuple[Part, Path]]:
    """Yield each part with a file of its bytes, which may last only until the next is asked for."""
    if tasks.folder and Path(tasks.folder, parts[0].name).exists():
        yield from ((part, Path(tasks.folder, part.name)) for part in parts)
        return
    for some in spans(np.array([part.bytes for part in parts]), COLLECTED_BYTES):
        with tempfile.TemporaryDirectory(prefix="hybridsim-") as scratch:
            for part, data in zip(parts[some], tasks.run("fetch the index", _bytes_of, parts[some]), strict=True):
                Path(scratch, part.name).write_bytes(data)
                yield part, Path(scratch, part.name)


def _bytes_of(part: Part) -> bytes:
    return part.path.read_bytes()


def _link(source: Path, target: Path) -> None:
    """A part never changes, so two folders may share it."""
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without links
        shutil.copyfile(source, target)
