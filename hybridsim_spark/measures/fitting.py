"""Taking a measure through its steps, from the vertex table to stored, encoded content."""

from collections import Counter
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints, numbers_in, offsets
from hybridsim_spark.core.arrow import lists
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.edges import Edges, edge_blocks
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.measures import vocabulary
from hybridsim_spark.measures.base import Cells, Encoder, Measure, Parsed, Source, Statistics, Survey, lengths_of
from hybridsim_spark.measures.pairwise import Nearness, Remoteness
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.runtime.blocks import sort_tasks
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable

MOST_CONTENT_BYTES = 16 * 2**20  # of one vertex, once parsed
DETACHED = "a table"  # stands in a fitted measure for an option that was one


class NoContentError(InputError):
    """Every vertex's content is empty."""


@dataclass(frozen=True)
class Fitted:
    """One field of the content: a measure that has seen the table, and every vertex's encoded row."""

    measure: Measure
    source: Source
    statistics: Statistics
    rows: StoredTable
    empty: int
    weight: float = 1.0  # its share of the content score
    name: str = ""  # the field's
    width: int = 0  # of the vectors that it read, if any

    @cached_property
    def scorer(self) -> Scorer:
        scorer = self.measure.scorer(self.statistics)
        if self.measure.as_similarity:
            return Nearness(scorer)
        return Remoteness(scorer) if self.measure.as_distance else scorer

    def encode(self, cells: Cells) -> pa.RecordBatch:
        """Return the rows that new items would have. It runs no stage."""
        parsed, encoder = parse(self.measure, cells).rows, self.measure.encoder(self.statistics)
        return _encoded(encoder, parsed) if encoder else parsed


def cells_of(vertices: Vertices, source: Source, numbers: Ints, edges: Edges | None = None) -> Cells:
    """With `edges`, for a measure that `reads_neighbors`, the one column is the neighbours' ids."""
    if edges is None:
        return Cells(source, numbers, vertices.ids(numbers), vertices.columns(numbers, source.names))
    links = edges.links(numbers)
    kept = links.data > 0
    neighbors = lists(offsets(kept)[links.indptr], vertices.ids(links.indices[kept]))
    return Cells(source, numbers, vertices.ids(numbers), [neighbors])


def fit(given: Measure, source: Source, corpus: Corpus, earlier: Fitted | None = None) -> Fitted:
    """With `earlier`, its settled measure and its statistics are kept."""
    options = {spec.name: getattr(given, spec.name) for spec in fields(given) if spec.metadata["columns"]}
    frames = {name: frame for name, frame in options.items() if frame is not None}
    measure = earlier.measure if earlier else given.settled(source, corpus)
    if frames:
        placeholders: dict[str, Any] = dict.fromkeys(frames, DETACHED)
        measure = replace(measure, **placeholders)
    survey = _survey(measure, source, corpus)
    with_frames = replace(measure, **frames) if frames else measure
    statistics, rows = with_frames.fit(survey, corpus, earlier.statistics if earlier else None), survey.rows
    if encoder := measure.encoder(statistics):
        encode = partial(_encode, encoder)
        rows = StoredTable.of(corpus.runner.map("encode the content", encode, rows.parts, reads=[statistics]))
        corpus.runner.drop(survey.rows)
    return Fitted(measure, source, statistics, rows, survey.empty, width=survey.width)


def parse(measure: Measure, cells: Cells) -> Parsed:
    """Where the measure `marks_blanks`, an empty row is all nulls, and true in the added column `blank`."""
    if not measure.marks_blanks or not cells.columns:
        return measure.parse(cells)
    filled = np.any([(lengths_of(part) > 0) & ~np.asarray(part.is_null(nan_is_null=True)) for part in cells.columns], 0)
    parsed = measure.parse(cells.take(np.flatnonzero(filled)))
    places = np.where(filled, np.cumsum(filled) - 1, -1)
    lengths = np.append(parsed.lengths, 0)[places]
    widths = None if parsed.widths is None else np.append(parsed.widths, 0)[places]
    blank = lengths == 0 if widths is None else ~filled  # a vector of zeros is a point like any other
    rows = parsed.rows.take(pa.array(places, mask=~filled)).append_column("blank", pa.array(blank))
    sums = (parsed.sums or {}) | {"blank": int(blank.sum())}
    return parsed._replace(rows=rows, lengths=lengths, widths=widths, sums=sums)


