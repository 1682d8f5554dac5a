"""Making today's tables from an earlier index: match the vertices, carry the lists over, and complete them."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from hybridsim_spark import measures
from hybridsim_spark.core.settings import Table
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.index.differences import Affected, Comparison, Renumbering, change_schema, changed_pairs
from hybridsim_spark.index.drift import drift_of
from hybridsim_spark.index.earlier_lists import Carried, Carrying, trimmed
from hybridsim_spark.index.manifest import IndexContents
from hybridsim_spark.measures.base import ByNumber
from hybridsim_spark.measures.fitting import Fitted
from hybridsim_spark.measures.names import title_of
from hybridsim_spark.pipeline import Job, Result
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.storage import StoredTable
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.rules import Flagged, Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search.approximate import Earlier, search
from hybridsim_spark.search.forecast import Forecast
from hybridsim_spark.search.partial import Partial

MOST_REFRESHED = 0.5  # the share of the vertices that may be affected
EXACT_IN_A_SEARCH = 0.5  # the share of a search's time that making the affected lists exactly may take


class NoRefreshError(Exception):
    """The run has to be a full one. The message says why."""


class _Plan(NamedTuple):
    """How one table's lists are completed."""

    carried: Carried
    rest: Partial  # the pairs that are compared exactly
    expanded: Rules | None  # under lsh, if those are not all: the sources that get a neighbour expansion
    gain: float  # over a full run, in core seconds


@dataclass
class Refresh:
    """Call `fit`, then `plan`, and then the rest for each table."""

    earlier: IndexContents
    counts: dict[str, int] = field(default_factory=dict)  # of vertices, for the report
    renumbering: Renumbering = field(init=False)
    turnover: float = field(init=False)
    _plans: dict[Table, _Plan] = field(init=False)

    def fit(self, corpus: Corpus, vertices: StoredTable, columns: pa.Schema) -> tuple[Fitted, ...]:
        """Encode today's content under the earlier statistics."""
        earlier = self.earlier
        if columns != earlier.columns:
            raise NoRefreshError("The id column, the content or a column of the pair rules has another type.")
        self.renumbering = renumbering = Renumbering.of(earlier.vertices, vertices, corpus.runner)
        self.counts = {"new": renumbering.new, "removed": renumbering.removed, "changed": renumbering.changed}
        _require_few(renumbering.count, len(vertices), "are new, changed or removed")
        if renumbering.count or any(field.measure.reads_neighbors for field in earlier.fields):
            return measures.fit_content(corpus, earlier.fields)
        return earlier.fields

    def plan(self, job: Job, selections: dict[Table, Selection]) -> None:
        """Carry each table's lists over, having made sure that a refresh is right and is worth it."""
        earlier, renumbering, runner, size = self.earlier, self.renumbering, job.runner, job.graph.size
        links_are_content = any(field.measure.reads_neighbors for field in job.fields)
        roles = [table for table in (earlier.roles, job.rules.table) if table]
        edges = earlier.edges, job.corpus.edges
        comparison = Comparison(renumbering, edges, roles, links_are_content, job.settings.exclude_linked)
        affected = comparison.affected(runner, job.corpus.blocks)
        self.counts |= {"relinked": affected.relinked, "affected": affected.count}
        self.turnover = earlier.turnover + (renumbering.count + links_are_content * affected.relinked) / size
        for fitted in job.fields if renumbering.count or affected.count else ():
            if isinstance(fitted.measure, ByNumber):
                raise NoRefreshError(f"Under {title_of(fitted.measure)}, any change can alter any score.")
            if drift := drift_of(fitted, self.turnover, runner):
                raise NoRefreshError(f'The statistics of "{fitted.name}" have drifted: {drift}.')
        if set(selections) != {"content"}:
            _require_few(affected.count, size, "are affected")

        self._plans = {table: self._plan(job, selection, affected) for table, selection in selections.items()}
        if sum(plan.gain for plan in self._plans.values()) < 0:
            share = max(plan.carried.open for plan in self._plans.values()) / size
            raise NoRefreshError(f"The change is too large to gain: {share:.0%} of the lists would be made anew.")

    def table(self, job: Job, table: Table) -> tuple[Result, Lists]:
        """Return a table, and its lists with any spare places."""
        carried, rest, expanded, _ = self._plans[table]
        exact, selection = job.exact_for(table), job.selection(table)
        lists, routes = carried.lists, len(exact.routes)
        notes: dict[str, Any] = {"recall": None}
        job.runner.expect(rest.seconds(exact.graph))
        with job.runner.step(table):
            if rest.share and job.rules.pairs:
                lists = rest.lists(exact, lists, carried.floors)
            if job.settings.method == "lsh":
                earlier = Earlier(lists, expanded, self.earlier.recalls[table])
                lists, notes = search(Forecast(job.corpus, exact, job.rules, selection), earlier)
                kept = lists
            else:
                kept, lists = trimmed(job.runner, lists, selection, carried)
        notes |= {"routes": exact.routes[routes:], "made_anew": carried.open}
        return job.result(lists, selection, notes), kept

    def changes(self, job: Job, vertices: StoredTable, result: Result) -> Dataset:
        selection = result.layout.selection
        lists = {"added": result.lists, "removed": self.earlier.lists[selection.table]}
        ids = {"added": vertices, "removed": self.earlier.vertices}
        compare = partial(changed_pairs, self.renumbering, lists, ids, selection.k)
        items = [(change, block) for change, own in lists.items() for block in own.blocks]
        schema = change_schema(job.corpus.vertices.id_type)
        return job.runner.stream("compare the lists", compare, items, schema, reads=[self.renumbering, lists, ids])

    def _plan(self, job: Job, selection: Selection, affected: Affected) -> _Plan:
        table, size = selection.table, job.graph.size
        full = Forecast(job.corpus, job.exact_for(table), job.rules, selection)
        earlier = self.earlier.lists[table]
        carrying = Carrying(earlier, self.renumbering, affected, full.graph, job.rules, job.selection(table))
        carried = carrying.run(job.runner)
        if not carried.sound:
            raise NoRefreshError("The measure no longer gives the stored scores for pairs that have not changed.")
        rest = Partial(job.rules, selection, carried.is_open, carried.open / size)
        expanded, seconds = None, full.exact_seconds
        if job.settings.method == "lsh":
            seconds = min(seconds, full.search_seconds)
            if rest.seconds(full.graph) > EXACT_IN_A_SEARCH * full.search_seconds:
                expanded = job.rules.with_sources(rest.is_open, rest.share)
                rest = replace(rest, is_open=Flagged(affected.table, "itself"), share=affected.in_themselves / size)
        return _Plan(carried, rest, expanded, seconds - rest.seconds(full.graph))


def _require_few(count: int, size: int, fate: str) -> None:
    if count > MOST_REFRESHED * size:
        raise NoRefreshError(f"The change is too large to gain: {count:,} vertices {fate}, and there are {size:,}.")
