"""A `spark.python.daemon.module` for local runs: Spark's own daemon, with the imports done before it forks.

Each worker would otherwise spend 1.1 s on them, and 0.3 s on loading Numba's private registries.
"""

import gc
import runpy
import sys
from importlib import import_module

if __name__ == "__main__":
    # Spark puts its archives first, and Python compiles what it takes from them anew each time.
    sys.path.sort(key=lambda entry: entry.endswith((".zip", ".jar")))
    import_module("hybridsim_spark.pipeline")
    import_module("numba.core.registry").cpu_target.target_context.refresh()  # as before a first kernel
    gc.freeze()  # the daemon collects garbage after every task
    runpy.run_module("pyspark.daemon", run_name="__main__")
