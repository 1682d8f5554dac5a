"""Zip the package for `spark-submit --py-files`. The path is dist/hybridsim_spark.zip unless one is given."""

import sys
from pathlib import Path

from hybridsim_spark.runtime.spark.workers import write_archive

if __name__ == "__main__":
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "dist/hybridsim_spark.zip")
    path.parent.mkdir(parents=True, exist_ok=True)
    print(write_archive(path))
