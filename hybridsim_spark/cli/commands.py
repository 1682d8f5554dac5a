"""What each command does."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from hybridsim_spark.app.checks import check
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.app.empty_results import warn_if_empty
from hybridsim_spark.app.workspace import Workspace, workspace
from hybridsim_spark.cli import summaries
from hybridsim_spark.cli.console import Console
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Table
from hybridsim_spark.index.manifest import FOLDER
from hybridsim_spark.index.run import IndexedRun

REPORTED_CLUSTERS = 100
CHANGES = "changes"


def execute(command: str, settings: CommandSettings, console: Console) -> None:
    if command == "measures":
        console.say(summaries.measure_list())
        return
    action, outputs = ACTIONS[command]
    if command == "run" and (settings.index or settings.previous):
        outputs = (*outputs, FOLDER, *([CHANGES] if settings.previous else []))
    if command != "cluster":  # a file may hold the algorithm, which would point to Spark
        settings = replace(settings, algorithm="auto")
    settings = settings.for_command(command)
    _require(command, settings, writes=bool(outputs))
    check(command, settings)
    with workspace(command, settings, outputs, console.secrets) as space:
        summary = action(space)
    console.say(summary)


def _require(command: str, settings: CommandSettings, *, writes: bool) -> None:
    computed = command == "cluster" and settings.similarities
    needed = {
        "vertices": not computed or settings.label,
        "label": command == "classify",
        "pair": command == "explain",
        "output": writes,
    }
    for name in (name for name, wanted in needed.items() if wanted and not getattr(settings, name)):
        raise InputError(f"hybridsim {command} needs --{name}, as a flag or in a TOML file.")


def run(space: Workspace) -> str:
    settings, runner = space.settings, space.runner
    previous = runner.locate(settings.previous) if settings.previous else None
    # A refresh leaves an index too, for the next one.
    indexed = IndexedRun(settings, settings.tables, runner, previous) if settings.index or previous else None
    job = space.describe(indexed.prepare(*space.graph())) if indexed else space.job()
    tables: dict[str, dict[str, Any]] = {}
    if "profile" in settings.tables:
        job.require_profile()  # before the tables that come first are scored
    for table in settings.tables:
        result = (indexed or job).table(table)
        warn_if_empty(job, result, table)
        with runner.beside(f"{table}: overview", partial(job.overview, result)) as overview:
            space.write(table, job.dataset(result))
            if indexed and previous:
                with runner.step(f"{table}: changes"):
                    runner.write(indexed.changes(table, result), space.staged(CHANGES) / table)
        concentration, closest = overview.result()
        tables[table] = result.notes | {"concentration": concentration}
        if table == settings.tables[0]:
            best = summaries.best_pairs(closest, table)
    for model in filter(None, (field.statistics.model for field in job.fields)):
        space.staged("model.json").write(json.dumps(model, indent=2) + "\n")
    space.report |= {"tables": tables, "index": None, "refresh": None}
    if indexed:
        with runner.step("index: write"):
            space.report |= {"index": indexed.save(space.staged(FOLDER)), "refresh": indexed.notes}
    return best + summaries.refresh(space.report["refresh"]) + summaries.table_list(tables, space.folder)


def estimate(space: Workspace) -> str:
    job = space.job()
    return "\n\n".join(summaries.estimate(table, job.estimate(table)) for table in space.settings.tables)


def explain(space: Workspace) -> str:
    from hybridsim_spark.mining.explanation import explain_pair

    return str(explain_pair(space.job(), *space.settings.pair))


def recommend(space: Workspace) -> str:
    from hybridsim_spark.recommending.recommendation import recommendations

    job = space.job()
    result = recommendations(job)
    warn_if_empty(job, result, "recommendations")
    space.write("recommendations", job.dataset(result))
    space.report["settings"]["top_k"] = result.layout.selection.k
    space.report |= result.notes
    return summaries.recommendations(result.notes, space.folder)


def match(space: Workspace) -> str:
    from hybridsim_spark.app.matching import match_inputs
    from hybridsim_spark.matching.matches import matches

    inputs = match_inputs(space)
    space.resume()
    job, result = matches(inputs, space.settings.threshold, space.runner)
    space.describe(job)
    space.write("matches", job.dataset(result))
    space.report["settings"] |= {"top_k": None, "threshold": result.notes["threshold"]}
    space.report |= result.notes
    return summaries.matches(result.notes, space.folder)


def cluster(space: Workspace) -> str:
    from hybridsim_spark.mining.clustering import from_graph, from_table

    settings = space.settings
    if settings.similarities:
        score = settings.tables[0]
        clusters = from_table(*space.similarities(score), settings, space.runner, score, None)
    else:
        job, clusters = from_graph(*space.graph(labelled=True), space.runner, settings.given_table)
        space.describe(job)
        if clusters.notes["algorithm"] == "smoothed":
            space.report["settings"]["top_k"] = None
    space.write("clusters", clusters.dataset)
    space.write("cluster_summaries", clusters.summaries)
    largest = clusters.largest(REPORTED_CLUSTERS)
    for row in largest:
        row["members"] = [id if isinstance(id, int) else str(id) for id in row["members"]]
    space.report |= clusters.notes | {"largest": largest}
    if settings.label:
        space.report |= clusters.agreement(settings.label)
    return summaries.clusters(space.report, space.folder)


def classify(space: Workspace) -> str:
    from hybridsim_spark.mining.classification import predict

    predictions, notes = predict(space.job(labelled=True), space.settings.given_table)
    space.write("predictions", predictions)
    space.report |= notes
    space.report["settings"] |= {"tables": [notes["table"]], "content_weight": notes["content_weight"]}
    return summaries.predictions(space.report, space.folder)


def evaluate(space: Workspace) -> str:
    from hybridsim_spark.mining.evaluation import evaluate_job

    evaluation = evaluate_job(space.job(labelled=True), space.settings.tables[0])
    figures = evaluation.figures
    space.staged("evaluation.json").write(json.dumps(figures, indent=2, allow_nan=False) + "\n")
    space.staged("evaluation.html").write(evaluation.to_html() + "\n")
    space.report |= {name: figures[name] for name in ("recommendation", "recommended_content_weight")}
    return f"{figures['verdict']}\n{figures['advice']}\nThe figures: {space.folder}/evaluation.html"


# Each command's action, which returns its summary, and all the names that it may write.
ACTIONS: dict[str, tuple[Callable[[Workspace], str], tuple[str, ...]]] = {
    "run": (run, (*get_args(Table), "model.json")),
    "estimate": (estimate, ()),
    "explain": (explain, ()),
    "recommend": (recommend, ("recommendations",)),
    "match": (match, ("matches",)),
    "cluster": (cluster, ("clusters", "cluster_summaries")),
    "classify": (classify, ("predictions",)),
    "evaluate": (evaluate, ("evaluation.json", "evaluation.html")),
}
