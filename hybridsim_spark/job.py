"""One graph and one measure, from DataFrames to similarity tables."""

import logging
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hybridsim_spark import measures
from hybridsim_spark.columns import find, plain, quoted
from hybridsim_spark.engine.blocks import Blocks, pack
from hybridsim_spark.engine.exact import Exact
from hybridsim_spark.engine.rows import SCORES, score_rows, to_rows
from hybridsim_spark.engine.selection import Selection
from hybridsim_spark.errors import RunError
from hybridsim_spark.forecast import Estimate, Forecast
from hybridsim_spark.graph import Vertices, clean_edges, number_vertices
from hybridsim_spark.graph.edges import select_ends
from hybridsim_spark.lsh import Search
from hybridsim_spark.measures import Corpus, Fitted, Measure
from hybridsim_spark.settings import Settings, Table
from hybridsim_spark.spark.post import Mail
from hybridsim_spark.spark.stages import Stages

log = logging.getLogger(__name__)


class Inputs(NamedTuple):
    vertices: DataFrame
    edges: DataFrame
    pairs: DataFrame | None = None
    sources: DataFrame | None = None
    targets: DataFrame | None = None


@dataclass(frozen=True)
class Result:
    numbered: DataFrame  # src_number, dst_number, the scores and any rank; not yet computed
    notes: dict[str, Any] = field(default_factory=lambda: {"recall": None})


class Chosen(NamedTuple):
    """Some of the vertices."""

    numbers: DataFrame | None  # one column; None stands for all
    size: int


