"""Paths on any file system that Spark can reach."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.locations import URL, LocalPath, Location, as_bytes
from hybridsim_spark.runtime.stores import HDFS_SCHEMES, S3_SCHEMES, StorePath

# Arrow's options for S3, by Hadoop's names.
S3_OPTIONS = {
    "access.key": "access_key",
    "secret.key": "secret_key",
    "session.token": "session_token",
    "endpoint": "endpoint_override",
    "endpoint.region": "region",
}
# What Hadoop's client would encrypt, Arrow's must not write in the clear.
S3_ENCRYPTION = (
    "fs.s3a.encryption.algorithm",
    "fs.s3a.server-side-encryption-algorithm",
    "fs.s3.enableServerSideEncryption",
    "fs.s3.cse.enabled",
)
HDFS_SETTINGS = r"^(dfs|fs\.viewfs|fs\.defaultFS|hadoop\.(security|rpc))\b"


def located(spark: SparkSession, text: str) -> Location:
    """A path with no scheme is on the cluster's default file system."""
    from py4j.protocol import Py4JJavaError  # which a client of Connect may lack

    context: Any = spark.sparkContext
    hadoop, settings = context._jvm.org.apache.hadoop.fs, hadoop_settings(spark)
    # Hadoop would take whatever comes before a colon for a scheme.
    path = hadoop.Path(text) if URL.match(text) else hadoop.Path(None, None, text)
    try:
        system = path.getFileSystem(settings)
    except Py4JJavaError as error:
        if not re.search("UnsupportedFileSystem|ClassNotFound", reason := error.java_exception.toString()):
            raise
        raise InputError(
            f"Spark has no connector for {text} ({reason.rpartition(': ')[2]}). Check the scheme (S3's is s3a), "
            "and add the connector's JAR, as with --conf spark.jars.packages=... (docs/deployment.md)."
        ) from None
    found = HadoopPath(_FileSystem(context._jvm, hadoop, settings, system), system.makeQualified(path))
    return LocalPath.of(found.url) if system.getScheme() == "file" else found


def hadoop_settings(spark: SparkSession) -> Any:
    """Those that Spark's own readers use, which include any from `spark.conf.set`."""
    session: Any = spark
    return session._jsparkSession.sessionState().newHadoopConf()


def matching(settings: Any, pattern: str) -> dict[str, str]:
    """Some of Hadoop's settings. They cross from Java as one text, as each call takes a millisecond."""
    names = re.findall(r"[^\s\[\],]+", settings.getValByRegex(pattern).keySet().toString())
    return {name: value for name in names if (value := settings.get(name))}


@dataclass
class _FileSystem:
    jvm: Any
    package: Any  # org.apache.hadoop.fs
    settings: Any
    client: Any

    @cached_property
    def options(self) -> dict[str, Any]:
        """For a `StorePath` to the same place."""
        scheme = self.client.getScheme()
        if scheme in HDFS_SCHEMES:
            user = self.jvm.org.apache.hadoop.security.UserGroupInformation.getCurrentUser().getShortUserName()
            return matching(self.settings, HDFS_SETTINGS) | {"user": user}
        if scheme not in S3_SCHEMES:
            raise OSError(f"it has no client for {scheme}")
        if any(self._s3_setting(name) not in (None, "false") for name in S3_ENCRYPTION):
            raise OSError("it cannot apply Hadoop's settings for encryption")
        return {own: self._s3_setting(f"fs.s3a.{name}") for name, own in S3_OPTIONS.items()} | {
            "scheme": "http" if self._s3_setting("fs.s3a.connection.ssl.enabled") == "false" else "https",
            "force_virtual_addressing": self._s3_setting("fs.s3a.path.style.access") != "true",
        }

    def _s3_setting(self, name: str) -> str | None:
        """A bucket's own comes first. Either may lie in a key store."""
        own = name.replace("fs.s3a.", f"fs.s3a.bucket.{self.client.getUri().getAuthority()}.")
        found = self.settings.getPassword(own) or self.settings.getPassword(name)
        return self.jvm.String.valueOf(found).strip() if found else None


class HadoopPath(Location):
    """It is reached with the session's credentials."""

    def __init__(self, owner: _FileSystem, path: Any) -> None:
        self._owner, self._jvm, self._system, self._path = owner, owner.jvm, owner.client, path
        self._hadoop = owner.package
        self.url = path.toString()

    def __truediv__(self, name: str) -> Location:
        return self._at(self._hadoop.Path(self._path, self._hadoop.Path(None, None, name)))

    @property
    def parent(self) -> Location | None:
        path = self._path.getParent()
        return path and self._at(path)

    def exists(self) -> bool:
        return self._system.exists(self._path)

    def is_folder(self) -> bool:
        return self._system.isDirectory(self._path)

    def listed(self) -> list[tuple[Location, int | None]]:
        found = self._system.listStatus(self._path)
        entries = ((self._at(status.getPath()), None if status.isDirectory() else status.getLen()) for status in found)
        return sorted(entries, key=lambda entry: entry[0].name)

    def size(self) -> int:
        return self._system.getFileStatus(self._path).getLen()

    def stamp(self) -> str:
        status = self._system.getFileStatus(self._path)
        return f"{status.getLen()} {status.getModificationTime()}"

    def read(self, most: int = 2**30, start: int = 0) -> bytes:
        with closing(self._system.open(self._path)) as stream:
            stream.seek(start)
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream, min(most, self.size() - start)))

    def fetch(self, folder: Path) -> Path:
        self._system.copyToLocalFile(False, self._path, self._hadoop.Path(f"file:{folder}/copy"), True)
        return folder / "copy"

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        with (
            tempfile.TemporaryDirectory(prefix="hybridsim-") as folder,
            pa.OSFile(str(self.fetch(Path(folder)))) as file,
        ):
            yield file

    def upload(self, file: Path) -> None:
        self._system.copyFromLocalFile(False, True, self._hadoop.Path(f"file:{file}"), self._path)

    def write(self, content: str | bytes) -> None:
        with closing(self._system.create(self._path, True)) as stream:
            stream.write(bytearray(as_bytes(content)))

    def move_to(self, target: Location) -> None:
        """Hadoop would put a folder inside a target that exists, and report success."""
        assert isinstance(target, HadoopPath)
        if target.exists() or not self._system.rename(self._path, target._path):
            raise OSError(f"Could not move {self} to {target}.")

    def delete(self) -> None:
        if not self._system.delete(self._path, True) and self.exists():
            raise OSError(f"Could not delete {self}.")

    def without_java(self) -> Location:
        return StorePath.of(self.url, self._owner.options)

    def _at(self, path: Any) -> Location:
        return HadoopPath(self._owner, path)
