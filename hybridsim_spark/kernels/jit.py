"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and keep the machine code on disk where there is a place for it."""
    # Code imported from an archive, as on executors, has no folder of its own to cache in.
    if Path(function.__code__.co_filename).is_file():
        with suppress(RuntimeError):  # Numba's answer when no cache folder is writable
            return numba.njit(cache=True, error_model="numpy")(function)
    return numba.njit(error_model="numpy")(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into the kernels that call it. It cannot allocate.

    Numba would otherwise count references to each array argument, atomically, at every call.
    """
    return numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function)
