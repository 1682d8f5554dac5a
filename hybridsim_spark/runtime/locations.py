"""Files and folders. Those on a local disk are here; `stores.py` and `spark/hadoop.py` have the others."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from hybridsim_spark.core.errors import InputError

URL = re.compile(r"[A-Za-z][\w+.-]*:/")
DENIED = "Permission denied|AccessDenied|ACCESS_DENIED|AccessControlException"  # as the file systems word it
REQUESTS = 16  # that one process has open to a store

T = TypeVar("T")
R = TypeVar("R")


class Location(ABC):
    """A fully qualified path."""

    url: str
    local: Path | None = None

    @abstractmethod
    def __truediv__(self, name: str) -> "Location": ...

    @property
    @abstractmethod
    def parent(self) -> "Location | None": ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def stamp(self) -> str:
        """A text that changes whenever the file is written."""

    @abstractmethod
    def listed(self) -> list[tuple["Location", int | None]]:
        """A folder's children by name, each with its size, or None for a folder. It takes one request."""

    @abstractmethod
    def read(self, most: int = 2**30, start: int = 0) -> bytes: ...

    @abstractmethod
    def fetch(self, folder: Path) -> Path:
        """Return a file or folder on the local disk: itself, or a copy in `folder`."""

    @abstractmethod
    def opened(self) -> AbstractContextManager[pa.NativeFile]:
        """For Arrow's readers."""

    @abstractmethod
    def write(self, content: str | bytes) -> None: ...

    @abstractmethod
    def upload(self, file: Path) -> None:
        """Take a copy of a file that never changes."""

    @abstractmethod
    def move_to(self, target: "Location") -> None:
        """The target must not exist."""

    @abstractmethod
    def delete(self) -> None:
        """With all that is in it, if it exists."""

    def without_java(self) -> "Location":
        """The same place, in a form that can go to a task. It raises OSError if there is none."""
        return self

    def __str__(self) -> str:
        return str(self.local or self.url)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def children(self) -> list["Location"]:
        return [child for child, _ in self.listed()] if self.is_folder() else []

    def overlaps(self, other: "Location") -> bool:
        """Whether one is the other, or lies inside it."""
        return self._resolved.startswith(other._resolved) or other._resolved.startswith(self._resolved)

    def is_same(self, other: "Location") -> bool:
        return self._resolved == other._resolved

    @property
    def _resolved(self) -> str:
        return str(self.local.resolve() if self.local else self).rstrip("/") + "/"


class LocalPath(Location):
    def __init__(self, path: str | Path) -> None:
        self.path = self.local = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow links
        self.url = f"file:{self.path}"

    @classmethod
    def of(cls, text: str) -> "LocalPath":
        if not is_local_path(text):
            raise InputError(f"{text} is not on a local disk, so only Spark reaches it. Use --engine spark.")
        return cls(re.sub("^file:(//(localhost)?(?=/))?(?=/)", "", text))

    def __truediv__(self, name: str) -> "LocalPath":
        return LocalPath(self.path / name)

    @property
    def parent(self) -> "LocalPath | None":
        return LocalPath(self.path.parent) if self.path.name else None

    def exists(self) -> bool:
        return self.path.exists()

    def is_folder(self) -> bool:
        return self.path.is_dir()

    def size(self) -> int:
        return self.path.stat().st_size

    def stamp(self) -> str:
        """A copy can keep the time of modification, but not that of the last change."""
        status = self.path.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def listed(self) -> list[tuple[Location, int | None]]:
        """A link that leads nowhere is a file of no bytes."""
        children = map(LocalPath, sorted(self.path.iterdir()))
        return [(child, None if child.is_folder() else child.size() if child.exists() else 0) for child in children]

    def read(self, most: int = 2**30, start: int = 0) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(min(most, self.size()))

    def fetch(self, folder: Path) -> Path:
        return self.path

    def opened(self) -> pa.NativeFile:
        return pa.OSFile(str(self.path))

    def write(self, content: str | bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(as_bytes(content))

    def upload(self, file: Path) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.unlink(missing_ok=True)  # an earlier try's
        try:
            os.link(file, self.path)
        except OSError:  # another disk, or one without links
            shutil.copyfile(file, self.path)

    def move_to(self, target: Location) -> None:
        if not target.local or target.exists():
            raise OSError(f"Could not move {self} to {target}.")
        self.path.rename(target.local)

    def delete(self) -> None:
        if self.path.is_dir() and not self.path.is_symlink():
            shutil.rmtree(self.path, ignore_errors=True)  # all that can go
            if self.path.exists():
                shutil.rmtree(self.path)
        else:
            with suppress(FileNotFoundError, NotADirectoryError):
                self.path.unlink()


def is_local_path(text: str) -> bool:
    return text.startswith("file:/") or not URL.match(text)


def as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def concurrently(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """A store is slow to answer one request, and answers many at once."""
    with ThreadPoolExecutor(REQUESTS) as pool:
        return list(pool.map(request, items))
