"""All that can be refused from the settings alone, before any data is read or Spark is started."""

import logging
from dataclasses import replace
from pathlib import Path

from hybridsim_spark import measures
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError

log = logging.getLogger(__name__)

NEEDS = {"edge_weight": "edges", "edge_where": "edges", "interaction_weight": "interactions", "time": "interactions"}


def check(command: str, settings: CommandSettings) -> None:
    """What only one command needs is imported only for it."""
    computed = command == "cluster" and bool(settings.similarities)
    if settings.pairs and command in ("cluster", "classify"):
        raise InputError(f"hybridsim {command} selects its own pairs. Drop pairs.")
    for name, table in NEEDS.items():
        if (
            getattr(settings, name)
            and not getattr(settings, table)
            and not computed
            and not (command == "match" and settings.other_edges)
        ):
            raise InputError(f"{name} needs {table}. Give them, or drop {name}.")
    if settings.shares_users and not settings.interactions and not computed:
        raise InputError("shared_users needs a table of which user had which item. Give it as --interactions.")
    if settings.interactions and not (settings.shares_users or settings.lists_for_users or command == "match"):
        log.warning(
            "The interactions play no part, as the content has weights but no field such as users=1:shared_users."
        )
    if settings.interactions and plain(settings.user) == plain(settings.item):
        raise InputError(f'user and item both name the column "{settings.user}". Give each its own.')
    pair = settings.pair
    if command == "explain" and (isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2):
        raise InputError("pair must be two vertex ids.")
    if command == "cluster":
        from hybridsim_spark.mining import clustering

        clustering.check(settings, computed=computed)
    if command == "evaluate":
        from hybridsim_spark.mining import evaluation

        evaluation.check(settings)
    if command == "recommend":
        from hybridsim_spark.recommending import recommendation

        recommendation.check(settings)
    if command == "match":
        _check_match(settings)
        settings = replace(settings, threshold=None)  # it is no content score
    if not computed:
        measures.build(settings)
    for jar in settings.jars if command == "cluster" else ():
        if "://" not in jar and not Path(jar).is_file():
            raise InputError(f"The JAR {jar} does not exist. Check --jars.")


def _check_match(settings: CommandSettings) -> None:
    from hybridsim_spark.matching import matches

    matches.check(settings)
    if not settings.other_vertices:
        raise InputError("match needs a second catalogue. Give it as --other-vertices.")
    if settings.other_content and len(settings.other_content) != len(settings.content):
        raise InputError(
            f"The columns do not pair up: content has {len(settings.content)} ({', '.join(settings.content)}), and "
            f"other_content has {len(settings.other_content)} ({', '.join(settings.other_content)}). "
            "Name as many of each, in the same order."
        )
