"""The command as a process of its own, which may tune what a library must leave alone."""

import ctypes
import gc
import platform
import sys
from typing import NoReturn

from hybridsim_spark.cli import main

# By default, glibc hands a freed array's pages back at once, and the next array faults each of them in again.
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3
MALLOC_MEGABYTES = {M_TRIM_THRESHOLD: 256, M_TOP_PAD: 64, M_MMAP_THRESHOLD: 32}


def run(*command: str) -> NoReturn:
    """Run the process's arguments, after those given, and exit."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, megabytes in MALLOC_MEGABYTES.items():
            ctypes.CDLL(None).mallopt(parameter, megabytes * 2**20)
    gc.set_threshold(50_000)  # imports make many objects, and no garbage
    code = main([*command, *sys.argv[1:]])
    gc.freeze()  # which spares the exit a search of them all
    sys.exit(code)