class _Block(NamedTuple):
    rows: Part
    tally: Part | None
    limits: Ints
    sums: dict[str, float]
    longest: int
    widths: dict[int, Any]  # the least two and the greatest, each with the id of a vertex


def _parse(measure: Measure, source: Source, vertices: Vertices, edges: Edges | None, block: range) -> _Block:
    cells = cells_of(vertices, source, numbers_in(block), edges)
    rows, lengths, entry_bytes, widths, tally, sums = parse(measure, cells)
    too_long = lengths.astype(np.int64) * entry_bytes > MOST_CONTENT_BYTES
    cells.refuse(too_long, f"is over the limit of {MOST_CONTENT_BYTES >> 20} MB. Shorten it")
    found = list(zip(*np.unique(widths, return_index=True), strict=True)) if widths is not None else []
    return _Block(
        Part.write(rows),
        None if tally is None else Part.write(tally),
        np.empty(0, np.int64) if tally is None else vocabulary.limits_of(tally),
        {"empty": int((lengths == 0).sum()), "entries": int(lengths.sum()), **(sums or {})},
        int(lengths.max()),
        {int(width): cells.ids[row].as_py() for width, row in found[:2] + found[-1:]},
    )


def _survey(measure: Measure, source: Source, corpus: Corpus) -> Survey:
    runner, size = corpus.runner, corpus.vertices.size
    edges = corpus.edges if measure.reads_neighbors else None
    spans = edge_blocks(size, corpus.settings.task_bytes) if edges else corpus.blocks
    vertices = corpus.vertices
    reads = [vertices, OwnBlock(edges.table)] if edges else [vertices.rows, OwnBlock(vertices.order)]
    blocks = runner.map("parse the content", partial(_parse, measure, source, vertices, edges), spans, reads=reads)
    sums: Counter[str] = Counter()
    for block in blocks:
        sums.update(block.sums)
    if sums["empty"] == size:
        raise NoContentError(
            "No vertex has a neighbour, so none can be shared. Check the edges, or use a content measure."
            if edges
            else f"Every vertex has empty content in {source.title}. Name another column as content."
        )

    widths = {width: id for block in reversed(blocks) for width, id in block.widths.items()}
    if not measure.is_distance or measure.in_sum:
        widths.pop(0, None)
    if len(widths) > 1:
        least, most = min(widths), max(widths)
        raise InputError(
            f'The vectors in {source.title} differ in length: vertex "{widths[least]}" has {least} numbers and '
            f'vertex "{widths[most]}" has {most}. Give all the same length.'
        )

    merged = None
    if tallies := [block.tally for block in blocks if block.tally]:
        table, limits = StoredTable.of(tallies), np.unique(np.concatenate([block.limits for block in blocks]))
        cuts = min(len(limits), sort_tasks(len(table), table.bytes))
        limits_by_task = list(pairwise([None, *(limits[len(limits) * i // cuts] for i in range(1, cuts)), None]))
        merged = StoredTable.of(
            runner.map("count the tokens", partial(vocabulary.merge, table), limits_by_task, reads=[table])
        )
        runner.drop(table)
    return Survey(
        source,
        StoredTable.of(block.rows for block in blocks),
        size,
        int(sums["empty"]),
        int(sums["entries"]),
        max(block.longest for block in blocks),
        max(widths, default=0),
        merged,
        dict(sums),
    )


def _encode(encoder: Encoder, parsed: Part) -> Part:
    return Part.write(_encoded(encoder, parsed.read()))


def _encoded(encoder: Encoder, parsed: pa.RecordBatch) -> pa.RecordBatch:
    rows = encoder(parsed)
    return rows.append_column("blank", parsed["blank"]) if "blank" in parsed.schema.names else rows
