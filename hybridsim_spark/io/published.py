"""Finding a part of a result while a run replaces it, or after one has died doing so."""

from hybridsim_spark.runtime.locations import Location

PREFIX = "_hybridsim-"  # of a run's own folder
STAGING, JOURNAL = "new", "journal"  # in it


def published(folder: Location, name: str) -> Location:
    """Once a run has written its journal, its result is the one that counts, even where it is not yet in place."""
    runs = (child for child in folder.children() if child.name.startswith(PREFIX) and (child / JOURNAL).exists())
    return next((run / STAGING / name for run in runs if (run / STAGING / name).exists()), folder / name)
