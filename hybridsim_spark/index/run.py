"""A run that leaves an index. Given an earlier result, it is a refresh where it can be, and a full run elsewhere."""

import hashlib
import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from hybridsim_spark import measures
from hybridsim_spark.core.arrays import numbers_in
from hybridsim_spark.core.settings import Settings, Table
from hybridsim_spark.core.settings_by_command import SETTINGS
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.index import files
from hybridsim_spark.index.differences import changes_between, summarise
from hybridsim_spark.index.earlier_lists import trimmed
from hybridsim_spark.index.manifest import FOLDER, FORMAT_VERSION, IndexContents, Json
from hybridsim_spark.index.refresh import NoRefreshError, Refresh
from hybridsim_spark.io.published import published
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.measures.custom import load
from hybridsim_spark.measures.fitting import Fitted
from hybridsim_spark.pipeline import Inputs, Job, Result, prepare
from hybridsim_spark.runtime.blocks import sort_tasks
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.surroundings import mean_scales
from hybridsim_spark.search import planner

log = logging.getLogger(__name__)

SPARE_COST = 0.08  # the share of a table's time that spare places on its lists may add
# These change no pair and no score of a run's tables.
INDIFFERENT = {"allow_dangling", "show", "max_rows", "min_recall", "task_memory", "work_dir"}


@dataclass
class IndexedRun:
    """Call `prepare`, then `table` for each, and then `save`."""

    settings: Settings  # as they were given, with a path for each option that names a table
    tables: Sequence[Table]
    runner: Runner
    previous: Location | None = None
    refresh: Refresh | None = None
    notes: dict[str, Any] | None = None  # on the refresh, for the report
    lists: dict[str, Lists] = field(default_factory=dict)
    recalls: dict[str, float] = field(default_factory=dict)
    job: Job = field(init=False)
    vertices: StoredTable = field(init=False)
    _decisive: Json = field(init=False)

    def prepare(self, inputs: Inputs, settings: Settings) -> Job:
        self._decisive = _decisive(replace(settings, options=self.settings.options), self.tables, inputs)
        try:
            self.refresh = Refresh(self._earlier(self.previous, inputs)) if self.previous else None
        except NoRefreshError as reason:
            self._in_full(reason)
        self.job = prepare(inputs, settings, self.runner, fit=self._fit)
        if self.refresh:
            try:
                with self.runner.step("differences"):
                    self.refresh.plan(self.job, self._selections)
                self.notes = {"mode": "incremental", "reason": None, "vertices": self.refresh.counts}
            except NoRefreshError as reason:
                self._in_full(reason)
                with self.runner.step("measure"):
                    self.job = replace(self.job, fields=measures.fit_content(self.job.corpus))
        return self.job

    def table(self, table: Table) -> Result:
        job, selection = self.job, self._selections[table]
        if self.refresh:
            result, self.lists[table] = self.refresh.table(job, table)
            return result
        result = job.table(table, selection=selection)
        if job.inputs.pairs is None:
            self.lists[table] = result.lists
        if job.settings.method == "lsh":
            self.recalls[table] = result.notes["recall_interval"][0]
        if selection == (shown := job.selection(table)):
            return result
        return job.result(trimmed(self.runner, result.lists, shown)[1], shown, result.notes)

    def changes(self, table: Table, result: Result) -> Dataset:
        """Rows of src, dst and change, which lead from the previous table, or from none, to this one."""
        if self.refresh:
            return self.refresh.changes(self.job, self.vertices, result)
        assert self.previous
        folder, pairs = published(self.previous, table), Wanted("pairs", ("src", "dst"))
        before = Reader(self.runner).read(folder.url, pairs, {}) if folder.exists() else None
        today = self.job.dataset(replace(result, layout=replace(result.layout, show=())))
        shards = sort_tasks(2 * result.lists.rows, 2 * result.lists.table.bytes)
        return changes_between(before, today, shards, self.runner)

    def save(self, folder: Location) -> dict[str, int]:
        """Write the index, and return what the report says of it."""
        job, scales = self.job, None
        if "profile" in self.tables:
            measure = partial(_scales, job.graph)
            scales = StoredTable.of(self.runner.map("measure the means", measure, job.corpus.blocks, reads=[job.graph]))
        turnover = self.refresh.turnover if self.refresh else 0.0
        recalls = self.refresh.earlier.recalls if self.refresh else self.recalls
        contents = IndexContents(
            self._decisive,
            _columns(job.corpus),
            turnover,
            self.vertices,
            job.corpus.edges,
            job.rules.table,
            scales,
            job.fields,
            recalls,
            self.lists,
        )
        return {"format_version": FORMAT_VERSION, "bytes": files.save(contents, self.runner, folder)}

    def _earlier(self, previous: Location, inputs: Inputs) -> IndexContents:
        folder = published(previous, FOLDER)
        if not folder.exists():
            raise NoRefreshError(f"There is no earlier result with an index in {previous}.")
        manifest = files.read_manifest(folder)
        if changed := [name for name, value in self._decisive.items() if manifest.settings.get(name) != value]:
            raise NoRefreshError(f"These settings have changed: {', '.join(changed)}.")
        if inputs.pairs is not None:
            raise NoRefreshError("Listed pairs are always scored anew.")
        for option in measures.table_options(self.settings):
            raise NoRefreshError(f"The index does not know what has changed in the table of the option {option}.")
        with self.runner.step("index: read"):
            files.load(manifest, self.runner, folder)
        return manifest.contents(_own_measures(self.settings), StoredTable.of)

    def _fit(self, corpus: Corpus) -> tuple[Fitted, ...]:
        vertices, settings = corpus.vertices, corpus.settings
        summary = partial(summarise, vertices, settings.content, vertices.names_of(settings.show))
        reads = [vertices.rows, OwnBlock(vertices.order)]
        self.vertices = StoredTable.of(self.runner.map("digest the content", summary, corpus.blocks, reads=reads))
        if self.refresh:
            try:
                return self.refresh.fit(corpus, self.vertices, _columns(corpus))
            except NoRefreshError as reason:
                self._in_full(reason)
        return measures.fit_content(corpus)

    def _in_full(self, reason: NoRefreshError) -> None:
        log.info("This is a full run. %s", reason)
        self.notes = {"mode": "full", "reason": str(reason), "vertices": self.refresh.counts if self.refresh else {}}
        self.refresh = None

    @cached_property
    def _selections(self) -> dict[Table, Selection]:
        """Each table's, with spare places where they cost little."""
        job = self.job
        plain = {table: job.selection(table) for table in self.tables}
        if job.settings.method == "lsh" or job.inputs.pairs is not None:
            return plain
        return {
            table: with_spare_places(job.exact_for(table).graph, job.rules, selection, job.settings.max_rows)
            for table, selection in plain.items()
        }


