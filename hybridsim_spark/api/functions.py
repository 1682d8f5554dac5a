"""The public functions. `public` adds the settings to each one's signature and help, from where they are declared.

What only one of them needs is imported when it is called.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from hybridsim_spark.api.call import on_graph, on_tables
from hybridsim_spark.api.keywords import in_keywords, public
from hybridsim_spark.api.results import computed
from hybridsim_spark.app.empty_results import warn_if_empty
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Table
from hybridsim_spark.search.forecast import Estimate

if TYPE_CHECKING:
    from hybridsim_spark.mining.evaluation import Evaluation
    from hybridsim_spark.mining.explanation import Explanation
    from hybridsim_spark.mining.membership import Clusters

AnyTable: TypeAlias = Any  # a Spark, pandas, Arrow or Polars table, or a path
Computed: TypeAlias = Any  # a ResultTable or, on Spark, a DataFrame


@public
def hybrid_similarity(
    vertices: AnyTable, edges: AnyTable | None = None, *, rank_by: Table = "combined", **settings: Any
) -> Computed:
    """Compute each vertex's closest others, by both content and links.

    Args:
        vertices, edges: Spark, pandas, Arrow or Polars tables, or paths. Or one GraphFrame or networkx graph.
        rank_by: The score to select and rank by.

    Returns:
        A table of src, dst, content, neighbor, contextual, combined and, for a top-k, rank. By profile, it also has
        surroundings and profile. Its `report` has the rows, recall and concentration.

    Raises:
        InputError: A setting or a table is at fault.
        RunError: The recall is below `min_recall`, or a dependency is missing.
    """
    with on_graph("run", vertices, edges, settings, rank_by) as request:
        job = request.job()
        result = job.table(request.settings.tables[0])
        warn_if_empty(job, result, request.settings.tables[0])
        with job.runner.beside("overview", partial(job.overview, result)) as overview:
            found = computed(job.runner, job.dataset(result), result.notes | {"graph": job.health()})
        found.report["concentration"], _ = overview.result()
        return found


@public
def estimate(
    vertices: AnyTable, edges: AnyTable | None = None, *, rank_by: Table = "combined", **settings: Any
) -> Estimate:
    """Tell from a sample what `hybrid_similarity` would make and cost, given the same arguments.

    Returns:
        The `pairs` to select from, the table's `rows` and `bytes`, and the `core_hours` under each method.
    """
    with on_graph("estimate", vertices, edges, settings, rank_by) as request:
        return request.job().estimate(request.settings.tables[0])


@public
def explain(
    vertices: AnyTable, edges: AnyTable | None = None, *, pair: tuple[Any, Any], **settings: Any
) -> "Explanation":
    """Show why the two ids in `pair` score as they do. The tables are as for `hybrid_similarity`.

    Returns:
        The scores, each field's part, the neighbours that add most to each half, and the terms that the two share.
    """
    from hybridsim_spark.mining.explanation import explain_pair

    with on_graph("explain", vertices, edges, settings | {"pair": pair}) as request:
        return explain_pair(request.job(), *pair)


@public
def recommend(vertices: AnyTable, edges: AnyTable | None = None, **settings: Any) -> Computed:
    """Find each vertex's `top_k` likeliest missing links, or score just the `pairs`.

    With `interactions`, the vertices are items, and it finds each user's. `sources` are then users.
    `threshold` is the least score, from 0 to 1. The tables are as for `hybrid_similarity`.

    Returns:
        A table of src, dst, score and rank. Its `report` has the recall of held-out edges or interactions.
    """
    from hybridsim_spark.recommending.recommendation import recommendations

    with on_graph("recommend", vertices, edges, settings) as request:
        job = request.job()
        result = recommendations(job)
        warn_if_empty(job, result, "recommendations")
        return computed(job.runner, job.dataset(result), result.notes | {"graph": job.health()})


@public
def match(
    vertices: AnyTable,
    edges: AnyTable | None = None,
    other_vertices: AnyTable | None = None,
    other_edges: AnyTable | None = None,
    **settings: Any,
) -> Computed:
    """Pair the records of two catalogues one to one. Each one's tables are as for `hybrid_similarity`.

    `threshold` is the least confidence, 0.5 unless given.

    Returns:
        A table of src, dst, confidence, content and surroundings. A record with no match has no row. With `truth`,
        its `report` has the precision and recall by threshold.
    """
    from hybridsim_spark.app.matching import match_inputs
    from hybridsim_spark.matching.matches import matches

    other = {"other_vertices": other_vertices, "other_edges": other_edges}
    with on_graph("match", vertices, edges, settings | other) as request:
        job, result = matches(match_inputs(request), request.settings.threshold, request.runner)
        return computed(job.runner, job.dataset(result), result.notes | {"graph": job.health()})


@public
def cluster(
    vertices: AnyTable,
    edges: AnyTable | None = None,
    *,
    rank_by: Table | None = None,
    summaries: bool = False,
    **settings: Any,
) -> Computed:
    """Group the vertices. The tables are as for `hybrid_similarity`.

    To give `rank_by`, or a setting that shapes a similarity table, asks for the clusters of that table. A `label`
    plays no part, but adds NMI and accuracy to the report.

    Returns:
        A table of id and cluster, numbered from 0 in the order of the clusters' least ids. Its `report` has the
        algorithm, and what that chose. With `summaries`, also a table of each cluster's size, typical members and
        telling terms.
    """
    from hybridsim_spark.mining.clustering import from_graph

    with on_graph("cluster", vertices, edges, settings, rank_by) as request:
        _, found = from_graph(*request.graph(labelled=True), request.runner, request.settings.given_table)
        return _computed_clusters(found, summaries)


@public
def cluster_table(
    table: AnyTable,
    vertices: AnyTable | None = None,
    *,
    rank_by: str = "combined",
    distance: bool | None = None,
    summaries: bool = False,
    **settings: Any,
) -> Computed:
    """Like `cluster`, for a similarity table that is already computed.

    Args:
        table: Rows of src, dst and the score that `rank_by` names.
        vertices: With them, those in no pair get a row too. `label` and `show` need them.
        distance: Whether the scores are distances. A table of ours knows, unless it has been through pandas or Polars.
    """
    from hybridsim_spark.mining.clustering import from_table

    if table is None or (settings.get("label") and vertices is None):
        raise InputError("Give a similarity table and, for a label, the vertices too.")
    with on_tables("cluster", settings | {"similarities": table, "vertices": vertices}) as request:
        found = from_table(*request.similarities(rank_by), request.settings, request.runner, rank_by, distance)
        return _computed_clusters(found, summaries)


@public
def classify(
    vertices: AnyTable, edges: AnyTable | None = None, *, label: str, rank_by: Table | None = None, **settings: Any
) -> Computed:
    """Predict a class for each vertex whose `label` column is null. The tables are as for `hybrid_similarity`.

    Its `top_k` closest labelled vertices vote, each with its score, or with the inverse of its distance. Unless you
    give `rank_by`, `content_weight` or `threshold`, the table and the weight are chosen by leave-one-out on a
    `sample` of the labelled vertices.

    Returns:
        A table of id, label and confidence, the winner's share of the votes. With no votes, both are null. Its
        `report`, and the metadata of its `label` column, have the choice.
    """
    from hybridsim_spark.mining.classification import predict

    with on_graph("classify", vertices, edges, settings | {"label": label}, rank_by) as request:
        predictions, notes = predict(request.job(labelled=True), request.settings.given_table)
        return computed(request.runner, predictions, _without_rows(notes))


@public
def evaluate(
    vertices: AnyTable, edges: AnyTable | None = None, *, rank_by: Table = "combined", **settings: Any
) -> "Evaluation":
    """Find whether the links help, and the best table and content weight. The tables are as for `hybrid_similarity`.

    `rank_by` and `content_weight` are what you use now. Another is recommended only if it is better beyond noise.

    Returns:
        The `recommendation`, all the `figures`, and a page of them from `to_html()`.
    """
    from hybridsim_spark.mining.evaluation import evaluate_job

    with on_graph("evaluate", vertices, edges, settings, rank_by) as request:
        found = evaluate_job(request.job(labelled=True), request.settings.tables[0])
    return replace(found, figures=found.figures | {"advice": in_keywords(found.figures["advice"])})


def _computed_clusters(clusters: "Clusters", summaries: bool) -> Computed:
    report, label = _without_rows(clusters.notes), clusters.settings.label
    if label:
        report |= clusters.agreement(label)
    table = computed(clusters.runner, clusters.dataset, report)
    return (table, computed(clusters.runner, clusters.summaries, report)) if summaries else table


def _without_rows(notes: Mapping[str, Any]) -> dict[str, Any]:
    """Those are the rows of the similarity table that a result came from, not its own."""
    return {name: value for name, value in notes.items() if name != "rows"}
