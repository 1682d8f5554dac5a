"""The folder for what is costly to make and safe to delete: the compiled kernels."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def cache_folder() -> Path | None:
    """The user's cache folder or, for an executor without a home, a temporary one. None if neither will do.

    What lies there is run as code, so nobody else may be able to write to it.
    """
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 - Path's would raise
    for folder in (home / "hybridsim", Path(tempfile.gettempdir(), f"hybridsim-cache-{os.getuid()}")):
        with suppress(OSError):
            if folder.is_absolute():
                folder.mkdir(0o700, parents=True, exist_ok=True)
                status = folder.lstat()
                if status.st_uid == os.getuid() and not status.st_mode & 0o022 and os.access(folder, os.W_OK):
                    return folder
    return None