def _decisive(settings: Settings, tables: Sequence[Table], inputs: Inputs) -> Json:
    """All that must be the same for an earlier result to be of use, as it reads back from JSON."""
    given, names = asdict(settings), {*SETTINGS["run"], "content_fields"} - INDIFFERENT
    values = {spec.name: given[spec.name] for spec in fields(Settings) if spec.name in names}
    values |= {"top_k": settings.k, "tables": tables}
    values |= {name: getattr(inputs, name) is not None for name in ("pairs", "sources", "targets")}
    values["measure_files"] = [hashlib.sha256(file.read_bytes()).hexdigest() for file in measure_files(settings)]
    return json.loads(json.dumps(values, default=str))


def measure_files(settings: Settings) -> list[Path]:
    """What a measure reads beside the graph: its own code, a model or a substitution matrix."""
    owns = _own_measures(settings)
    for own in owns:
        load(own)
    paths = [sys.modules[own.partition(":")[0]].__file__ for own in owns]
    paths += [path for key, path in settings.options.items() if key.rpartition(".")[2] in ("model", "matrix")]
    return [Path(path) for path in paths if isinstance(path, str) and Path(path).is_file()]


def _own_measures(settings: Settings) -> list[str]:
    names = (part.measure or settings.measure for part in settings.content_fields if part.weight != 0)
    return [name for name in names if ":" in name]


def _columns(corpus: Corpus) -> pa.Schema:
    vertices, settings = corpus.vertices, corpus.settings
    names = vertices.names_of([*settings.content, *settings.same, *settings.different])
    return pa.schema([("id", vertices.id_type), *((name, vertices.type_of(name)) for name in names)])


def _scales(graph: Graph, block: range) -> Part:
    return Part.write(pa.record_batch({"scale": mean_scales(graph, numbers_in(block))}))


def with_spare_places(graph: Graph, rules: Rules, selection: Selection, most_rows: int) -> Selection:
    """Longer lists for an index, so that a vertex whose partner changes or goes seldom has to meet all others again."""
    if not selection.k:
        return selection
    places = selection.k + 1 + selection.k // 4
    deep = replace(selection, k=places)
    cheap = planner.exact_seconds(graph, rules, deep) <= (1 + SPARE_COST) * planner.exact_seconds(
        graph, rules, selection
    )
    return deep if cheap and places * rules.sources <= most_rows else selection
