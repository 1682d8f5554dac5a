"""Two catalogues as one graph, under one measure. The other's records are numbered on from the first's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark import measures
from hybridsim_spark.core.arrays import numbers_in
from hybridsim_spark.core.arrow import Batches, flatten, lists
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.cleaning import clean_edges, edge_rows
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.edges import Edges, edge_blocks
from hybridsim_spark.graph.grouping import Arcs, by_vertex, shuffled_both_ways
from hybridsim_spark.graph.ids import IdRule
from hybridsim_spark.graph.numbering import number_vertices
from hybridsim_spark.graph.vertices import Sides, Vertices
from hybridsim_spark.matching.fields import column_fields, content_of
from hybridsim_spark.measures.fitting import Fitted
from hybridsim_spark.pipeline import Inputs, Job
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.roles import pair_rules
from hybridsim_spark.scoring.rules import Rules

# A column for `same`. Records that are no source or target still match each other, and so help their neighbours.
LISTED = "(listed)"


class Catalogue(NamedTuple):
    """One side's tables, and the settings in its own columns' names."""

    inputs: Inputs  # its `sources` are the only records to match
    settings: Settings


@dataclass(frozen=True)
class Catalogues:
    sides: Sides
    job: Job  # of both
    columns: tuple[Fitted, ...]  # each content column alone, where their weights are to come from the data
    listed: Rules  # of the first alone: its sources
    shown: dict[str, tuple[str, ...]]
    linked: bool  # do both have edges?

    @classmethod
    def of(cls, first: Catalogue, other: Catalogue, runner: Runner) -> "Catalogues":
        near, listed = _numbered(first, runner)
        with _in_the_other():
            far, targets = _numbered(other, runner)
        sides, given = (
            Sides(near.vertices, far.vertices.after(near.vertices, "record of the other catalogue")),
            first.settings,
        )
        with runner.step("join the catalogues"):
            vertices = _end_to_end(sides, [near, far], [listed, targets], runner)
            edges = _edges_end_to_end(near.edges, far.edges, runner)
        settings = replace(given, threshold=None, show=(), same=(*given.same, LISTED))
        with runner.step("measure"):
            corpus = Corpus(vertices, runner, lambda: edges, settings)
            columns, corpus = column_fields(corpus), replace(corpus, settings=content_of(corpus))
            job = Job(corpus, measures.fit_content(corpus), Inputs(first.inputs.vertices))
        shown = {
            end: own.vertices.names_of(own.settings.show) for end, own in zip(Sides._fields, (near, far), strict=True)
        }
        return cls(sides, job, columns, listed, shown, bool(near.edges.count and far.edges.count))

    def grouped(self, pairs: StoredTable) -> StoredTable:
        """From rows of src and dst to each record's distinct `other` ends."""
        runner, blocks = self.job.runner, edge_blocks(self.sides.size, self.job.settings.task_bytes)
        return StoredTable.of(
            runner.map("group the pairs", _grouped, blocks, rows=[shuffled_both_ways(runner, pairs, blocks)])
        )


def _grouped(block: range, batches: Batches) -> Part:
    arcs = Arcs(batches)
    return Part.write(by_vertex(block, arcs.src, other=arcs.dst))


@contextmanager
def _in_the_other() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In other_vertices and other_edges: {error}") from None


def _numbered(catalogue: Catalogue, runner: Runner) -> tuple[Corpus, Rules]:
    inputs, settings = catalogue
    with runner.step("vertices"):
        vertices = number_vertices(inputs.vertices, settings.id, settings.columns, runner)
    with runner.step("edges"):
        rows = inputs.edges and edge_rows(inputs.edges, settings, None)
        edges = clean_edges(rows, vertices, runner, settings if rows else replace(settings, edge_weight=None))
    corpus = Corpus(vertices, runner, lambda: edges, settings)
    return corpus, pair_rules(
        replace(corpus, settings=replace(settings, same=(), different=())), inputs.sources, None, None
    )


def _end_to_end(sides: Sides, corpora: Sequence[Corpus], listed: Sequence[Rules], runner: Runner) -> Vertices:
    """The columns that are compared, under the first's names and in types that hold both. Ids become text."""
    first, other = (own.settings for own in corpora)
    compared = [(*own.content, *own.same, *own.different) for own in (first, other)]
    paired = dict(zip(map(sides.src.name_of, compared[0]), compared[1], strict=True))
    content = sides.src.names_of(first.content)
    kinds = [_common_type(sides, *names, is_content=names[0] in content) for names in paired.items()]
    columns = ((f"c{i}", kind) for i, kind in enumerate([*kinds, pa.bool_()]))
    schema, found = pa.schema([("id", pa.string()), *columns]), []
    for side, corpus, rules, names in zip(sides, corpora, listed, (list(paired), list(paired.values())), strict=True):
        copy = partial(_rows, corpus.vertices, names, rules, side.first, schema)
        found += runner.map(
            "lay the catalogues end to end", copy, corpus.blocks, reads=[side.rows, OwnBlock(side.order), rules]
        )
    rows, order = map(StoredTable.of, zip(*found, strict=True))
    sizes = sides.src.id_bytes + sides.dst.id_bytes, sides.src.raw_bytes + sides.dst.raw_bytes
    return Vertices(rows, order, (*paired, LISTED), schema, IdRule(pa.string()), *sizes)


def _common_type(sides: Sides, name: str, other_name: str, *, is_content: bool) -> pa.DataType:
    kinds = sides.src.type_of(name), sides.dst.type_of(other_name)
    try:
        return pa.unify_schemas([pa.schema({name: kind}) for kind in kinds], promote_options="permissive").types[0]
    except pa.ArrowException:
        if not is_content and not any(map(pa.types.is_nested, kinds)):
            return pa.string()
        raise InputError(
            f'The column "{name}" holds {kinds[0]}, but "{other_name}" of the other catalogue holds {kinds[1]}, '
            "so they do not pair up. Give them one type, or check the order of --other-content."
        ) from None


def _rows(
    vertices: Vertices, names: list[str], rules: Rules, first: int, schema: pa.Schema, block: range
) -> tuple[Part, Part]:
    numbers = numbers_in(block)
    ids = vertices.ids(numbers)
    ids = pa.array(map(repr, ids.to_pylist())) if pa.types.is_binary(ids.type) else ids.cast(pa.string())
    columns = [ids, *vertices.columns(numbers, names), rules.roles(numbers).is_source]
    rows = pa.record_batch(columns, names=schema.names).cast(schema, safe=False)
    return Part.write(rows), Part.write(pa.record_batch({"id": ids, "place": first + numbers}))


def _edges_end_to_end(first: Edges, other: Edges, runner: Runner) -> Edges:
    def renumber(task: tuple[Part, int]) -> Part:
        rows = task[0].read()
        (bounds, others), weights = flatten(rows["other"]), flatten(rows["weight"])[1].astype(np.float64)
        return Part.write(pa.record_batch({"other": lists(bounds, others + task[1]), "weight": lists(bounds, weights)}))

    tasks = [(part, start) for edges, start in ((first, 0), (other, len(first.table))) for part in edges.table.parts]
    table = StoredTable.of(runner.map("renumber the edges", renumber, tasks))
    summed = ("count", "isolated", "self_loops", "dangling", "missing_ids")
    counts = {name: getattr(first, name) + getattr(other, name) for name in summed}
    return Edges(table, **counts)
