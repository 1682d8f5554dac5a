"""A quicker start for the local JVM, through application class-data sharing (AppCDS).

The first run lists the classes that it loads. After it, a process of the lowest priority stores them, parsed and
verified, in the user's cache folder. Later runs map that archive; the JVM ignores one that does not fit it.
On 2 cores, it takes starting Spark and opening a Parquet file from 3.6 s to 1.8 s.
"""

import hashlib
import shlex
import subprocess
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from hybridsim_spark.core.cache import cache_folder

MOST_ARCHIVES = 3  # each takes about 200 MB
RETRY_SECONDS = 24 * 3600  # after a dump that failed or was killed
# The arguments are the draft, the archive and the command. Only a whole archive ever has the archive's name.
DUMP = 'draft=$1 archive=$2; shift 2; nice -n 19 "$@" && mv -f "$draft" "$archive"; rm -f "$draft" "$draft.classes"'


@dataclass(frozen=True)
class ClassData:
    java: Path
    archive: Path
    draft: Path | None  # set if this run is to make the archive

    @classmethod
    def of(cls, java: Path) -> "ClassData | None":
        """There is an archive for each installation of Java and Spark."""
        folder = cache_folder()
        if not folder:
            return None
        parts = [java.resolve(), *Path(_find_spark_home(), "jars").glob("spark-core*")]
        stamp = repr([(str(part), part.stat().st_mtime_ns, part.parent.stat().st_mtime_ns) for part in parts])
        archive = folder / f"classes-{hashlib.sha256(stamp.encode()).hexdigest()[:16]}.jsa"
        tried = archive.with_suffix(".tried")
        due = not archive.exists() and not _recent(tried)
        return cls(java, archive, archive.with_suffix(f".{uuid.uuid4().hex}.draft") if due else None)

    @property
    def java_options(self) -> str:
        if self.draft:
            return shlex.quote(f"-XX:DumpLoadedClassList={self.draft}.classes")
        # The JVM would print its reasons for ignoring an archive among the results.
        return f"-Xlog:disable {shlex.quote(f'-XX:SharedArchiveFile={self.archive}')}" * self.archive.exists()

    def dump(self, spark: SparkSession) -> None:
        """Start making the archive, if it is due. Call it after the work, whose classes are then listed."""
        tried, classes = self.archive.with_suffix(".tried"), Path(f"{self.draft}.classes")
        if not self.draft or not classes.exists():  # the user's own Java options have replaced ours
            return
        context: Any = spark.sparkContext
        with suppress(OSError):  # a run has not failed for want of an archive
            if _recent(tried):
                classes.unlink()  # a run beside this one was first
                return
            tried.touch()
            self._prune()
            listed = classes.read_bytes()
            classes.unlink()  # the JVM is still writing to it
            classes.write_bytes(listed[: listed.rfind(b"\n") + 1])
            path = context._jvm.System.getProperty("java.class.path")
            options = [f"-XX:SharedClassListFile={classes}", f"-XX:SharedArchiveFile={self.draft}", "-cp", path]
            command = [self.java, "-Xshare:dump", "-XX:+UseParallelGC", "-Xmx1g", *options]
            silent: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            shell = ["sh", "-c", f"({DUMP}) &", "sh", self.draft, self.archive, *command]
            subprocess.run(list(map(str, shell)), start_new_session=True, check=False, **silent)

    def _prune(self) -> None:
        """Remove the oldest archives, and whatever killed runs have left."""
        folder = self.archive.parent
        archives = sorted(folder.glob("classes-*.jsa"), key=lambda file: -file.stat().st_mtime)
        oldest = {file.stem for file in archives[MOST_ARCHIVES - 1 :]}  # with their marks, so they can be made again
        for file in folder.glob("classes-*"):
            if file.stem in oldest or not (file in archives or _recent(file)):
                file.unlink(missing_ok=True)


def _recent(file: Path) -> bool:
    return file.exists() and time.time() - file.stat().st_mtime < RETRY_SECONDS
