"""All that can be refused from the settings alone, before any data is read or Spark is started."""

from pathlib import Path

from hybridsim_spark import measures
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.core.errors import InputError


def check(command: str, settings: CommandSettings) -> None:
    """What only one command needs is imported only for it."""
    computed = command == "cluster" and bool(settings.similarities)
    if settings.pairs and command in ("cluster", "classify"):
        raise InputError(f"hybridsim {command} selects its own pairs. Drop pairs.")
    for name in ("edge_weight", "edge_where"):
        if getattr(settings, name) and not settings.edges and not computed:
            raise InputError(f"{name} needs edges. Give them, or drop {name}.")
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
    if not computed:
        measures.build(settings)
    for jar in settings.jars if command == "cluster" else ():
        if "://" not in jar and not Path(jar).is_file():
            raise InputError(f"The JAR {jar} does not exist. Check --jars.")
