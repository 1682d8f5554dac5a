"""Paths on any file system that Spark can reach."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession


@dataclass(frozen=True)
class Location:
    """A fully qualified path, on Hadoop's file systems and with the session's credentials."""

    _jvm: Any
    _system: Any
    _path: Any

    @classmethod
    def of(cls, spark: SparkSession, text: str, *, escaped: bool = False) -> "Location":
        """`escaped` is for a URI with percent escapes, as Spark lists files."""
        context: Any = spark.sparkContext
        hadoop = context._jvm.org.apache.hadoop.fs
        path = hadoop.Path(context._jvm.java.net.URI(text) if escaped else text)
        system = path.getFileSystem(context._jsc.hadoopConfiguration())
        if system.getScheme() == "file":
            system = system.getRawFileSystem()  # which leaves no checksum files behind
        return cls(context._jvm, system, system.makeQualified(path))

    def __truediv__(self, name: str) -> "Location":
        return self._at(self._path.suffix("/" + name))

    def __str__(self) -> str:
        return str(self.local or self.url)

    @property
    def url(self) -> str:
        return self._path.toString()

    @property
    def name(self) -> str:
        return self._path.getName()

    @property
    def local(self) -> Path | None:
        uri = self._path.toUri()
        return Path(uri.getPath()) if uri.getScheme() == "file" else None

    def overlaps(self, other: "Location") -> bool:
        """Whether one is the other, or lies inside it."""
        first, second = (str(path.local.resolve() if path.local else path).rstrip("/") + "/" for path in (self, other))
        return first.startswith(second) or second.startswith(first)

    def exists(self) -> bool:
        return self._system.exists(self._path)

    def is_folder(self) -> bool:
        return self._system.isDirectory(self._path)

    def children(self) -> list["Location"]:
        found = self._system.listStatus(self._path) if self.is_folder() else []
        return sorted((self._at(status.getPath()) for status in found), key=lambda child: child.name)

    def matches(self) -> list["Location"]:
        """Expand a glob."""
        return [self._at(status.getPath()) for status in self._system.globStatus(self._path) or []]

    def read(self, most: int = 2**30) -> bytes:
        stream = self._system.open(self._path)
        try:
            return bytes(stream.readNBytes(most))
        finally:
            stream.close()

    def write(self, text: str) -> None:
        stream = self._system.create(self._path, True)
        try:
            stream.write(bytearray(text.encode()))
        finally:
            stream.close()

    def move_to(self, target: "Location") -> None:
        """The target must not exist: Hadoop would put a folder inside it, and report success."""
        if target.exists() or not self._system.rename(self._path, target._path):
            raise OSError(f"Could not move {self} to {target}.")

    def delete(self) -> None:
        if not self._system.delete(self._path, True) and self.exists():
            raise OSError(f"Could not delete {self}.")

    def _at(self, path: Any) -> "Location":
        return Location(self._jvm, self._system, path)
