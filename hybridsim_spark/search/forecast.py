"""What a table will cost, from a sample."""

import logging
import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hybridsim_spark.core import display
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.tiling import Tiling
from hybridsim_spark.scoring.cache import caching_seconds
from hybridsim_spark.scoring.costs import ROW_NANOSECONDS, pair_seconds
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.rules import Rules, Sample
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search import planner
from hybridsim_spark.search.effort import search_seconds
from hybridsim_spark.search.exact import Exact
from hybridsim_spark.search.rosters import rosters

log = logging.getLogger(__name__)

UNSAMPLED_PAIRS = 20_000_000  # with more, the rows under a threshold are forecast from a sample
FORECAST_SECONDS = 10  # of core time, for that sample
GLANCED, GLANCE_MARGIN = 700, 1.25  # sources and targets in a first sample; how far its noise may take it
LONG_SECONDS = 300  # of core time
SCORE_BYTES = 28  # a row's four scores in Parquet


@dataclass(frozen=True)
class Estimate:
    pairs: int  # to select from
    rows: int
    bytes: int  # as Parquet, without any `show` columns
    core_hours: dict[str, float]  # for each method that can make the table

    def _repr_html_(self) -> str:
        rows = [(name, f"{getattr(self, name):,}") for name in ("pairs", "rows", "bytes")]
        rows += [(f"core-hours, {method}", f"{hours:,.4f}") for method, hours in self.core_hours.items()]
        return display.table(["Estimated from a sample", ""], rows)


@dataclass
class Forecast:
    """One table, before it is made."""

    corpus: Corpus
    exact: Exact
    rules: Rules
    selection: Selection

    def run_exact(self) -> Lists:
        """Refuse a table that would be too large, say what a long run should take, and run the exact method."""
        settings, k = self.corpus.settings, self.selection.k
        sampled = self.most_rows > (settings.max_rows if k else min(settings.max_rows, UNSAMPLED_PAIRS))
        if sampled:
            settings.require_rows_within_limit(self.rows, self.selection.table)
        if self.exact_seconds > LONG_SECONDS:
            log.info(
                "The %s table should take about %s.",
                self.selection.table,
                core_time(self.exact_seconds * self.slowness),
            )
            if self.searchable and self.exact_seconds > 3 * self.search_seconds:
                gain = self.exact_seconds / self.search_seconds
                log.info("The lsh method should be about %.0f times as fast, and would miss a few pairs.", gain)
        return self.exact.lists(self.rules, self.selection, self.rows / self.rules.sources if sampled else None)

    def refuse_far_too_many(self) -> None:
        """A threshold that passes a large share of the pairs shows on a few targets, long before any list is made."""
        settings, rules = self.corpus.settings, self.rules
        if (
            self.selection.k
            or self.selection.threshold is None
            or rules.pairs <= max(settings.max_rows, UNSAMPLED_PAIRS)
        ):
            return
        near, far = min(1.0, GLANCED / rules.sources), min(1.0, GLANCED / rules.targets)
        few = rules.with_sources(Sample(settings.seed, near), near).with_targets(Sample(settings.seed + 1, far), far)
        rows = replace(self.exact, routes=[]).lists(few, self.selection).rows
        if rows >= 10 * GLANCED and rows / (near * far) > GLANCE_MARGIN * settings.max_rows:
            settings.require_rows_within_limit(min(rules.pairs, rows / (near * far)), self.selection.table)

    @property
    def graph(self) -> Graph:
        return self.exact.graph

    @property
    def most_rows(self) -> float:
        return min(self.rules.pairs, self.rules.sources * (self.selection.k or self.rules.targets))

    @cached_property
    def rows(self) -> float:
        if not self.most_rows or (self.selection.threshold is None and not self.selection.k):
            return self.most_rows
        share = forecast_share(self.graph, self.rules, self.selection)
        sample = self.rules.with_sources(Sample(self.corpus.settings.seed, share), share)
        rows = replace(self.exact, routes=[]).lists(sample, self.selection).rows
        (sources,) = rosters(self.corpus.runner, sample, [("sources", None)])
        return min(self.most_rows, rows * self.rules.sources / max(1, len(sources)))

    @cached_property
    def slowness(self) -> float:
        """How the measure's speed on these executors compares with the one that it declares."""
        return (
            self.corpus.runner.call("time the measure", _nanoseconds, self.graph, 0.25) / self.graph.scorer.nanoseconds
        )

    @cached_property
    def exact_seconds(self) -> float:
        uncached = planner.exact_seconds(self.graph, self.rules, self.selection)
        return min(uncached, caching_seconds(self.graph))

    @property
    def search_seconds(self) -> float:
        return search_seconds(self.graph, self.selection)

    @property
    def searchable(self) -> bool:
        threshold, spaces = self.selection.threshold, self.graph.scorer.spaces
        if threshold is None or not spaces or (self.graph.scorer.best == 0 and spaces[0].kind == "points"):
            return bool(spaces) and (bool(self.selection.k) or threshold is not None)
        return (1 - threshold if self.selection.distance else threshold) > 0

    def estimate(self) -> Estimate:
        seconds = {"exact": self.exact_seconds} | ({"lsh": self.search_seconds} if self.searchable else {})
        return self._estimate(self.rules.pairs, self.rows, seconds)

    def estimate_listed(self, pairs: int) -> Estimate:
        return self._estimate(pairs, pairs, {"exact": pairs * pair_seconds(self.graph)})

    def _estimate(self, pairs: float, rows: float, seconds: dict[str, float]) -> Estimate:
        """The kernels' time is scaled to the speed that a sample shows."""
        vertices = self.corpus.vertices
        writing = (rows + 20 * vertices.size) * ROW_NANOSECONDS * 1e-9
        hours = {method: (value * self.slowness + writing) / 3600 for method, value in seconds.items()}
        id_bytes = vertices.id_bytes / vertices.size / 2  # ids repeat, and so compress
        return Estimate(round(pairs), round(rows), round(rows * (SCORE_BYTES + 2 * id_bytes)), hours)


def core_time(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} core-hours" if seconds >= 3600 else f"{seconds / 60:.1f} core-minutes"


def all_pairs_seconds(graph: Graph) -> float:
    """What the content scores of all pairs would take, by a quick trial."""
    return _nanoseconds(graph, 0.02) * 1e-9 * graph.size**2 / 2


def _nanoseconds(graph: Graph, seconds: float) -> float:
    """Time a content score on ever more of the vertices, for about so long."""
    scorer = graph.scorer
    dtype = np.float32 if scorer.float32_error else np.float64

    def timed(count: int) -> float:
        rows = graph.content[np.linspace(0, graph.size - 1, count).astype(np.int32)]
        start = time.perf_counter()
        for _ in scorer.strips(rows, rows, Tiling(count, count, scorer.strip_width), dtype):
            pass
        return time.perf_counter() - start

    count, most = 2, min(graph.size, graph.capacity(), WIDTH if scorer.by_rows else graph.size)
    timed(count)  # compiles the kernel
    while (taken := timed(count)) < seconds / 4 and count < most:
        count = min(2 * count, most)
    return taken * 1e9 / (count * (graph.size if scorer.by_rows else count))


def forecast_share(graph: Graph, rules: Rules, selection: Selection) -> float:
    """The share of the sources whose rows are counted to forecast a table's."""
    affordable = FORECAST_SECONDS * rules.sources / (2 * planner.exact_seconds(graph, rules, selection))
    return min(1.0, max(30, min(affordable, 600, 4 * UNSAMPLED_PAIRS / rules.targets)) / rules.sources)
