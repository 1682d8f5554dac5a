"""Opening an index on a local disk. No Spark is needed."""

import time
from collections.abc import Collection, Iterable
from pathlib import Path

import pyarrow as pa

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.index.manifest import FOLDER, MANIFEST, IndexContents, Manifest, refuse_damaged
from hybridsim_spark.io.published import published
from hybridsim_spark.runtime.storage import Part, StoredTable

TRIES, PAUSE_SECONDS = 4, 0.02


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
    files = {name: bytes_in(folder / name) for name in manifest.parts}
    for name, content in files.items():
        manifest.verify(name, content)

    def stored(parts: Iterable[Part]) -> StoredTable:
        listed = tuple(parts)
        return StoredTable(
            listed, {i: pa.ipc.open_file(files[part.name]).get_batch(0) for i, part in enumerate(listed)}
        )

    return manifest.contents(own_measures, stored)


def bytes_in(file: Path) -> pa.Buffer:
    file.stat()  # Arrow's own error would not name the file
    with pa.memory_map(str(file)) as mapped:
        return mapped.read_buffer()
