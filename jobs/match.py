"""`hybridsim match` for spark-submit. It takes the same TOML file and flags."""

from hybridsim_spark.cli.process import run

if __name__ == "__main__":
    run("match")
