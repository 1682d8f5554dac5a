"""How kernels are compiled, and where their machine code is kept."""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from hybridsim_spark.core.cache import cache_folder


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, and keep the machine code on disk where there is a place for it. Threads may share it."""
    compiled = numba.njit(error_model="numpy", nogil=True, **options)(function)
    package = function.__module__.rpartition(".")[0]
    if package and (folder := cache_folder()):
        compiled._cache = _Cache(folder / "kernels" / _digest(package) / f"{function.__module__}.{function.__name__}")
    return compiled


def reassociating(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose sums may be added in any fixed order, which lets them use SIMD."""
    return kernel(function, fastmath={"reassoc", "contract"})


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into the kernels that call it. It cannot allocate.

    Without the private `_nrt`, Numba counts references to each array argument, atomically, at every call:
    pushing Debian's package descriptions onto their heaps then takes 2.0 s rather than 0.7 s.
    """
    return numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function)


@cache
def _digest(package: str) -> str:
    """Of the compiler, and of all the sources that a package's kernels may have inlined. They may lie in a zip."""
    sources = [*sorted(files(package).iterdir(), key=str), files("hybridsim_spark.core") / "arrays.py"]
    return _hashed(numba.__version__, sys.version, *(source.read_bytes() for source in sources if source.is_file()))


def _hashed(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


class _Cache(caching.NullCache):
    """One kernel's machine code, in a file for each signature and processor. A failure costs only the time to compile.

    Numba's own cache misses a change to an inlined file, and raises on a full disk. It also numbers its files through
    an index, so two processes that save at once can leave one signature with the other's code.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            saved = pickle.loads((self.folder / _hashed(signature, context.codegen().magic_tuple())).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return compiler.CompileResult._rebuild(context, *saved)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        draft = self.folder / uuid.uuid4().hex
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(serialize.dumps(compiled._reduce()))
                draft.replace(self.folder / _hashed(signature, compiled.codegen.magic_tuple()))
            finally:
                draft.unlink(missing_ok=True)
