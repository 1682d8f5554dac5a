"""What this machine says of Spark. Finding out does not import PySpark."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree


def is_local_master(master: str) -> bool:
    return master == "local" or master.startswith("local[")


def under_spark_submit() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def running_session() -> Any:
    """The SparkSession of this process, classic or Connect, or None."""
    # With neither there is no session, and asking pyspark-client for one may end the process.
    opened = sys.modules.get("py4j") or sys.modules.get("pyspark.sql.connect.session")
    if opened and (sql := sys.modules.get("pyspark.sql")):
        with suppress(RuntimeError, sys.modules["pyspark.errors"].PySparkRuntimeError):
            return sql.SparkSession.active()
    return None


def site_master() -> str | None:
    """The master that the environment or spark-defaults.conf names."""
    submitted = re.search(r"--master[ =]+(\S+)|spark\.master=(\S+)", os.environ.get("PYSPARK_SUBMIT_ARGS", ""))
    if submitted:
        return (submitted[1] or submitted[2]).strip("\"'")
    return os.environ.get("SPARK_REMOTE") or site_defaults().get("spark.master") or os.environ.get("MASTER")


def default_file_system() -> str:
    """Where Spark would look for a path that has no scheme."""
    core = Path(os.environ.get("HADOOP_CONF_DIR", "/nonexistent"), "core-site.xml")
    named = ElementTree.parse(core).findtext("property[name='fs.defaultFS']/value") if core.is_file() else None
    return site_defaults().get("spark.hadoop.fs.defaultFS") or (named or "file:///").strip()


def site_defaults() -> dict[str, str]:
    """What spark-defaults.conf sets, which our own defaults must not override."""
    folder = os.environ.get("SPARK_CONF_DIR") or Path(os.environ.get("SPARK_HOME", "/nonexistent"), "conf")
    path = Path(folder, "spark-defaults.conf")
    lines = path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
    entries = (line.replace("=", " ", 1).split(None, 1) for line in lines if line.strip().startswith("spark."))
    return {entry[0]: entry[-1].strip() for entry in entries}
