"""Choosing the engine, and opening its runner. PySpark is imported only once it has been chosen."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import GRAPH_ALGORITHMS
from hybridsim_spark.io.reader import CATALOG
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.embedded import EmbeddedRunner
from hybridsim_spark.runtime.locations import is_local_path
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.spark.site import default_file_system, running_session, site_master, under_spark_submit

log = logging.getLogger(__name__)


def pointer_to_spark(settings: CommandSettings, tables: Collection[Any] = ()) -> str | None:
    """What speaks for Spark, if anything does. `tables` are the caller's own."""
    paths = settings.paths
    signs = {
        "a DataFrame": any(isinstance(table, Dataset) for table in tables),
        f"the algorithm {settings.algorithm}": settings.algorithm in GRAPH_ALGORITHMS,
        "Spark's catalog": any(path.startswith(CATALOG) for path in paths.values()),
        "a path that is not local": not all(map(is_local_path, paths.values())),
    }
    if settings.engine != "embedded":
        signs |= {
            "the setting engine": settings.engine == "spark",
            "Spark's settings": bool(settings.master or settings.spark),
            "spark-submit": under_spark_submit(),
            "the running session": running_session() is not None,
            "this machine's Spark master": site_master() is not None,
            "this machine's default file system": not is_local_path(default_file_system()),
        }
    return next((sign for sign, present in signs.items() if present), None)


@contextmanager
def open_runner(
    settings: CommandSettings, tables: Collection[Any] = (), *, in_library: bool = False
) -> Iterator[Runner]:
    """`in_library`, a session that is started stays for the result to live in."""
    reason = pointer_to_spark(settings, tables)
    if not reason:
        with EmbeddedRunner(settings.task_bytes) as runner:
            yield runner
        return
    if settings.engine == "embedded":
        raise InputError(f"The embedded engine cannot go with {reason}. Use --engine spark, or leave the engine out.")

    from hybridsim_spark.runtime.spark.datasets import frame_of
    from hybridsim_spark.runtime.spark.graphframes import graphframes_package
    from hybridsim_spark.runtime.spark.runner import SparkRunner
    from hybridsim_spark.runtime.spark.session import Launch, session
    from hybridsim_spark.runtime.spark.workers import importable

    log.info("This runs on Spark, because of %s.", reason)
    given = {name: str(value) for name, value in settings.spark.items()}
    given |= {"spark.master": settings.master} if settings.master else {}
    fetched = settings.algorithm in GRAPH_ALGORITHMS and not settings.jars and "graphframes" not in str(given)
    launch = Launch(given, settings.jars, graphframes_package() if fetched else None, settings.verbose)
    own = [frame_of(table).sparkSession for table in tables if isinstance(table, Dataset)]
    with (
        nullcontext(own[0]) if own else session(launch, keep=in_library) as spark,
        importable(spark),
        SparkRunner(spark, owns_session=not in_library) as runner,
    ):
        yield runner
