"""What each command does."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from pyspark.sql import functions as F

from hybridsim_spark import measures
from hybridsim_spark.cli import summaries
from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.cli.console import Console
from hybridsim_spark.cli.inputs import read_graph, read_vertices
from hybridsim_spark.cli.workspace import Workspace, workspace
from hybridsim_spark.errors import InputError
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.settings import Table


def execute(command: str, settings: CommandSettings, console: Console) -> None:
    if command == "measures":
        console.say(summaries.measure_list())
        return
    action, outputs = ACTIONS[command]
    _check(command, settings, writes=bool(outputs))
    with workspace(command, settings, outputs, console, _packages(command, settings)) as space:
        space.finish(action(space))


def _check(command: str, settings: CommandSettings, *, writes: bool) -> None:
    """Refuse all that can be refused before Spark starts."""
    computed = command == "cluster" and settings.similarities
    needed = [
        *(() if computed else ("vertices", "edges")),
        *{"classify": ["label"], "explain": ["pair"]}.get(command, []),
    ]
    for name in [
        *needed,
        *(["output"] if writes else []),
        *(["vertices"] if computed and settings.label else []),
    ]:
        if not getattr(settings, name):
            raise InputError(f"hybridsim {command} needs --{name}, as a flag or in a TOML file.")
    if settings.pairs and command in ("cluster", "classify"):
        raise InputError(f"hybridsim {command} selects its own pairs. Drop pairs.")
    if command == "explain" and (not isinstance(settings.pair, list) or len(settings.pair) != 2):
        raise InputError("pair must be two vertex ids.")
    if command == "cluster":
        from hybridsim_spark.mining.clustering import check

        check(settings, computed=bool(computed))
    if settings.measure != "auto" and not computed:
        measures.build(settings)
    elif not settings.content and not computed:
        raise InputError("Name the column that holds the vertices' content with --content.")
    for jar in settings.jars if command == "cluster" else ():
        if "://" not in jar and not Path(jar).is_file():
            raise InputError(f"The JAR {jar} does not exist. Check --jars.")


def _packages(command: str, settings: CommandSettings) -> str | None:
    if command != "cluster" or settings.clusters or settings.jars or "graphframes" in str(settings.spark):
        return None
    from hybridsim_spark.mining.frames import graphframes_package

    return graphframes_package()


def run(space: Workspace) -> str:
    job, settings = space.job(), space.settings
    tables: dict[str, dict[str, Any]] = {}
    for table in settings.tables:
        result = job.table(table)
        with space.stages.step(f"{table}: write"):
            written = space.write(table, job.with_ids(result.numbered))
            tables[table] = {"rows": written.count(), **result.notes}
        settings.require_rows_within_limit(tables[table]["rows"], table)
        if table == settings.tables[0]:
            best = summaries.best_pairs(written, table, job.distance)
    if job.fitted.model:
        space.write_text("model.json", json.dumps(job.fitted.model, indent=2))
    space.report["tables"] = tables
    return best + summaries.table_list(tables, space.folder)


def estimate(space: Workspace) -> str:
    job = space.job()
    return "\n\n".join(summaries.estimate(table, job.estimate(table)) for table in space.settings.tables)


def explain(space: Workspace) -> str:
    from hybridsim_spark.mining.explanation import explain_pair

    return str(explain_pair(space.job(), *space.settings.pair))


def cluster(space: Workspace) -> str:
    from hybridsim_spark.mining.clustering import from_graph, from_table

    settings, table = space.settings, space.settings.tables[0]
    if settings.similarities:
        scores = space.reader.read(settings.similarities, Wanted("pairs", ("src", "dst"), (table,)), {table: False})
        vertices = (
            read_vertices(space.reader, replace(settings, content=()), [], labelled=True) if settings.vertices else None
        )
        clusters = from_table(scores, vertices, settings, space.stages, table, None)
    else:
        job, clusters = from_graph(*read_graph(space.reader, settings, labelled=True), space.stages, table)
        space.describe(job)
    sizes = space.write("clusters", clusters.frame).groupBy("cluster").count().orderBy(F.desc("count")).take(10)
    space.report |= clusters.notes | (clusters.agreement(settings.label) if settings.label else {})
    return summaries.clusters(space.report, [row["count"] for row in sizes], space.folder)


def classify(space: Workspace) -> str:
    from hybridsim_spark.mining.classification import predict

    predictions, notes = predict(space.job(labelled=True), space.settings.tables[0])
    with space.stages.step("predictions: write"):
        rows, predicted = space.write("predictions", predictions).agg(F.count("*"), F.count("label")).collect()[0]
    space.report |= notes | {"unlabelled": rows, "predicted": predicted}
    return f"Predicted a label for {predicted:,} of the {rows:,} vertices that had none: {space.folder}/predictions"


def evaluate(space: Workspace) -> str:
    from hybridsim_spark.mining.evaluation import evaluate_job

    evaluation = evaluate_job(space.job(labelled=True))
    space.write_text("evaluation.json", json.dumps(evaluation.figures, indent=2, allow_nan=False))
    space.write_text("evaluation.html", evaluation.to_html())
    space.report["recommended_content_weight"] = weight = evaluation.recommended_content_weight
    return (
        f"{evaluation.figures['verdict']}\nUse --content-weight {weight}. The figures: {space.folder}/evaluation.html"
    )


# Each command's action, which returns its summary, and all the names that it may write.
ACTIONS: dict[str, tuple[Callable[[Workspace], str], tuple[str, ...]]] = {
    "run": (run, (*get_args(Table), "model.json")),
    "estimate": (estimate, ()),
    "explain": (explain, ()),
    "cluster": (cluster, ("clusters",)),
    "classify": (classify, ("predictions",)),
    "evaluate": (evaluate, ("evaluation.json", "evaluation.html")),
}
