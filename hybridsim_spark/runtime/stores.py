"""Paths on S3 and HDFS that Python reaches by itself, with no JVM. So they serve in tasks, and without Spark."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.locations import LocalPath, Location, as_bytes, is_local_path

S3_SCHEMES, HDFS_SCHEMES = ("s3a", "s3", "s3n"), ("hdfs", "viewfs")
REQUEST_BYTES = 32 * 2**20
S3_TRIES = 5


@dataclass(frozen=True)
class Connection:
    """What it takes to open a file system in any process."""

    scheme: str
    authority: str  # a bucket, or a name node
    options: tuple[tuple[str, Any], ...] = field(repr=False)  # some are credentials


class StorePath(Location):
    def __init__(self, connection: Connection, path: PurePosixPath) -> None:
        self._connection, self._path = connection, path
        self.url = f"{connection.scheme}://{connection.authority}{path}"

    @classmethod
    def of(cls, url: str, options: Mapping[str, Any]) -> "StorePath":
        """`options` are those of Arrow's `S3FileSystem`, or the settings of an HDFS client and its `user`."""
        scheme, _, rest = url.partition("://")
        authority, _, path = rest.partition("/")
        return cls(Connection(scheme, authority, tuple(options.items())), PurePosixPath("/", path))

    def __truediv__(self, name: str) -> "StorePath":
        return StorePath(self._connection, self._path / name)

    @property
    def parent(self) -> "StorePath | None":
        return StorePath(self._connection, self._path.parent) if self._path.name else None

    def exists(self) -> bool:
        return self._system.get_file_info(self._key).type.name != "NotFound"

    def is_folder(self) -> bool:
        return self._system.get_file_info(self._key).type.name == "Directory"

    def size(self) -> int:
        with self.opened() as file:
            return file.size()

    def stamp(self) -> str:
        found = self._system.get_file_info(self._key)
        return f"{found.size} {found.mtime_ns}"

    def listed(self) -> list[tuple[Location, int | None]]:
        from pyarrow import fs

        found = sorted(self._system.get_file_info(fs.FileSelector(self._key)), key=lambda entry: entry.base_name)
        return [(self / entry.base_name, entry.size if entry.is_file else None) for entry in found]

    def read(self, most: int = 2**30, start: int = 0) -> bytes:
        with self.opened() as file:
            return file.read_at(min(most, file.size() - start), start)

    def fetch(self, folder: Path) -> Path:
        with self.opened() as source, (folder / "copy").open("wb") as copy:
            shutil.copyfileobj(source, copy, REQUEST_BYTES)
        return folder / "copy"

    def opened(self) -> pa.NativeFile:
        return self._system.open_input_file(self._key)

    def write(self, content: str | bytes) -> None:
        with self._system.open_output_stream(self._key, compression=None) as target:
            target.write(as_bytes(content))

    def upload(self, file: Path) -> None:
        with pa.memory_map(str(file)) as source, self._system.open_output_stream(self._key, compression=None) as target:
            shutil.copyfileobj(source, target, REQUEST_BYTES)

    def move_to(self, target: Location) -> None:
        assert isinstance(target, StorePath)
        self._system.move(self._key, target._key)

    def delete(self) -> None:
        kind = self._system.get_file_info(self._key).type.name
        if kind != "NotFound":
            (self._system.delete_dir if kind == "Directory" else self._system.delete_file)(self._key)

    @property
    def _system(self) -> Any:
        return _opened(self._connection)

    @property
    def _key(self) -> str:
        bucket = self._connection.authority if self._connection.scheme in S3_SCHEMES else ""
        return f"{bucket}{self._path}"


def located_without_spark(text: str) -> Location:
    """S3 is reached as the AWS tools would reach it, and HDFS by the settings in HADOOP_CONF_DIR."""
    scheme = text.partition("://")[0]
    if is_local_path(text):
        return LocalPath.of(text)
    if scheme in HDFS_SCHEMES:
        return StorePath.of(text, {})
    if scheme not in S3_SCHEMES:
        raise InputError(f"{text} is not on a local disk, S3 or HDFS. Copy it to one of those.")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return StorePath.of(text, {"endpoint_override": endpoint, "region": region if endpoint else None})


@cache
def _opened(connection: Connection) -> Any:
    from pyarrow import fs

    options = dict(connection.options)
    if connection.scheme in HDFS_SCHEMES:
        return fs.PyFileSystem(fs.FSSpecHandler(_hdfs(connection.scheme, connection.authority, **options)))
    if not options["region"]:
        elsewhere = "amazonaws.com" not in (options["endpoint_override"] or "amazonaws.com")
        options["region"] = "us-east-1" if elsewhere else fs.resolve_s3_region(connection.authority)
    # With a delayed opening, a small file takes one request, and not three.
    return fs.S3FileSystem(**options, retry_strategy=fs.AwsStandardS3RetryStrategy(S3_TRIES), allow_delayed_open=True)


def _hdfs(scheme: str, authority: str, user: str | None = None, **settings: Any) -> Any:
    """Arrow's own client would need Hadoop's native library, and start a JVM in each Python worker."""
    from hdfs_native.fsspec import BaseFileSystem

    if user:  # without Kerberos, the client would act as the system's user, which on YARN is the node manager's
        os.environ["HADOOP_USER_NAME"] = user

    class ForArrow(BaseFileSystem):
        protocol = scheme

        @classmethod
        def _strip_protocol(cls, path: str) -> str:
            return path  # parsed as a URL, it would end at any "?" or "#"

        def _open(self, path: str, mode: str = "rb", *given: Any, **options: Any) -> Any:
            file = super()._open(path, mode, *given, **options)
            write = file.write
            file.write = lambda data: write(bytes(data))  # it takes 80 times as long over a buffer of Arrow's
            return file

    return ForArrow(authority, **settings)
