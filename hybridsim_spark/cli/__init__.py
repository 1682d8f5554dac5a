"""The `hybridsim` command."""

import logging
import sys
from collections.abc import Sequence

from hybridsim_spark.app.failures import explained
from hybridsim_spark.cli.arguments import parse
from hybridsim_spark.cli.console import Console
from hybridsim_spark.cli.query import query
from hybridsim_spark.core.errors import InputError

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 when done, 2 for bad settings or bad input, and 1 for anything else."""
    verbose = False
    with Console() as console:
        try:
            arguments = sys.argv[1:] if arguments is None else arguments
            if arguments and arguments[0] == "query":
                console.say(query(arguments[1:]))
                return 0
            command, settings = parse(arguments, console.secrets)
            verbose = settings.verbose
            # Imported late, so that --help and a mistyped flag answer at once.
            from hybridsim_spark.cli.commands import execute

            execute(command, settings, console)
        except KeyboardInterrupt:
            log.error("Interrupted.")
            return 1
        except Exception as error:
            known = explained(error)
            log.error("%s", known or "The run failed.", exc_info=not known or (verbose and known is not error))
            return 2 if isinstance(known, InputError) else 1
    return 0
