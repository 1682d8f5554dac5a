"""The method, from users' tables to similarity tables."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from hybridsim_spark import measures
from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings, Table
from hybridsim_spark.graph.cleaning import clean_edges, edge_rows
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.interactions import read_interactions, with_users
from hybridsim_spark.graph.numbering import number_vertices
from hybridsim_spark.measures.base import Form
from hybridsim_spark.measures.fitting import Fitted
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Encoded, Graph, Term
from hybridsim_spark.scoring.output import Layout
from hybridsim_spark.scoring.overview import overview
from hybridsim_spark.scoring.roles import pair_rules
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.surroundings import surroundings_of
from hybridsim_spark.search.approximate import search
from hybridsim_spark.search.exact import Exact
from hybridsim_spark.search.forecast import LONG_SECONDS, Estimate, Forecast, all_pairs_seconds
from hybridsim_spark.search.listed import listed_pairs
from hybridsim_spark.search.planner import exact_seconds

log = logging.getLogger(__name__)

PROPOSAL_RECALL = 0.75  # of a search that was not asked for: candidates need some vertices of like content, not all

Fit = Callable[[Corpus], tuple[Fitted, ...]]


class Inputs(NamedTuple):
    vertices: Dataset
    edges: Dataset | None = None
    pairs: Dataset | None = None
    sources: Dataset | None = None
    targets: Dataset | None = None
    interactions: Dataset | None = None


@dataclass(frozen=True)
class Result:
    lists: Lists
    layout: Layout
    notes: dict[str, Any] = field(default_factory=dict)  # for the report


def prepare(
    inputs: Inputs, settings: Settings, runner: Runner, *, labelled: bool = False, fit: Fit | None = None
) -> "Job":
    """Number the vertices, group the edges by vertex, and encode the content.

    `labelled` keeps the label at hand. A refresh has a `fit` of its own, which keeps earlier statistics.
    """
    if inputs.pairs is not None:
        settings.refuse_selection_beside_pairs(sources=inputs.sources is not None, targets=inputs.targets is not None)
    if settings.typed_content and set(map(plain, settings.typed_content)) <= set(map(plain, inputs.vertices.columns)):
        settings = settings.as_typed()
    length = measures.edge_length(settings)
    if settings.method == "lsh" and not runner.survives_executor_loss:
        raise InputError("On this Spark, a search would not survive the loss of an executor. Give work_dir.")
    edges = inputs.edges and edge_rows(inputs.edges, settings, length)
    with runner.step("vertices"):
        columns = [*settings.columns, *([settings.label] if labelled and settings.label else [])]
        vertices = number_vertices(inputs.vertices, settings.id, columns, runner)
    interactions = None
    if inputs.interactions:
        with runner.step("interactions"):
            interactions = read_interactions(inputs.interactions, vertices, runner, settings)
            vertices = with_users(interactions, runner) if settings.shares_users else vertices
    with runner.beside("edges", partial(clean_edges, edges, vertices, runner, settings, length)) as cleaned:
        corpus = Corpus(vertices, runner, cleaned.result, settings, interactions)
        with runner.step("measure"):
            fitted = (fit or measures.fit_content)(corpus)
    log.info("The graph has %s vertices and %s edges.", f"{corpus.vertices.size:,}", f"{corpus.edges.count:,}")
    if not corpus.edges.count and not interactions:
        log.warning("With no edges, every score is the content score.")
    runner.expect(0)  # executors may have joined by now
    job = Job(corpus, fitted, inputs)
    if job.graph.scorer.holds_gil:
        runner.expect_python(partial(all_pairs_seconds, job.graph))
    return job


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
        with self.runner.step(table):
            if self.inputs.pairs is not None:
                selection = replace(selection, k=None)
                lists, notes = listed_pairs(self.corpus, exact, self.inputs.pairs), {"recall": None}
            else:
                forecast = Forecast(self.corpus, exact, rules or self.rules, selection)
                forecast.refuse_far_too_many()
                searched = self.settings.method == "lsh"
                self.runner.expect(min(forecast.exact_seconds, forecast.search_seconds if searched else math.inf))
                lists, notes = search(forecast) if searched else (forecast.run_exact(), {"recall": None})
        return self.result(lists, selection, notes | {"routes": exact.routes[routes:]})

    def proposals(self, rules: Rules, k: int) -> Result:
        """Content lists that only propose candidates, so long ones are searched for unless a method was given."""
        job, selection = self, Selection("content", 1.0, self.distance, k)
        chosen = "method" in self.settings.given or self.settings.method == "lsh"
        may_search = not chosen and any(field.measure.hashable for field in self.fields)
        if may_search and exact_seconds(self.graph, rules, selection) > LONG_SECONDS:
            least = self.settings.min_recall or 0.0
            job = self.varied(method="lsh", target_recall=max(PROPOSAL_RECALL, least), min_recall=least)
        return job.table("content", rules, selection)

    def result(self, lists: Lists, selection: Selection, notes: dict[str, Any]) -> Result:
        self.settings.require_rows_within_limit(lists.rows, selection.table)
        show = self.corpus.vertices.names_of(self.settings.show)
        return Result(lists, Layout(selection, self.graph.scorer.best, show), notes | {"rows": lists.rows})

    def dataset(self, result: Result) -> Dataset:
        """The table with the users' ids. It reads stored files, so write or collect it before the job ends."""
        layout, lists, vertices = result.layout, result.lists, self.corpus.vertices
        rows, reads = partial(layout.batches, vertices, lists), [OwnBlock(lists.table), layout.read_of(vertices)]
        return self.runner.stream("attach the ids", rows, lists.blocks, layout.schema(vertices), reads=reads)

    def overview(self, result: Result) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """How concentrated a table's lists are, and a few of its closest rows."""
        corpus = self.corpus
        return overview(self.runner, result.layout, corpus.vertices, corpus.edges, result.lists)

    def estimate(self, table: Table) -> Estimate:
        forecast = Forecast(self.corpus, self.exact_for(table), self.rules, self.selection(table))
        if self.inputs.pairs is None:
            return forecast.estimate()
        return forecast.estimate_listed(sum(self.runner.map("count the pairs", _count, self.inputs.pairs)))

    def varied(self, edges: Edges | None = None, **changes: Any) -> "Job":
        """The same vertices and fitted measure, with other edges or settings, and no listed pairs or ids."""
        settings = Settings(**{spec.name: getattr(self.settings, spec.name) for spec in fields(Settings)} | changes)
        corpus = replace(self.corpus, await_edges=lambda: edges or self.corpus.edges, settings=settings)
        return Job(corpus, self.fields, Inputs(self.inputs.vertices, self.inputs.edges))

    def fields_under(self, edges: Edges) -> tuple[Fitted, ...]:
        """A measure that is drawn from the edges is fitted again, so that it sees none but these."""
        return measures.fit_content(self.varied(edges).corpus) if self.reads_edges else self.fields

    @property
    def reads_edges(self) -> bool:
        """A measure that needs no column may be drawn from the edges."""
        return any(field.source.form is Form.NONE for field in self.fields)

    def health(self) -> dict[str, Any]:
        edges, interactions = self.corpus.edges, self.corpus.interactions
        return {
            "vertices": self.corpus.vertices.size,
            "edges": edges.count,
            "self_loops": edges.self_loops,
            "dangling_edges": edges.dangling,
            "isolated_vertices": edges.isolated,
            "empty_content": min(field.empty for field in self.fields),
            **({"interactions": interactions.notes} if interactions else {}),
        } | ({"missing_ids": list(edges.missing_ids)} if edges.dangling else {})

    @property
    def settings(self) -> Settings:
        return self.corpus.settings

    @property
    def runner(self) -> Runner:
        return self.corpus.runner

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
        return Exact(self.graph, self.runner)

    @cached_property
    def _profiled(self) -> Exact:
        self.require_profile()
        with self.runner.step("surroundings"):
            return Exact(replace(self.graph, surroundings=surroundings_of(self.graph, self.corpus)), self.runner)


def _count(batches: Batches) -> int:
    return sum(map(len, batches))
