"""The least that a PySpark job with an Arrow stage can do: start, one stage, write."""

import sys

from pyspark.sql import SparkSession

if __name__ == "__main__":
    spark = SparkSession.builder.config("spark.ui.enabled", "false").getOrCreate()
    table = spark.read.parquet(sys.argv[1])
    table.mapInArrow(lambda batches: batches, table.schema).write.mode("overwrite").parquet(sys.argv[2])
    spark.stop()
