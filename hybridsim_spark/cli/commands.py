"""What each command does."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from pyspark.sql import functions as F

from hybridsim_spark import measures
from hybridsim_spark.cli import summaries
from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.cli.console import Console
from hybridsim_spark.cli.inputs import read_graph, read_similarities
from hybridsim_spark.cli.workspace import Workspace, workspace
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Table
from hybridsim_spark.index.manifest import FOLDER
from hybridsim_spark.index.run import IndexedRun
from hybridsim_spark.io.store import Location

REPORTED_CLUSTERS = 100
CHANGES = "changes"


def execute(command: str, settings: CommandSettings, console: Console) -> None:
    if command == "measures":
        console.say(summaries.measure_list())
        return
    action, outputs = ACTIONS[command]
    if command == "run" and (settings.index or settings.previous):
        outputs = (*outputs, FOLDER, *([CHANGES] if settings.previous else []))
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


def _packages(command: str, settings: CommandSettings) -> str | None:
    from hybridsim_spark.mining.frames import GRAPH_ALGORITHMS, graphframes_package

    needed = command == "cluster" and settings.algorithm in GRAPH_ALGORITHMS
    return graphframes_package() if needed and not settings.jars and "graphframes" not in str(settings.spark) else None


def run(space: Workspace) -> str:
    settings, indexed = space.settings, _indexed(space)
    job = space.job(indexed=indexed)
    tables: dict[str, dict[str, Any]] = {}
    if "profile" in settings.tables:
        job.require_profile()  # before the tables that come first are scored
    for table in settings.tables:
        result = (indexed or job).table(table)
        with space.stages.beside(f"{table}: overview", partial(job.overview, result)) as overview:
            with space.stages.step(f"{table}: write"):
                written = space.write(table, job.frame(result))
            if indexed and indexed.previous:
                with space.stages.step(f"{table}: changes"):
                    space.write(f"{CHANGES}/{table}", indexed.changes(table, result, written))
            concentration, closest = overview.result()
        tables[table] = result.notes | {"concentration": concentration}
        if table == settings.tables[0]:
            best = summaries.best_pairs(closest, table)
    for model in filter(None, (field.statistics.model for field in job.fields)):
        space.write_text("model.json", json.dumps(model, indent=2))
    space.report |= {"tables": tables, "index": None, "refresh": None}
    if indexed:
        space.write_index(indexed)
    return best + summaries.refresh(space.report["refresh"]) + summaries.table_list(tables, space.folder)


def _indexed(space: Workspace) -> IndexedRun | None:
    """A refresh leaves an index too, for the next one."""
    settings = space.settings
    previous = Location.of(space.stages.spark, settings.previous) if settings.previous else None
    return IndexedRun(settings, settings.tables, space.tasks, previous) if settings.index or previous else None


def estimate(space: Workspace) -> str:
    job = space.job()
    return "\n\n".join(summaries.estimate(table, job.estimate(table)) for table in space.settings.tables)


def explain(space: Workspace) -> str:
    from hybridsim_spark.mining.explanation import explain_pair

    return str(explain_pair(space.job(), *space.settings.pair))


def recommend(space: Workspace) -> str:
    from hybridsim_spark.recommending.recommendation import frame_of, recommendations

    job = space.job()
    result = recommendations(job)
    with space.stages.step("recommendations: write"):
        space.write("recommendations", frame_of(job, result))
    space.report["settings"]["top_k"] = result.layout.selection.k
    space.report |= result.notes
    return summaries.recommendations(result.notes, space.folder)


def cluster(space: Workspace) -> str:
    from hybridsim_spark.mining.clustering import from_graph, from_table
    from hybridsim_spark.mining.labels import labels_of

    settings, reader = space.settings, space.reader
    if settings.similarities:
        score = settings.tables[0]
        clusters = from_table(*read_similarities(reader, settings, score), settings, space.tasks, score, None)
    else:
        job, clusters = from_graph(*read_graph(reader, settings, labelled=True), space.tasks, _given_table(settings))
        space.describe(job)
        if clusters.notes["algorithm"] == "smoothed":
            space.report["settings"]["top_k"] = None
    with space.stages.step("clusters: write"):
        space.write("clusters", clusters.frame)
        described = space.write("cluster_summaries", clusters.summaries).orderBy(F.desc("size"), "cluster")
        largest = [row.asDict() for row in described.take(REPORTED_CLUSTERS)]
    for row in largest:
        row["members"] = [id if isinstance(id, int) else str(id) for id in row["members"]]
    space.report |= clusters.notes | {"largest": largest}
    if settings.label:
        space.report |= clusters.agreement(labels_of(clusters.numbering, settings.label))
    return summaries.clusters(space.report, space.folder)


def classify(space: Workspace) -> str:
    from hybridsim_spark.mining.classification import predict

    predictions, notes = predict(space.job(labelled=True), _given_table(space.settings))
    with space.stages.step("predictions: write"):
        rows, predicted = space.write("predictions", predictions).agg(F.count("*"), F.count("label")).collect()[0]
    space.report |= notes | {"unlabelled": rows, "predicted": predicted}
    space.report["settings"] |= {"tables": [notes["table"]], "content_weight": notes["content_weight"]}
    return summaries.predictions(space.report, space.folder)


def evaluate(space: Workspace) -> str:
    from hybridsim_spark.mining.evaluation import evaluate_job

    evaluation = evaluate_job(space.job(labelled=True), space.settings.tables[0])
    figures = evaluation.figures
    space.write_text("evaluation.json", json.dumps(figures, indent=2, allow_nan=False))
    space.write_text("evaluation.html", evaluation.to_html())
    space.report |= {name: figures[name] for name in ("recommendation", "recommended_content_weight")}
    return f"{figures['verdict']}\n{figures['advice']}\nThe figures: {space.folder}/evaluation.html"


def _given_table(settings: CommandSettings) -> Table | None:
    return settings.tables[0] if settings.given("tables") else None


# Each command's action, which returns its summary, and all the names that it may write.
ACTIONS: dict[str, tuple[Callable[[Workspace], str], tuple[str, ...]]] = {
    "run": (run, (*get_args(Table), "model.json")),
    "estimate": (estimate, ()),
    "explain": (explain, ()),
    "recommend": (recommend, ("recommendations",)),
    "cluster": (cluster, ("clusters", "cluster_summaries")),
    "classify": (classify, ("predictions",)),
    "evaluate": (evaluate, ("evaluation.json", "evaluation.html")),
}
