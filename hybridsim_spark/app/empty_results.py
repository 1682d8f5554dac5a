"""Saying why a result has no rows."""

import logging

import numpy as np

from hybridsim_spark.core.arrays import numbers_in
from hybridsim_spark.pipeline import Job, Result
from hybridsim_spark.scoring.rules import Rules

log = logging.getLogger(__name__)


def warn_if_empty(job: Job, result: Result, name: str) -> None:
    if not result.lists.rows:
        log.warning("The %s table has no rows: %s.", name, _cause(job, result, name == "recommendations"))


def _cause(job: Job, result: Result, recommended: bool) -> str:
    settings, inputs, selection, size = job.settings, job.inputs, result.layout.selection, job.corpus.vertices.size
    if inputs.pairs is not None:
        return "pairs lists none"
    if size == 1:
        return "there is only one vertex"
    given = {
        "sources": inputs.sources is not None,
        "targets": inputs.targets is not None,
        "same": settings.same,
        "different": settings.different,
        "exclude_linked": settings.exclude_linked and not recommended,
    }
    rules = " and ".join(name for name, present in given.items() if present)
    pair = ("unlinked pair" if recommended else "pair") + (f" is allowed by {rules}" if rules else "")
    if not job.runner.call("look for a pair", _has_a_pair, job.rules):
        return f"no {pair}" if rules else "no path joins two vertices"
    none = f"no {pair}{' and' if rules else ''}"
    score = "score" if recommended else f"{selection.table} {'distance' if selection.distance else 'score'}"
    if settings.threshold is not None:
        bound = "at most" if result.layout.holds_distances else "at least"
        return f"{none} has a {score} of {bound} {settings.threshold:g}. Loosen the threshold"
    if selection.distance or not selection.k:
        return f"no {pair}" if rules else f"there is no {pair}"
    empty = min(field.empty for field in job.fields)
    cause = f"{none} has a {score} above 0"
    if selection.table == "neighbor":
        cause += ". That compares the content of one vertex with that of the other's neighbours"
    return cause + (f". The content of {empty:,} of the {size:,} vertices is empty" if empty else "")


def _has_a_pair(rules: Rules) -> bool:
    """Whether some group has a source, and another vertex as a target."""
    roles = rules.roles(numbers_in(range(rules.size)), with_links=False)
    _, groups = np.unique(roles.group, return_inverse=True)
    sides = roles.is_source, roles.is_target, roles.is_source & roles.is_target
    sources, targets, both = (np.bincount(groups, side) for side in sides)
    return bool((sources * targets > both).any())
