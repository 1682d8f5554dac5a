"""Paths on any file system that Spark can reach."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from hybridsim_spark.core.errors import InputError

URL = re.compile(r"[A-Za-z][\w+.-]*:/")


@dataclass(frozen=True)
class Location:
    """A fully qualified path, on Hadoop's file systems and with the session's credentials."""

    _hadoop: Any
    _jvm: Any
    _system: Any
    _path: Any

    @classmethod
    def of(cls, spark: SparkSession, text: str, *, escaped: bool = False) -> "Location":
        """`escaped` is for a URI with percent escapes, as Spark lists files."""
        context: Any = spark.sparkContext
        hadoop = context._jvm.org.apache.hadoop.fs
        if escaped:
            path = hadoop.Path(context._jvm.java.net.URI(text))
        else:  # Hadoop would take whatever comes before a colon for a scheme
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
        if system.getScheme() == "file":
            system = system.getRawFileSystem()  # which leaves no checksum files behind
        return cls(hadoop, context._jvm, system, system.makeQualified(path))

    def __truediv__(self, name: str) -> "Location":
        return self._at(self._hadoop.Path(self._path, self._hadoop.Path(None, None, name)))

    def __str__(self) -> str:
        return str(self.local or self.url)

    @cached_property
    def url(self) -> str:
        return self._path.toString()

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Location | None":
        path = self._path.getParent()
        return path and self._at(path)

    @property
    def local(self) -> Path | None:
        return Path(self.url.removeprefix("file:")) if self.url.startswith("file:") else None

    def overlaps(self, other: "Location") -> bool:
        """Whether one is the other, or lies inside it."""
        return self._resolved.startswith(other._resolved) or other._resolved.startswith(self._resolved)

    def is_same(self, other: "Location") -> bool:
        return self._resolved == other._resolved

    @property
    def _resolved(self) -> str:
        return str(self.local.resolve() if self.local else self).rstrip("/") + "/"

    def exists(self) -> bool:
        return self._system.exists(self._path)

    def is_folder(self) -> bool:
        return self._system.isDirectory(self._path)

    def children(self) -> list["Location"]:
        return [child for child, _ in self.listed()] if self.is_folder() else []

    def listed(self) -> list[tuple["Location", int | None]]:
        """A folder's children by name, each with its size, or None for a folder. It takes one request."""
        found = self._system.listStatus(self._path)
        entries = ((self._at(status.getPath()), None if status.isDirectory() else status.getLen()) for status in found)
        return sorted(entries, key=lambda entry: entry[0].name)

    def matches(self) -> list["Location"]:
        """Expand a glob, a folder at a time. Hadoop's own expansion fails at any name with a colon."""
        parent, name = self.parent, self.name
        if self.exists():
            return [self]
        if not parent:
            return []
        if not re.search(r"[*?\[{\\]", name):
            return [child for folder in parent.matches() if (child := folder / name).exists()]
        pattern = self._hadoop.GlobPattern(name)
        return [child for folder in parent.matches() for child in folder.children() if pattern.matches(child.name)]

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
        """Return a file or folder on the local disk: itself, or a copy in `folder`."""
        if self.local:
            return self.local
        self._system.copyToLocalFile(False, self._path, self._hadoop.Path(f"file:{folder}/copy"), True)
        return folder / "copy"

    def fetch_decompressed(self, folder: Path) -> Path:
        """Like `fetch`, through the codec that the file's extension names, if any."""
        hadoop = self._jvm.org.apache.hadoop
        codec = hadoop.io.compress.CompressionCodecFactory(self._system.getConf()).getCodec(self._path)
        if not codec:
            return self.fetch(folder)
        source = codec.createInputStream(self._system.open(self._path))
        hadoop.io.IOUtils.copyBytes(source, self._jvm.java.io.FileOutputStream(f"{folder}/copy"), 2**16, True)
        return folder / "copy"

    def upload(self, file: Path) -> None:
        self._system.copyFromLocalFile(False, True, self._hadoop.Path(f"file:{file}"), self._path)

    def write(self, text: str) -> None:
        stream = self._system.create(self._path, True)
        try:
            stream.write(bytearray(text.encode()))
        finally:
            stream.close()

    def move_to(self, target: "Location") -> None:
        """The target must not exist: Hadoop would put a folder inside it, and report success."""
        if self.local and target.local and not target.local.exists():
            self.local.rename(target.local)  # a hundred times as quick, which keeps a swap's unsafe moment short
        elif target.exists() or not self._system.rename(self._path, target._path):
            raise OSError(f"Could not move {self} to {target}.")

    def delete(self) -> None:
        if not self._system.delete(self._path, True) and self.exists():
            raise OSError(f"Could not delete {self}.")

    def _at(self, path: Any) -> "Location":
        return Location(self._hadoop, self._jvm, self._system, path)
