"""pyspark-client has no Py4J, and nothing with which to start Spark."""

import sys

from tests.command import process

IMPORTS = """
import sys
import pyspark.sql

for name in ("py4j", "py4j.protocol", "pyspark.find_spark_home"):
    sys.modules[name] = None
import hybridsim_spark

print([getattr(hybridsim_spark, name) for name in hybridsim_spark.__all__])
try:
    hybridsim_spark.hybrid_similarity("v.parquet", content="x", engine="spark")
except hybridsim_spark.InputError as error:
    print(error)
"""


def test_all_is_imported_without_py4j():
    assert "only a client of Spark Connect" in process(sys.executable, "-c", IMPORTS)
