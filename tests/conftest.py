import os
import platform
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.oracle", "tests.command")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"


def pytest_collection_modifyitems(items):
    """The tests of Spark come last, since a running session makes it the default engine."""
    items.sort(key=_uses_spark)


def _uses_spark(item):
    """By its fixture, or by a parameter that starts with the word."""
    return "spark" in item.fixturenames or bool(re.search(r"[\[-]spark", item.name))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if re.search("This needs (parasail|dtaidistance)", str(error)) and platform.machine() != "x86_64":
            pytest.skip("its library has no wheel for this processor")
        raise


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    from hybridsim_spark.runtime.spark.session import local_defaults
    from hybridsim_spark.runtime.spark.workers import importable

    small = {
        "spark.master": "local[2]",
        "spark.driver.memory": "3g",
        "spark.log.level": "OFF",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        # On tables this small, generating code takes longer than running without it.
        "spark.sql.codegen.wholeStage": "false",
    }
    session = SparkSession.builder.config(map=local_defaults() | small).getOrCreate()
    with importable(session):
        yield session
    session.stop()


@pytest.fixture(scope="session")
def data():
    """The folder of real graphs."""
    if not Path(os.environ.get("HYBRIDSIM_DATA", ""), "cora").is_dir():
        pytest.skip("HYBRIDSIM_DATA does not name the folder of real graphs")
    return Path(os.environ["HYBRIDSIM_DATA"]).absolute()


@pytest.fixture
def real(data):
    """Read a real graph's vertices and edges."""
    return lambda name: [pq.read_table(f"{data}/{name}/{table}.parquet") for table in ("vertices", "edges")]