@dataclass(frozen=True)
class Job:
    corpus: Corpus
    measure: Measure
    fitted: Fitted
    sources: Chosen
    targets: Chosen
    pairs: DataFrame | None = None

    @classmethod
    def prepare(cls, inputs: Inputs, settings: Settings, stages: Stages, *, labelled: bool = False) -> "Job":
        """Clean the graph and fit the measure. With `labelled`, keep any label column at hand."""
        if inputs.pairs is not None:
            settings.refuse_selection_beside_pairs(
                sources=inputs.sources is not None, targets=inputs.targets is not None
            )
        settings, measure = measures.choose(settings, inputs.vertices)
        select_ends(inputs.edges, settings, "The edge table", weight=settings.edge_weight, length=measure.edge_length)
        columns = [
            *settings.content,
            *settings.show,
            *([settings.label] if labelled and settings.label else []),
        ]
        with stages.step("graph"):
            vertices = number_vertices(inputs.vertices, settings.id, columns, stages)
            measure.admit(vertices.size)
            corpus = Corpus(
                vertices,
                clean_edges(inputs.edges, vertices, settings, stages, measure.edge_length),
                settings,
                stages,
            )
            sources, targets = (
                _chosen(corpus, inputs.sources, "sources"),
                _chosen(corpus, inputs.targets, "targets"),
            )
        log.info("The graph has %s vertices and %s edges.", f"{vertices.size:,}", f"{corpus.edges.count:,}")
        if not corpus.edges.count:
            log.warning("With no edges, every score is the content score.")
        with stages.step("measure"):
            return cls(corpus, measure, measures.fit(measure, corpus), sources, targets, inputs.pairs)

    @property
    def settings(self) -> Settings:
        return self.corpus.settings

    @property
    def stages(self) -> Stages:
        return self.corpus.stages

    @property
    def vertices(self) -> Vertices:
        return self.corpus.vertices

    @cached_property
    def blocks(self) -> Blocks:
        with self.stages.step("blocks"):
            return pack(self.corpus, self.fitted, self.sources.numbers, self.targets.numbers)

    @cached_property
    def exact(self) -> Exact:
        return Exact(self.blocks, self.sources.size, self.targets.size)

    @property
    def distance(self) -> bool:
        return self.fitted.scorer.distance

    def selection(self, table: Table) -> Selection:
        return Selection.of(self.settings, table, self.distance)

    def health(self) -> dict[str, int]:
        edges = self.corpus.edges
        return {
            "vertices": self.vertices.size,
            "edges": edges.count,
            "self_loops": edges.self_loops,
            "dangling_edges": edges.dangling,
            "isolated_vertices": edges.isolated,
            "empty_content": self.fitted.empty,
        }

    def table(self, table: Table) -> Result:
        if self.pairs is not None:
            return Result(self._given_pairs)
        selection = self.selection(table)
        if self.settings.method == "lsh" and not self._few_enough_for_exact(selection):
            scored, notes = self._search(selection)
            return Result(to_rows(self.blocks, selection, scored), notes)
        forecast = Forecast(self.corpus, self.exact, selection)
        forecast.refuse_too_many_rows()
        forecast.announce()
        recall = 1.0 if self.settings.method == "lsh" else None
        return Result(to_rows(self.blocks, selection, self.exact.pairs(selection)), {"recall": recall})

    def estimate(self, table: Table) -> Estimate:
        forecast = Forecast(self.corpus, self.exact, self.selection(table))
        if self.pairs is None:
            return forecast.estimate()
        return forecast.estimate_listed(self.pairs.count())

    def with_ids(self, numbered: DataFrame) -> DataFrame:
        """Give a result the users' ids and the `show` columns."""
        show = list(dict.fromkeys(find(name, self.vertices.names, "The vertex table") for name in self.settings.show))
        shown = [
            F.col(f"{end}_{self.vertices.alias_of(name)}").alias(f"{end}_{name}")
            for name in show
            for end in ("src", "dst")
        ]
        rank = ["rank"] if "rank" in numbered.columns else []
        scores = (F.col(name).alias(name, metadata={"distance": self.distance}) for name in SCORES)
        return self.vertices.with_ids(numbered, "src", "dst", show=show).select("src", "dst", *scores, *rank, *shown)

    def _search(self, selection: Selection) -> tuple[Mail, dict[str, Any]]:
        search = Search(self.corpus, self.blocks, selection, self.sources.size)
        self.settings.require_rows_within_limit(search.audit.expected_rows, selection.table)
        scored, recall = search.run()
        least = self.settings.min_recall
        if least and (recall.value is None or recall.value < least):
            raise RunError(
                f"The recall of {selection.table} is {recall}, and min_recall is {least}. "
                "Raise max_rounds, or use the exact method."
            )
        if recall.value is None or recall.value < self.settings.target_recall:
            log.warning(
                "The recall of %s is %s. The target of %s was not reached.",
                selection.table,
                recall,
                self.settings.target_recall,
            )
        audit = {name: value for name, value in asdict(recall).items() if name not in ("value", "low", "high")}
        return scored, {
            "recall": recall.value,
            "recall_interval": [recall.low, recall.high],
            "lsh": search.report() | audit,
        }

    def _few_enough_for_exact(self, selection: Selection) -> bool:
        """A search covers the whole graph, however few of its vertices are asked for."""
        pairs = self.sources.size * self.targets.size
        few = pairs < self.vertices.size**2 and (
            not pairs or Forecast(self.corpus, self.exact, selection).lsh_gain() < 1
        )
        if few:
            log.info("With these sources and targets the exact method is quicker than lsh, so it is used.")
        return few

    @cached_property
    def _given_pairs(self) -> DataFrame:
        """A row for each given row, repeats included."""
        assert self.pairs is not None
        named = {plain(self.settings.src), plain(self.settings.dst)} <= set(map(plain, self.pairs.columns))
        ends = select_ends(
            self.pairs,
            self.settings if named else replace(self.settings, src="src", dst="dst"),
            "The pairs table",
        )
        given = self.stages.keep(self.vertices.with_numbers(ends, "src", "dst"))
        self.settings.require_rows_within_limit(
            self.vertices.require_known(given, "The pairs table", "src", "dst"), "pairs"
        )
        numbers = given.select("src_number", "dst_number")
        everything = Selection("combined", self.settings.content_weight, self.distance)
        scores = to_rows(self.blocks, everything, score_rows(self.blocks, numbers.distinct()))
        with self.stages.step("pairs: score"):
            return self.stages.keep(numbers.join(scores.hint("merge"), ["src_number", "dst_number"], "inner"))


def _chosen(corpus: Corpus, table: DataFrame | None, setting: str) -> Chosen:
    if table is None:
        return Chosen(None, corpus.vertices.size)
    title = f"The {setting} table"
    name = table.columns[0] if len(table.columns) == 1 else find(corpus.settings.id, table.columns, title)
    numbered = corpus.stages.keep(
        corpus.vertices.with_numbers(table.select(quoted(name).alias("chosen")).distinct(), "chosen")
    )
    return Chosen(numbered.select("chosen_number"), corpus.vertices.require_known(numbered, title, "chosen"))
