"""Set up, and run the tests in two processes. Any arguments go to pytest."""

import sys

from bootstrap import run

if __name__ == "__main__":
    sys.exit(run("test", "-m", "pytest", "-n", "2", *sys.argv[1:], java=True))
