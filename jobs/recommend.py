"""`hybridsim recommend` for spark-submit. It takes the same TOML file and flags."""

import sys

from hybridsim_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["recommend", *sys.argv[1:]]))
