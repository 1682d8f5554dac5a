"""Paths on any file system that Spark can reach."""

import re
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.locations import URL, LocalPath, Location


def located(spark: SparkSession, text: str) -> Location:
    """A path with no scheme is on the cluster's default file system."""
    from py4j.protocol import Py4JJavaError  # which a client of Connect may lack

    context: Any = spark.sparkContext
    hadoop = context._jvm.org.apache.hadoop.fs
    # Hadoop would take whatever comes before a colon for a scheme.
    path = hadoop.Path(text) if URL.match(text) else hadoop.Path(None, None, text)
    try:
        system = path.getFileSystem(context._jsc.hadoopConfiguration())
    except Py4JJavaError as error:
        if not re.search("UnsupportedFileSystem|ClassNotFound", reason := error.java_exception.toString()):
            raise
        raise InputError(
            f"Spark has no connector for {text} ({reason.rpartition(': ')[2]}). Check the scheme (S3's is s3a), "
            "and add the connector's JAR, as with --conf spark.jars.packages=... (docs/deployment.md)."
        ) from None
    found = HadoopPath(hadoop, context._jvm, system, system.makeQualified(path))
    return LocalPath.of(found.url) if system.getScheme() == "file" else found


class HadoopPath(Location):
    """It is reached with the session's credentials."""

    def __init__(self, hadoop: Any, jvm: Any, system: Any, path: Any) -> None:
        self._hadoop, self._jvm, self._system, self._path = hadoop, jvm, system, path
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

    def read(self, most: int = 2**30, start: int = 0) -> bytes:
        stream = self._system.open(self._path)
        try:
            stream.seek(start)
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream, min(most, self.size() - start)))
        finally:
            stream.close()

    def fetch(self, folder: Path) -> Path:
        self._system.copyToLocalFile(False, self._path, self._hadoop.Path(f"file:{folder}/copy"), True)
        return folder / "copy"

    def upload(self, file: Path) -> None:
        self._system.copyFromLocalFile(False, True, self._hadoop.Path(f"file:{file}"), self._path)

    def write(self, text: str) -> None:
        stream = self._system.create(self._path, True)
        try:
            stream.write(bytearray(text.encode()))
        finally:
            stream.close()

    def move_to(self, target: Location) -> None:
        """Hadoop would put a folder inside a target that exists, and report success."""
        assert isinstance(target, HadoopPath)
        if target.exists() or not self._system.rename(self._path, target._path):
            raise OSError(f"Could not move {self} to {target}.")

    def delete(self) -> None:
        if not self._system.delete(self._path, True) and self.exists():
            raise OSError(f"Could not delete {self}.")

    def _at(self, path: Any) -> Location:
        return HadoopPath(self._hadoop, self._jvm, self._system, path)
