"""Getting this package to the Python workers, and their errors back."""

import hashlib
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from os import environ, pathsep
from pathlib import Path
from typing import Any
from weakref import WeakSet

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from hybridsim_spark.core.errors import InputError, RunError
from hybridsim_spark.runtime.spark.cluster import setting
from hybridsim_spark.runtime.spark.site import is_local_master

PACKAGE = Path(__file__).parents[2]

_supplied: "WeakSet[Any]" = WeakSet()


def write_archive(path: Path) -> Path:
    """Zip the package for `--py-files`. The same sources give the same bytes."""
    with zipfile.ZipFile(path, "w") as archive:
        for source in sorted(PACKAGE.rglob("*")):
            if source.is_file() and "__pycache__" not in source.parts:
                entry = zipfile.ZipInfo(source.relative_to(PACKAGE.parent).as_posix())
                archive.writestr(entry, source.read_bytes(), zipfile.ZIP_DEFLATED)
    return path


def context_of(spark: SparkSession) -> Any:
    """The SparkContext, or None under Spark Connect."""
    return None if type(spark).__module__.startswith("pyspark.sql.connect") else spark.sparkContext


def runs_locally(spark: SparkSession) -> bool:
    """Whether the tasks run in the driver's own JVM."""
    return is_local_master(setting(spark, "spark.master"))


@contextmanager
def importable(spark: SparkSession) -> Iterator[None]:
    """Let tasks that are defined in this scope import the package."""
    context = context_of(spark)
    if context and runs_locally(spark):
        # Local workers would otherwise be whichever `python3` is first on the PATH.
        before = context.pythonExec, context.environment
        context.pythonExec = environ.get("PYSPARK_PYTHON", sys.executable)
        if PACKAGE.parent.name not in ("site-packages", "dist-packages"):
            paths = [context.environment.get("PYTHONPATH"), str(PACKAGE.parent)]
            context.environment = context.environment | {"PYTHONPATH": pathsep.join(filter(None, paths))}
        try:
            yield
        finally:
            context.pythonExec, context.environment = before
        return
    # A package that was imported from an archive has been shipped as that archive.
    if PACKAGE.is_dir() and (context or spark) not in _supplied:
        if context:
            context.addPyFile(_archive()[0])
        else:
            spark.addArtifacts(_archive()[0], pyfile=True)
        _supplied.add(context or spark)
    yield


@cache
def _archive() -> tuple[str, tempfile.TemporaryDirectory[str]]:
    """Return the archive's path, and its folder, which lives as long as the cache holds it."""
    folder = tempfile.TemporaryDirectory(prefix="hybridsim-")
    path = write_archive(Path(folder.name, "package.zip"))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    return str(path.rename(path.with_name(f"hybridsim_spark-{digest}.zip"))), folder


@contextmanager
def translated_errors() -> Iterator[None]:
    """A task's exception reaches the driver as the text of its traceback."""
    try:
        yield
    except Exception as error:
        text = str(error) if isinstance(error, PySparkException) or type(error).__name__ == "Py4JJavaError" else ""
        if found := re.search(r"^\s*hybridsim_spark\.core\.errors\.InputError: (.*)$", text, re.MULTILINE):
            raise InputError(found[1]) from None
        if found := re.search(r"ModuleNotFoundError: No module named '(\w+)", text):
            raise RunError(
                f'The executors\' Python cannot import "{found[1]}". Install hybridsim-spark and its dependencies '
                "there, or ship an environment that has them and point PYSPARK_PYTHON at it (docs/deployment.md)."
            ) from None
        raise
