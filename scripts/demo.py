"""Set up, and run the main job on the bundled sample. Any flags go to `hybridsim run`."""

import sys

from bootstrap import run

if __name__ == "__main__":
    sys.exit(run("", "-m", "hybridsim_spark", "run", "conf/demo.toml", *sys.argv[1:]))
