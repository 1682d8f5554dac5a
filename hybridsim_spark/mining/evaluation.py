"""Does the graph help on this data, and which table and content weight are best?"""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from hybridsim_spark import measures
from hybridsim_spark.core import display
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings, Table
from hybridsim_spark.mining import advice
from hybridsim_spark.mining.classification import leave_one_out
from hybridsim_spark.mining.examples import showcase
from hybridsim_spark.mining.figures import Figures
from hybridsim_spark.mining.labels import Labels, labels_of
from hybridsim_spark.mining.links import try_links
from hybridsim_spark.mining.neighbours import hybrids
from hybridsim_spark.pipeline import Job
from hybridsim_spark.scoring.selection import Selection

BY_LABELS, BY_LINKS = ("precision_at_k", "knn_accuracy"), ("link_auc", "link_recall_at_k")


@dataclass(frozen=True)
class Evaluation:
    figures: dict[str, Any]  # plain data, as in evaluation.json
    tested_pairs: pd.DataFrame | None  # held-out edges and non-edges, with their scores
    examples: list[dict[str, Any]]  # a `vertex`, with a list for each row of the figures' `concentration`

    @property
    def recommended_content_weight(self) -> float:
        """For the combined table."""
        return self.figures["recommended_content_weight"]

    @property
    def recommendation(self) -> dict[str, Any]:
        """The `table` and `content_weight` to use, and whether that is a `change`."""
        return self.figures["recommendation"]

    def to_html(self) -> str:
        """One page that needs no other file."""
        from hybridsim_spark.mining.page import render

        return render(self.figures, self.tested_pairs, self.examples)

    def _repr_html_(self) -> str:
        """The verdict is also outside the frame, which an untrusted notebook drops."""
        return display.paragraph(f"{self.figures['verdict']} {self.figures['advice']}") + display.page(self.to_html())


def check(settings: Settings) -> None:
    if settings.objective in BY_LABELS and not settings.label:
        raise InputError(f"The objective {settings.objective} needs known classes. Name their column with --label.")


def evaluate_job(job: Job, table: Table = "combined") -> Evaluation:
    k = job.settings.top_k or 10
    job = job.varied(top_k=k, threshold=None, all_pairs=False)
    settings = job.settings
    if table == "profile":
        job.require_profile()
    current, grid = _as_hybrid(job.selection(table)), hybrids(job)
    selections = list(dict.fromkeys([*grid, current, job.selection("combined")]))
    labels = labels_of(job.corpus.vertices, settings.label, job.runner) if settings.label else None

    with job.runner.step("neighbours"):
        by_labels = leave_one_out(job, labels, selections) if labels else {}
    with job.runner.step("links"):
        links = try_links(job, selections, k)
    blank: Figures = dict.fromkeys(BY_LABELS + BY_LINKS)
    found = {one: blank | by_labels.get(one, {}) | (links.figures[one] if links else {}) for one in selections}

    objective = _objective(settings, labels, found[current])
    name = advice.OBJECTIVES[objective].format(k=k)
    scores = {one: figure for one, figures in found.items() if (figure := figures[objective])}
    chosen = advice.recommended(scores, current)
    combined = {one: figure for one, figure in scores.items() if one.table == "combined"}
    shown = _to_show(scores, chosen, current)
    with job.runner.step("examples"):
        concentration, examples = showcase(job, shown, labels)
    accuracy = found[current]["knn_accuracy"]
    report = {
        "recommendation": _row(chosen, found[chosen]) | {"change": chosen != current},
        "current": _row(current, found[current]),
        "recommended_content_weight": advice.recommended(combined, job.selection("combined")).content_weight,
        "recommended_by": objective,
        "verdict": advice.verdict(scores, name),
        "advice": advice.advice(scores, name, current, chosen),
        "by_content_weight": [_row(one, found[one]) for one in grid if one.table == "combined"],
        "profile_by_content_weight": [_row(one, found[one]) for one in grid if one.table == "profile"],
        "adamic_adar": _plain(links.adamic_adar) if links else None,
        "concentration": concentration,
        "example_weight": shown[1].content_weight,
        "k": k,
        "measure": measures.described(job.fields, settings)[0].get("measure", "fields"),
        "distance": job.distance,
        "labelled_sample": len(accuracy.influences) if accuracy else 0,
        "tested_edges": int(links.tested.linked.sum()) if links else 0,
        "graph": job.health(),
    }
    return Evaluation(report, links.tested if links else None, examples)


def _as_hybrid(selection: Selection) -> Selection:
    """The content and contextual tables are the two ends of combined."""
    weight = {"content": 1.0, "contextual": 0.0}.get(selection.table)
    return selection if weight is None else replace(selection, table="combined", content_weight=weight)


def _objective(settings: Settings, labels: Labels | None, figures: Figures) -> str:
    """One class gives every table the same label figures, so they decide nothing."""
    classes = len(labels.classes) if labels else 0
    usable = [name for name in advice.OBJECTIVES if figures[name] and (classes > 1 or name in BY_LINKS)]
    if usable and settings.objective in ("auto", *usable):
        return usable[0] if settings.objective == "auto" else settings.objective
    few_edges = "The graph has too few edges to hold any out, or too few unlinked pairs"
    if settings.objective in BY_LINKS:
        raise InputError(f"{few_edges}, so {settings.objective} cannot be measured. Judge by --label instead.")
    fault = "all labelled vertices are of one class" if classes == 1 else "no two labelled vertices can be paired"
    if settings.objective != "auto":
        raise InputError(f"{settings.objective} cannot be measured, as {fault}. Use the objective link_auc.")
    raise InputError(
        f"{few_edges}, and {fault if labels else 'there are no labels'}. Name two classes or more with --label."
    )


def _to_show(scores: advice.BySelection, chosen: Selection, current: Selection) -> list[Selection]:
    """Content alone, and a hybrid from each table: the recommended one, the current one, or else its best."""
    shown = [advice.content_alone(current)]
    for table in dict.fromkeys(one.table for one in scores):
        mixed = {one: figure for one, figure in scores.items() if one.table == table and one.content_weight < 1}
        shown += [next((one for one in (chosen, current) if one in mixed), advice.best_of(mixed))] if mixed else []
    return shown


def _row(selection: Selection, figures: Figures) -> dict[str, Any]:
    return {"table": selection.table, "content_weight": selection.content_weight} | _plain(figures)


def _plain(figures: Figures) -> dict[str, Any]:
    values = {name: figure and figure.value for name, figure in figures.items()}
    return values | {f"{name}_interval": figure and figure.interval for name, figure in figures.items()}
