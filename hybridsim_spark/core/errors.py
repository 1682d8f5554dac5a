"""The errors that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad settings or bad input. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """A run that cannot finish for a known reason other than its input."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the known name nearest to `name`, or "" if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f' Did you mean "{by_lower[nearest[0]]}"?' if nearest else ""
