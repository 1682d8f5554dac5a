"""The public functions. Each hands its arguments on as `locals()`, before it has any other local name.

What only one of them needs is imported when it is called.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from pyspark.sql import DataFrame

from hybridsim_spark.api.call import Call, OpenCall
from hybridsim_spark.api.keywords import in_keywords, public
from hybridsim_spark.cli.inputs import read_similarities
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Algorithm, Objective, Table, convert
from hybridsim_spark.search.forecast import Estimate

if TYPE_CHECKING:
    from hybridsim_spark.mining.evaluation import Evaluation
    from hybridsim_spark.mining.explanation import Explanation
    from hybridsim_spark.mining.membership import Clusters

AnyTable: TypeAlias = Any  # a Spark, pandas, Arrow or Polars table, or a path
Columns: TypeAlias = str | Sequence[str]
Content: TypeAlias = Columns | Mapping[str, Any]


@public
def hybrid_similarity(
    vertices: AnyTable,
    edges: AnyTable | None = None,
    *,
    content: Content = (),
    measure: Any = "auto",
    options: Mapping[str, Any] | None = None,
    content_weight: float = 0.5,
    rank_by: Table = "combined",
    top_k: int | None = None,
    threshold: float | None = None,
    all_pairs: bool = False,
    pairs: AnyTable | None = None,
    sources: AnyTable | None = None,
    targets: AnyTable | None = None,
    exclude_linked: bool = False,
    same: Columns = (),
    different: Columns = (),
    show: Columns = (),
    max_rows: int = 2_000_000_000,
    id: str = "id",
    src: str = "src",
    dst: str = "dst",
    edge_weight: str | None = None,
    edge_where: str | None = None,
    direction: Literal["both", "out", "in"] = "both",
    allow_dangling: bool = False,
    encoding: str = "utf-8",
    method: Literal["exact", "lsh"] = "exact",
    target_recall: float = 0.95,
    min_recall: float | None = None,
    bands: int | None = None,
    rows: int | None = None,
    max_rounds: int = 8,
    seed: int = 0,
    task_memory: float = 1024.0,
    work_dir: str | PathLike[str] | None = None,
) -> DataFrame:
    """Compute each vertex's closest others, by both content and links.

    Args:
        vertices, edges: Spark, pandas, Arrow or Polars tables, or paths. Or one GraphFrame or networkx graph.
        content: A column, several, or weighted fields such as {"text": 0.7, "tags": 0.3}.
        measure, options: The name of a content measure or your own function, and its options.
        content_weight: The share of content in the combined and profile scores.
        rank_by: The score to select and rank by.
        top_k, threshold, all_pairs: Which pairs to keep. With none of them, each vertex's 10 closest.
        pairs: Score just these: a table, or a list of (src, dst).
        sources, targets: The only ids to have as src, or as dst: a table, or a list.
        exclude_linked: Leave out pairs that an edge joins.
        same, different: Vertex columns in which a pair must agree, or must not.
        show: Vertex columns to add, as src_<column> and dst_<column>.
        max_rows: Refuse a larger table.
        id, src, dst: The names of the vertex id column and of an edge's ends.
        edge_weight: An edge column that weighs the neighbourhood means.
        edge_where: A Spark SQL condition that an edge row must meet.
        direction: Which edges make a neighbour.
        allow_dangling: Go on when most edges have an end that is no vertex.
        encoding: Of text files.
        method: "lsh" is near-linear, and may miss pairs.
        target_recall, min_recall, bands, rows, max_rounds: For lsh: the recall to aim for and to fail below, the
            banding, and the most rounds.
        seed: Seeds every sample and hash.
        task_memory: Megabytes of data that one task may hold.
        work_dir: A folder that all executors reach, for the result and what leads to it.

    Returns:
        A computed Spark DataFrame of src, dst, content, neighbor, contextual, combined and, for a top-k, rank.
        By profile, it also has surroundings and profile. Its `report` has the rows, recall and concentration.

    Raises:
        InputError: A setting or a table is at fault.
        RunError: The recall is below `min_recall`, or a dependency is missing.
    """
    call, table = Call.on_graph(locals()), convert("rank_by", rank_by, Table)
    with call.opened() as opened:
        job = opened.job()
        result = job.table(table)
        report = result.notes | {"graph": job.health()}
        with job.tasks.stages.beside("overview", partial(job.overview, result)) as overview:
            frame = opened.kept(job.frame(result), report)
            report["concentration"], _ = overview.result()
        return frame


@public
def estimate(
    vertices: AnyTable,
    edges: AnyTable | None = None,
    *,
    content: Content = (),
    measure: Any = "auto",
    options: Mapping[str, Any] | None = None,
    content_weight: float = 0.5,
    rank_by: Table = "combined",
    top_k: int | None = None,
    threshold: float | None = None,
    all_pairs: bool = False,
    pairs: AnyTable | None = None,
    sources: AnyTable | None = None,
    targets: AnyTable | None = None,
    exclude_linked: bool = False,
    same: Columns = (),
    different: Columns = (),
    show: Columns = (),
    max_rows: int = 2_000_000_000,
    id: str = "id",
    src: str = "src",
    dst: str = "dst",
    edge_weight: str | None = None,
    edge_where: str | None = None,
    direction: Literal["both", "out", "in"] = "both",
    allow_dangling: bool = False,
    encoding: str = "utf-8",
    method: Literal["exact", "lsh"] = "exact",
    target_recall: float = 0.95,
    min_recall: float | None = None,
    bands: int | None = None,
    rows: int | None = None,
    max_rounds: int = 8,
    seed: int = 0,
    task_memory: float = 1024.0,
    work_dir: str | PathLike[str] | None = None,
) -> Estimate:
    """Tell from a sample what `hybrid_similarity` would make and cost, given the same arguments.

    Returns:
        The `pairs` to select from, the table's `rows` and `bytes`, and the `core_hours` under each method.
    """
    call, table = Call.on_graph(locals()), convert("rank_by", rank_by, Table)
    with call.opened() as opened:
        return opened.job().estimate(table)


@public
def explain(
    vertices: AnyTable,
    edges: AnyTable | None = None,
    *,
    pair: tuple[Any, Any],
    content: Content = (),
    measure: Any = "auto",
    options: Mapping[str, Any] | None = None,
    content_weight: float = 0.5,
    show: Columns = (),
    id: str = "id",
    src: str = "src",
    dst: str = "dst",
    edge_weight: str | None = None,
    edge_where: str | None = None,
    direction: Literal["both", "out", "in"] = "both",
    allow_dangling: bool = False,
    encoding: str = "utf-8",
    seed: int = 0,
    task_memory: float = 1024.0,
    work_dir: str | PathLike[str] | None = None,
) -> "Explanation":
    """Show why the two ids in `pair` score as they do. The other arguments are those of `hybrid_similarity`.

    Returns:
        The scores, each field's part, the neighbours that add most to each half, and the terms that the two share.
    """
    call = Call.on_graph(locals())
    from hybridsim_spark.mining.explanation import explain_pair

    if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError("pair must be two vertex ids.")
    with call.opened() as opened:
        return explain_pair(opened.job(), *pair)


@public
def recommend(
    vertices: AnyTable,
    edges: AnyTable | None = None,
    *,
    content: Content = (),
    measure: Any = "auto",
    options: Mapping[str, Any] | None = None,
    content_weight: float = 0.5,
    top_k: int | None = None,
    threshold: float | None = None,
    pairs: AnyTable | None = None,
    sources: AnyTable | None = None,
    targets: AnyTable | None = None,
    exclude_linked: bool = False,
    same: Columns = (),
    different: Columns = (),
    show: Columns = (),
    max_rows: int = 2_000_000_000,
    id: str = "id",
    src: str = "src",
    dst: str = "dst",
    edge_weight: str | None = None,
    edge_where: str | None = None,
    direction: Literal["both", "out", "in"] = "both",
    allow_dangling: bool = False,
    encoding: str = "utf-8",
    method: Literal["exact", "lsh"] = "exact",
    target_recall: float = 0.95,
    min_recall: float | None = None,
    bands: int | None = None,
    rows: int | None = None,
    max_rounds: int = 8,
    seed: int = 0,
    task_memory: float = 1024.0,
    work_dir: str | PathLike[str] | None = None,
) -> DataFrame:
    """Find each vertex's `top_k` likeliest missing links, or score just the `pairs`.

    `threshold` is the least score, from 0 to 1. The other arguments are those of `hybrid_similarity`.

    Returns:
        A computed Spark DataFrame of src, dst, score and rank. Its `report` has the recall of held-out edges.
    """
    call = Call.on_graph(locals())
    from hybridsim_spark.recommending.recommendation import check, frame_of, recommendations

    check(call.settings)
    with call.opened() as opened:
        job = opened.job()
        result = recommendations(job)
        return opened.kept(frame_of(job, result), result.notes | {"graph": job.health()})


@public
def cluster(
    vertices: AnyTable,
    edges: AnyTable | None = None,
    *,
    content: Content = (),
    measure: Any = "auto",
    options: Mapping[str, Any] | None = None,
    content_weight: float | None = None,
    rank_by: Table | None = None,
    label: str | None = None,
    clusters: int | None = None,
    algorithm: Algorithm = "auto",
    hops: int | None = None,
    resolution: float | None = None,
    summaries: bool = False,
    top_k: int | None = None,
    threshold: float | None = None,
    all_pairs: bool = False,
    sources: AnyTable | None = None,
    targets: AnyTable | None = None,
    exclude_linked: bool = False,
    same: Columns = (),
    different: Columns = (),
    show: Columns = (),
    max_rows: int = 2_000_000_000,
    id: str = "id",
    src: str = "src",
    dst: str = "dst",
    edge_weight: str | None = None,
    edge_where: str | None = None,
    direction: Literal["both", "out", "in"] = "both",
    allow_dangling: bool = False,
    encoding: str = "utf-8",
    method: Literal["exact", "lsh"] = "exact",
    target_recall: float = 0.95,
    min_recall: float | None = None,
    bands: int | None = None,
    rows: int | None = None,
    max_rounds: int = 8,
    seed: int = 0,
    task_memory: float = 1024.0,
    work_dir: str | PathLike[str] | None = None,
) -> Any:
    """Group the vertices.

    Args:
        clusters: How many to make. Without it, their number is found.
        algorithm: "auto" is smoothed or spectral with a number of clusters, and else leiden.
        hops: For smoothed, how far to smooth the content. Without it, that is chosen.
        resolution: For leiden, 1 unless given. A higher one gives more, smaller clusters.
        label: A column of known classes. It plays no part, but adds NMI and accuracy to the report.
        summaries: Also return a table of each cluster's size, typical members and telling terms.

    The other arguments are those of `hybrid_similarity`. To give one that shapes a table asks for its clusters.

    Returns:
        A computed Spark DataFrame of id and cluster, numbered from 0 in the order of the clusters' least ids.
        Its `report` has the algorithm, and what that chose. With `summaries`, a pair of DataFrames.
    """
    call, table = Call.on_graph(locals()), rank_by and convert("rank_by", rank_by, Table)
    from hybridsim_spark.mining.clustering import check, from_graph

    check(call.settings)
    with call.opened(_packages(call)) as opened:
        _, found = from_graph(*opened.graph(labelled=True), opened.tasks, table)
        return _kept_clusters(opened, found, summaries)


@public
def cluster_table(
    table: AnyTable,
    vertices: AnyTable | None = None,
    *,
    rank_by: str = "combined",
    label: str | None = None,
    clusters: int | None = None,
    algorithm: Algorithm = "auto",
    resolution: float | None = None,
    summaries: bool = False,
    distance: bool | None = None,
    threshold: float | None = None,
    show: Columns = (),
    id: str = "id",
    encoding: str = "utf-8",
    seed: int = 0,
    task_memory: float = 1024.0,
    work_dir: str | PathLike[str] | None = None,
) -> Any:
    """Like `cluster`, for a similarity table that is already computed.

    Args:
        table: Rows of src, dst and the score that `rank_by` names.
        vertices: With them, those in no pair get a row too. `label` and `show` need them.
        distance: Whether the scores are distances, which only a Spark table knows by itself.
        threshold: Use just the pairs that are this close.
    """
    call = Call.of(locals() | {"similarities": table})
    from hybridsim_spark.mining.clustering import check, from_table

    check(call.settings, computed=True)
    if table is None or (label and vertices is None):
        raise InputError("Give a similarity table and, for a label, the vertices too.")
    with call.opened(_packages(call)) as opened:
        tables = read_similarities(opened.reader, call.settings, rank_by)
        return _kept_clusters(opened, from_table(*tables, call.settings, opened.tasks, rank_by, distance), summaries)


@public
def classify(
    vertices: AnyTable,
    edges: AnyTable | None = None,
    *,
    label: str,
    content: Content = (),
    measure: Any = "auto",
    options: Mapping[str, Any] | None = None,
    content_weight: float | None = None,
    rank_by: Table | None = None,
    sample: int = 5000,
    top_k: int | None = None,
    threshold: float | None = None,
    all_pairs: bool = False,
    sources: AnyTable | None = None,
    targets: AnyTable | None = None,
    exclude_linked: bool = False,
    same: Columns = (),
    different: Columns = (),
    max_rows: int = 2_000_000_000,
    id: str = "id",
    src: str = "src",
    dst: str = "dst",
    edge_weight: str | None = None,
    edge_where: str | None = None,
    direction: Literal["both", "out", "in"] = "both",
    allow_dangling: bool = False,
    encoding: str = "utf-8",
    method: Literal["exact", "lsh"] = "exact",
    target_recall: float = 0.95,
    min_recall: float | None = None,
    bands: int | None = None,
    rows: int | None = None,
    max_rounds: int = 8,
    seed: int = 0,
    task_memory: float = 1024.0,
    work_dir: str | PathLike[str] | None = None,
) -> DataFrame:
    """Predict a class for each vertex whose `label` column is null.

    Its `top_k` closest labelled vertices vote, each with its score, or with the inverse of its distance. Unless you
    give `rank_by`, `content_weight` or `threshold`, the table and the weight are chosen by leave-one-out on a
    `sample` of the labelled vertices. The other arguments are those of `hybrid_similarity`.

    Returns:
        A computed Spark DataFrame of id, label and confidence, the winner's share of the votes. With no votes,
        both are null. Its `report`, and the metadata of its `label` column, have the choice.
    """
    call, table = Call.on_graph(locals()), rank_by and convert("rank_by", rank_by, Table)
    from hybridsim_spark.mining.classification import predict

    with call.opened() as opened:
        frame, notes = predict(opened.job(labelled=True), table)
        return opened.kept(frame, _without_rows(notes))


@public
def evaluate(
    vertices: AnyTable,
    edges: AnyTable | None = None,
    *,
    content: Content = (),
    measure: Any = "auto",
    options: Mapping[str, Any] | None = None,
    content_weight: float = 0.5,
    rank_by: Table = "combined",
    label: str | None = None,
    objective: Objective = "auto",
    sample: int = 5000,
    top_k: int | None = None,
    exclude_linked: bool = False,
    same: Columns = (),
    different: Columns = (),
    show: Columns = (),
    id: str = "id",
    src: str = "src",
    dst: str = "dst",
    edge_weight: str | None = None,
    edge_where: str | None = None,
    direction: Literal["both", "out", "in"] = "both",
    allow_dangling: bool = False,
    encoding: str = "utf-8",
    seed: int = 0,
    task_memory: float = 1024.0,
    work_dir: str | PathLike[str] | None = None,
) -> "Evaluation":
    """Find whether the links help, and the best table and content weight.

    Args:
        rank_by, content_weight: What you use now. Another is recommended only if it is better beyond noise.
        label: A column of known classes to judge by, beside held-out edges.
        objective: The figure that decides. "auto" is knn_accuracy with labels, and else link_auc.
        sample: The most vertices to judge on.

    The other arguments are those of `hybrid_similarity`.

    Returns:
        The `recommendation`, all the `figures`, and a page of them from `to_html()`.
    """
    call, table = Call.on_graph(locals()), convert("rank_by", rank_by, Table)
    from hybridsim_spark.mining.evaluation import check, evaluate_job

    check(call.settings)
    with call.opened() as opened:
        found = evaluate_job(opened.job(labelled=True), table)
    return replace(found, figures=found.figures | {"advice": in_keywords(found.figures["advice"])})


def _packages(call: Call) -> str | None:
    from hybridsim_spark.mining.frames import GRAPH_ALGORITHMS, graphframes_package

    return graphframes_package() if call.settings.algorithm in GRAPH_ALGORITHMS else None


def _kept_clusters(opened: OpenCall, clusters: "Clusters", summaries: bool) -> DataFrame | tuple[DataFrame, DataFrame]:
    from hybridsim_spark.mining.labels import labels_of

    report, label = _without_rows(clusters.notes), opened.settings.label
    if label:
        report |= clusters.agreement(labels_of(clusters.numbering, label))
    frame = opened.kept(clusters.frame, report)
    return (frame, opened.kept(clusters.summaries, report)) if summaries else frame


def _without_rows(notes: Mapping[str, Any]) -> dict[str, Any]:
    """Those are the rows of the similarity table that a result came from, not its own."""
    return {name: value for name, value in notes.items() if name != "rows"}
