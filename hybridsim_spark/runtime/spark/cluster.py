"""What a session tells of its cluster: its settings, and the cores that it has or can get."""

from pyspark.sql import SparkSession

MOST_CORES = 20_000
CORE_SECONDS = 10.0  # of work, that it takes to be worth asking for one more core


def setting(spark: SparkSession, name: str, default: str = "") -> str:
    """Serverless Spark refuses to tell most settings."""
    try:
        return spark.conf.get(name, default) or default
    except Exception:
        return default


def cores_for(spark: SparkSession, at_hand: int, seconds: float) -> int:
    """The cores that so much work can use. Dynamic allocation asks for executors only once tasks wait for them."""
    each = int(setting(spark, "spark.executor.cores", "1"))
    if setting(spark, "spark.dynamicAllocation.enabled").lower() != "true":
        return max(at_hand, each * int(setting(spark, "spark.executor.instances", "0")))  # some may be yet to join
    most = min(MOST_CORES, each * int(setting(spark, "spark.dynamicAllocation.maxExecutors", str(MOST_CORES))))
    return max(at_hand, int(min(most, seconds / CORE_SECONDS)))


def hashing_to_each(spark: SparkSession, count: int) -> list[int]:
    """For each of so many partitions, the least integer that Spark's hash sends there."""
    tried = spark.range(0, 64 * count, 1, 1).selectExpr("int(id) as value", f"pmod(hash(int(id)), {count}) as place")
    least = dict(map(tuple, tried.groupBy("place").min("value").collect()))
    return [least[place] for place in range(count)]
