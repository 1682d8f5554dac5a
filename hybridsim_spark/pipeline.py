"""The method, from DataFrames to similarity tables."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from hybridsim_spark import measures
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings, Table
from hybridsim_spark.graph.cleaning import clean_edges, edge_rows
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.numbering import number_vertices
from hybridsim_spark.measures.fitting import Fitted
from hybridsim_spark.runtime.spark.tasks import Tasks
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Encoded, Graph, Term
from hybridsim_spark.scoring.output import Layout, overview
from hybridsim_spark.scoring.roles import pair_rules
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.surroundings import surroundings_of
from hybridsim_spark.search.approximate import search
from hybridsim_spark.search.exact import Exact
from hybridsim_spark.search.forecast import Estimate, Forecast
from hybridsim_spark.search.listed import listed_pairs

log = logging.getLogger(__name__)

Fit = Callable[[Corpus], tuple[Fitted, ...]]


class Inputs(NamedTuple):
    vertices: DataFrame
    edges: DataFrame
    pairs: DataFrame | None = None
    sources: DataFrame | None = None
    targets: DataFrame | None = None


@dataclass(frozen=True)
class Result:
    lists: Lists
    layout: Layout
    notes: dict[str, Any] = field(default_factory=dict)  # for the report


def prepare(
    inputs: Inputs, settings: Settings, tasks: Tasks, *, labelled: bool = False, fit: Fit | None = None
) -> "Job":
    """Number the vertices, group the edges by vertex, and encode the content.

    `labelled` keeps the label at hand. A refresh has a `fit` of its own, which keeps earlier statistics.
    """
    if inputs.pairs is not None:
        settings.refuse_selection_beside_pairs(sources=inputs.sources is not None, targets=inputs.targets is not None)
    if settings.typed_content and set(map(plain, settings.typed_content)) <= set(map(plain, inputs.vertices.columns)):
        settings = settings.as_typed()
    stages, length = tasks.stages, measures.edge_length(settings)
    if settings.method == "lsh" and not stages.survives_executor_loss:
        raise InputError("On this Spark, a search would not survive the loss of an executor. Give work_dir.")
    edges = edge_rows(inputs.edges, settings, length)
    with stages.step("vertices"):
        columns = [*settings.columns, *([settings.label] if labelled and settings.label else [])]
        numbering = number_vertices(inputs.vertices, settings.id, columns, tasks)
    with stages.beside("edges", partial(clean_edges, edges, numbering, settings, length)) as cleaned:
        corpus = Corpus(numbering, cleaned.result, settings)
        with stages.step("measure"):
            fields = (fit or measures.fit_content)(corpus)
    log.info("The graph has %s vertices and %s edges.", f"{corpus.vertices.size:,}", f"{corpus.edges.count:,}")
    if not corpus.edges.count:
        log.warning("With no edges, every score is the content score.")
    return Job(corpus, fields, inputs)


@dataclass(frozen=True)
class Job:
    """One graph and one measure, from which any number of tables can be made."""

    corpus: Corpus
    fields: tuple[Fitted, ...]
    inputs: Inputs

    def table(self, table: Table, rules: Rules | None = None, selection: Selection | None = None) -> Result:
        """Propose candidates within buckets, merge them by vertex, score them exactly, and select."""
        exact, selection = self.exact_for(table), selection or self.selection(table)
        routes = len(exact.routes)
        with self.tasks.stages.step(table):
            if self.inputs.pairs is not None:
                selection = replace(selection, k=None)
                lists, notes = listed_pairs(self.corpus, exact, self.inputs.pairs), {"recall": None}
            elif self.settings.method == "lsh":
                lists, notes = search(Forecast(self.corpus, exact, rules or self.rules, selection))
            else:
                lists = Forecast(self.corpus, exact, rules or self.rules, selection).run_exact()
                notes = {"recall": None}
        return self.result(lists, selection, notes | {"routes": exact.routes[routes:]})

    def result(self, lists: Lists, selection: Selection, notes: dict[str, Any]) -> Result:
        self.settings.require_rows_within_limit(lists.rows, selection.table)
        show = tuple(dict.fromkeys(map(self.corpus.vertices.name_of, self.settings.show)))
        return Result(lists, Layout(selection, self.graph.scorer.best, show), notes | {"rows": lists.rows})

    def frame(self, result: Result) -> DataFrame:
        """The table with the users' ids. It reads stored files, so compute it before the job ends."""
        layout, numbering = result.layout, self.corpus.numbering
        schema = T.StructType(
            [T.StructField(end, numbering.schema["id"].dataType) for end in ("src", "dst")]
            + [T.StructField(name, T.DoubleType(), metadata={"distance": self.distance}) for name in layout.scores]
            + [T.StructField("rank", T.IntegerType())] * bool(layout.selection.k)
            + [
                T.StructField(f"{end}_{name}", numbering.type_of(name))
                for name in layout.show
                for end in ("src", "dst")
            ]
        )
        rows = partial(layout.batches, self.corpus.vertices, result.lists)
        return self.tasks.rows("attach the ids", rows, result.lists.blocks, schema)

    def overview(self, result: Result) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """How concentrated a table's lists are, and a few of its closest rows."""
        corpus = self.corpus
        return self.tasks.call("overview", overview, result.layout, corpus.vertices, corpus.edges, result.lists)

    def estimate(self, table: Table) -> Estimate:
        forecast = Forecast(self.corpus, self.exact_for(table), self.rules, self.selection(table))
        return forecast.estimate() if self.inputs.pairs is None else forecast.estimate_listed(self.inputs.pairs.count())

    def health(self) -> dict[str, Any]:
        edges = self.corpus.edges
        return {
            "vertices": self.corpus.vertices.size,
            "edges": edges.count,
            "self_loops": edges.self_loops,
            "dangling_edges": edges.dangling,
            "isolated_vertices": edges.isolated,
            "empty_content": min(field.empty for field in self.fields),
        } | ({"missing_ids": list(edges.missing_ids)} if edges.dangling else {})

    @property
    def settings(self) -> Settings:
        return self.corpus.settings

    @property
    def tasks(self) -> Tasks:
        return self.corpus.tasks

    @property
    def distance(self) -> bool:
        return self.graph.scorer.distance

    def selection(self, table: Table) -> Selection:
        return Selection.of(self.settings, table, self.distance)

    @cached_property
    def graph(self) -> Graph:
        terms = tuple(Term(field.weight, field.rows, field.scorer) for field in self.fields)
        return Graph(Encoded(terms), self.corpus.edges, self.settings.task_bytes)

    @cached_property
    def rules(self) -> Rules:
        components = self.graph.scorer.components if self.settings.k else None
        return pair_rules(self.corpus, self.inputs.sources, self.inputs.targets, components)

    @property
    def has_profile(self) -> bool:
        return not self.distance and all(field.scorer.spaces for field in self.fields)

    def require_profile(self) -> None:
        if not self.has_profile:
            raise InputError(
                "The profile table needs a similarity of vectors or tokens in every field, such as tfidf, jaccard or "
                "cosine. Use another table, or for a distance of vectors, the option as_similarity=true."
            )

    def exact_for(self, table: Table) -> Exact:
        return self._profiled if table == "profile" else self._plain

    @cached_property
    def _plain(self) -> Exact:
        return Exact(self.graph, self.tasks)

    @cached_property
    def _profiled(self) -> Exact:
        self.require_profile()
        with self.tasks.stages.step("surroundings"):
            return Exact(replace(self.graph, surroundings=surroundings_of(self.graph, self.corpus)), self.tasks)
