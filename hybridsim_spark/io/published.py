"""Finding a part of a result while a run replaces it, or after one has died doing so."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from hybridsim_spark.runtime.locations import Location

P = TypeVar("P", Path, Location)

PREFIX = "_hybridsim-"  # of a run's own folder
STAGING, JOURNAL = "new", "journal"  # in it


def published(folder: P, children: Iterable[P], name: str) -> P:
    """Once a run has written its journal, its result is the one that counts, even where it is not yet in place."""
    runs = (child for child in children if child.name.startswith(PREFIX) and (child / JOURNAL).exists())
    return next((run / STAGING / name for run in runs if (run / STAGING / name).exists()), folder / name)
