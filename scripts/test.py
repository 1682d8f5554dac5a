"""Set up, and run the tests. Any arguments go to pytest."""

import sys

from bootstrap import run

if __name__ == "__main__":
    sys.exit(run("test", "-m", "pytest", *sys.argv[1:], java=True))
