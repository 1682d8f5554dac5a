"""How kernels are compiled, and where their machine code is kept.

Numba keeps machine code beside a function's source file, and renews it only when that one file changes. So each
kernel is given a copy of its file, in a folder named by the digest of all the sources that it may have inlined.
That also serves a package in a zip or a read-only folder.
"""

import ast
import hashlib
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

from hybridsim_spark.core.cache import cache_folder


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, and keep the machine code on disk where there is a place for it. Threads may share it."""
    if copy := _source_copy(function.__module__):
        function.__code__ = function.__code__.replace(co_filename=str(copy))
    return numba.njit(cache=bool(copy), error_model="numpy", nogil=True, **options)(function)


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
def _source_copy(module: str) -> Path | None:
    folder = cache_folder()
    if not folder or not _source(module):
        return None
    sources = [numba.__version__, *map(_source, sorted(_with_imports(module)))]
    digest = hashlib.sha256("\0".join(sources).encode()).hexdigest()[:20]
    copy = folder / "kernels" / digest / f"{module}.py"
    with suppress(OSError):  # a full disk costs only the time to compile
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            draft = copy.with_name(uuid.uuid4().hex)
            draft.write_text(_source(module), "utf-8")
            draft.replace(copy)
        return copy
    return None


def _with_imports(module: str) -> set[str]:
    """A module, and those of its package that it imports, directly or not."""
    package, found, waiting = module.partition(".")[0], set(), {module}
    while waiting:
        found.add(name := waiting.pop())
        waiting |= {other for other in _imports(name) - found if other.partition(".")[0] == package}
    return found


@cache
def _imports(module: str) -> set[str]:
    names = set()
    for statement in ast.parse(_source(module)).body:
        if isinstance(statement, ast.Import):
            names |= {alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            members = (f"{statement.module}.{alias.name}" for alias in statement.names)
            names |= {member if member in sys.modules else str(statement.module) for member in members}
    return names & sys.modules.keys()


@cache
def _source(module: str) -> str:
    """Empty for a module that has none, such as a notebook's."""
    loader = getattr(sys.modules.get(module), "__loader__", None)
    return (loader.get_source(module) or "") if loader and hasattr(loader, "get_source") else ""
