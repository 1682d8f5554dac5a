"""A text file or a spreadsheet as lines of text."""

import codecs
import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.runtime.locations import Location

CODECS = {".gz": "gzip", ".deflate": "gzip", ".bz2": "bz2", ".zst": "zstd", ".snappy": "snappy", ".lz4": "lz4_raw"}
# Hadoop cuts a long block into chunks of these plain sizes, which it does not record.
CHUNK_BYTES = {"snappy": 218_422, "lz4_raw": 261_100}
# UTF-32's comes first, as it starts with UTF-16's.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def decompressed(file: Location, folder: Path) -> Path:
    """Return the file on the local disk, through the codec that its extension names, if any."""
    path, codec = file.fetch(folder), CODECS.get(Path(file.name).suffix)
    if not codec:
        return path
    try:
        with (folder / "plain").open("wb") as plain_file:
            if codec in CHUNK_BYTES:
                plain_file.writelines(_hadoop_blocks(path, codec))
            else:
                with pa.input_stream(str(path), codec) as stream:
                    shutil.copyfileobj(stream, plain_file)
    except (OSError, pa.ArrowInvalid) as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the file's
            raise
        raise InputError(f"{file} cannot be decompressed ({error}). Check that its files are whole.") from None
    return folder / "plain"


def _hadoop_blocks(path: Path, codec: str) -> Iterator[pa.Buffer]:
    """As Spark writes these codecs, a block is its plain size and then its chunks, each after its compressed size."""
    with path.open("rb") as file:
        while header := file.read(4):
            left = int.from_bytes(header, "big")
            while left:
                chunk = file.read(int.from_bytes(file.read(4), "big"))
                try:
                    plain = pa.decompress(chunk, min(left, CHUNK_BYTES[codec]), codec)
                except (OSError, pa.ArrowInvalid):  # the writer had a larger buffer than Hadoop's default
                    plain = pa.decompress(chunk, left, codec)
                left -= len(plain)
                yield plain


@contextmanager
def decoded(path: Path, title: str, encoding: str) -> Iterator[TextIO]:
    """A byte order mark wins over `encoding`, which is one for all of a run's files."""
    with path.open("rb") as file:
        start = file.read(4)
    encoding = next((name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark)), encoding)
    remedy = "Name its encoding with --encoding, such as cp1252 or utf-16-le."
    if b"\0" in start and encoding == "utf-8":
        raise InputError(f"{title} starts with zero bytes, so it is not text in utf-8. {remedy}")
    try:
        with path.open(encoding=encoding) as text:
            yield text
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" near {bytes(error.object[max(0, error.start - 30) : error.end + 10])!r}"
        raise InputError(f"{title} is not valid {encoding}{near}. {remedy}") from None


def sheet_as_csv(path: Path, title: str, wanted: Wanted) -> TextIO:
    from hybridsim_spark.io import sheets  # which loads Calamine

    return io.StringIO(sheets.as_csv(path, title, wanted), newline=None)
