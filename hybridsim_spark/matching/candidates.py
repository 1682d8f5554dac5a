"""The pairs that might match, and the evidence for each.

Content proposes pairs once. In each round, so do the neighbours that have been matched so far.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from hybridsim_spark.core.arrays import (
    Flags,
    Ints,
    distinct,
    numbers_in,
    offsets,
    owners,
    pair_keys,
    positions_in,
    renumbered,
    split_keys,
)
from hybridsim_spark.core.arrow import Batches, columns_of, flatten, joined
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.grouping import PAIRS, keyed_by
from hybridsim_spark.graph.holdout import without_any
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.walks import one_each, product
from hybridsim_spark.matching.catalogues import Catalogues
from hybridsim_spark.measures.products import SparseProduct, as_columns
from hybridsim_spark.measures.scorer import Space
from hybridsim_spark.runtime.blocks import even_blocks
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Encoded, Graph, Term
from hybridsim_spark.scoring.pairs import content_scores
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.surroundings import surroundings_of

BY_CONTENT, BY_NEIGHBORS = 10, 8  # the pairs that each proposes for a record
MOST_LINKS = 256  # a neighbour with more proposes nothing, and a record goes by so many of its own
LEAST_CHANCE = 0.1  # of a pair of neighbours that counts as matched, in proportion to its chance
RECORD_BYTES = 2**15  # of a task's memory, for each record of its block
BLOCK_RECORDS = 2048, 4  # so many records make a block worth its start, up to so many blocks


class Block(NamedTuple):
    """Some records of the first catalogue, and their pairs: ascending `src` and `dst`, and a column for each score."""

    numbers: range
    pairs: Part


@dataclass(frozen=True)
class Within:
    numbers: range

    def __call__(self, numbers: Ints) -> Flags:
        return (self.numbers.start <= numbers) & (numbers < self.numbers.stop)


@dataclass(frozen=True)
class Candidates:
    graph: Graph  # with surroundings, if there are any
    columns: dict[str, Encoded]
    rules: Rules
    first: range  # the numbers of the first catalogue

    @classmethod
    def of(cls, catalogues: Catalogues) -> "Candidates":
        job, graph = catalogues.job, catalogues.job.graph
        vectors = tuple(term for term in graph.content.terms if term.scorer.spaces and not term.scorer.distance)
        if vectors and graph.edges.count:
            with job.runner.step("surroundings"):
                graph = replace(
                    graph, surroundings=surroundings_of(replace(graph, content=Encoded(vectors)), job.corpus)
                )
        columns = {
            f"column {field.name}": Encoded((Term(1.0, field.rows, field.scorer),)) for field in catalogues.columns
        }
        return cls(graph, columns, job.rules, catalogues.sides.src.numbers)

    def by_content(self, catalogues: Catalogues, known: StoredTable) -> tuple[list[Block], dict[str, Any]]:
        """Each record's closest in the other catalogue, and the known pairs. Also say how they were found."""
        runner, sides, size = catalogues.job.runner, catalogues.sides, self.graph.size
        job = catalogues.job.varied(without_any(self.graph.edges, runner), max_rows=2**62)
        blocks, shuffles, notes = blocks_of(self.first, self.graph.task_bytes), [], {}
        for name, (near, far) in {"first": sides, "other": sides[::-1]}.items():
            rules = self.rules.with_sources(Within(near.numbers), near.size / size)
            found = job.proposals(rules.with_targets(Within(far.numbers), far.size / size), BY_CONTENT)
            send, notes[name] = partial(_to_the_first, found.lists, blocks), found.notes
            shuffles.append(
                runner.shuffle(
                    "share out the pairs", send, found.lists.blocks, PAIRS, reads=[OwnBlock(found.lists.table)]
                )
            )
        first_pairs = partial(self._first_pairs, known)
        return runner.map(
            "score the candidates", first_pairs, blocks, reads=[self, OwnBlock(known)], rows=shuffles
        ), notes

    def by_neighbors(self, blocks: Sequence[Block], chances: StoredTable, runner: Runner) -> list[Block]:
        """Add the pairs that matched neighbours propose, and count every pair's."""
        edges = self.graph.edges
        describe = partial(_matched_neighbors, edges, chances, self.first)
        parts = runner.map("list the matched neighbours", describe, edges.table.blocks, reads=[edges, chances])
        matched = StoredTable.of(parts)
        grown = runner.map(
            "compare the matched neighbours", partial(self._grown, matched), blocks, reads=[self, matched]
        )
        runner.drop(matched, blocks)
        return grown

    def _first_pairs(self, known: StoredTable, block: range, batches: Batches) -> Block:
        partners = known.slice(block)["partner"].to_numpy()
        proposed = pair_keys(*columns_of(batches, src=np.int32, dst=np.int32))
        keys = distinct(np.append(proposed, pair_keys(numbers_in(block), partners)[partners >= 0]))
        return Block(block, Part.write(self._scored(keys)))

    def _scored(self, keys: Ints) -> pa.RecordBatch:
        """The scores that no round changes. A column that either record lacks has NaN."""
        (src, dst), graph = split_keys(keys), self.graph
        scores = {"content": content_scores(graph, graph.content, dst, src)}
        if graph.surroundings:
            scores["surroundings"] = content_scores(graph, graph.surroundings, dst, src)
        records, places = renumbered(np.append(src, dst), graph.size)
        for name, column in self.columns.items():
            filled = (content_scores(graph, column, records, records) > 0)[places].reshape(2, -1).all(axis=0)
            scores[name] = np.where(filled, content_scores(graph, column, dst, src), np.nan).astype(np.float32)
        return pa.record_batch({"src": src, "dst": dst, **scores})

    def _grown(self, matched: StoredTable, block: Block) -> Block:
        earlier = block.pairs.read()
        keys, proposed = keys_of(earlier), self._proposed(matched, numbers_in(block.numbers))
        new = self._scored(distinct(proposed[positions_in(keys, proposed) == len(keys)]))
        pairs = joined([earlier.select(new.schema.names), new])
        pairs = pairs.take(np.argsort(keys_of(pairs), kind="stable"))
        src, dst, size = pairs["src"].to_numpy(), pairs["dst"].to_numpy(), self.graph.size
        tokens = Encoded((Term(1.0, matched, SparseProduct(Space("tokens", size, 1), signed=False, longest=size)),))
        shared, totals = (
            content_scores(self.graph, tokens, dst, src),
            [values_of(matched, "total", end) for end in (src, dst)],
        )
        scores = {"shared": np.sqrt(shared), "matched": shared / np.sqrt(totals[0] * totals[1] + 1e-9)}
        scores |= {"fewer": np.sqrt(np.minimum(*totals)), "more": np.sqrt(np.maximum(*totals))}
        for name, values in scores.items():
            pairs = pairs.append_column(name, pa.array(values.astype(np.float32)))
        return Block(block.numbers, Part.write(pairs))

    def _proposed(self, matched: StoredTable, numbers: Ints) -> Ints:
        """From a record to its neighbours' partners, and on to their neighbours."""
        rows, edges = matched.take(numbers), self.graph.edges
        partners = SparseRows.build(*flatten(rows["tokens"]), flatten(rows["weights"])[1])
        partners = product(one_each(np.arange(len(numbers))), partners, MOST_LINKS)
        members, places = renumbered(partners.columns, self.graph.size)
        followed = edges.degrees(members) <= MOST_LINKS
        links = edges.links(members[followed])
        lengths = np.sqrt(values_of(matched, "total", links.indices) + 1e-9)
        onward = SparseRows.build(links.indptr[offsets(followed)], links.indices, 1 / lengths)
        ends = product(SparseRows.build(partners.bounds, places, partners.values), onward, BY_NEIGHBORS)
        src, dst = numbers[owners(ends.bounds)], ends.columns
        return pair_keys(src, dst)[self.rules.allow(src, dst)]


def _matched_neighbors(edges: Edges, chances: StoredTable, first: range, block: range) -> Part:
    """Vectors whose product is the weight of two records' matched neighbours, and each record's own `total`.

    It is `shared_neighbors`, with each matched pair as one vertex, under the number of its end in the other catalogue.
    """
    links, size = edges.links(numbers_in(block)), len(edges.table)
    members, places = renumbered(links.indices, size)
    rows = chances.take(members)
    (bounds, partners), values = flatten(rows["other"]), flatten(rows["chance"])[1]
    degrees = (1.0 + edges.degrees(members))[owners(bounds)] * (1 + edges.degrees(partners))
    weights = sparse.csr_array(
        (values * (values > LEAST_CHANCE) * degrees**-0.25, partners, bounds), (len(members), size)
    )
    weights.eliminate_zeros()
    neighbors = sparse.csr_array(((links.data > 0) * 1.0, places, links.indptr), (len(block), len(members)))
    totals = weights.sum(axis=1)
    if block.start not in first:
        weights = sparse.csr_array(((totals > 0) * 1.0, members, np.arange(len(members) + 1)), weights.shape)
    vectors = (neighbors @ weights).sorted_indices()
    return Part.write(as_columns(vectors).append_column("total", pa.array(neighbors @ totals)))


def _to_the_first(lists: Lists, blocks: Sequence[range], block: range) -> Batches:
    ends = lists.of(block)[:2]
    return [keyed_by(blocks, "src", pa.record_batch({"src": np.minimum(*ends), "dst": np.maximum(*ends)}))]


def blocks_of(numbers: range, task_bytes: int) -> list[range]:
    least, most = BLOCK_RECORDS
    count = max(min(len(numbers) // least, most), math.ceil(len(numbers) * RECORD_BYTES / max(task_bytes, 2**20)))
    return even_blocks(len(numbers), count)


def keys_of(pairs: pa.RecordBatch) -> Ints:
    return pair_keys(pairs["src"].to_numpy(), pairs["dst"].to_numpy())


def values_of(table: StoredTable, column: str, numbers: Ints) -> np.ndarray:
    """A column of a table by record, at numbers with many repeats."""
    members, places = renumbered(numbers, len(table))
    return table.values(members, column)[places]
