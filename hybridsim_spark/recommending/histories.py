"""The steps of a user's walks, stored by vertex. Each is cut to a fixed length, so no vertex stalls a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import (
    Flags,
    Floats,
    Ints,
    draws,
    numbers_in,
    offsets,
    owners,
    pair_keys,
    places_in,
    renumbered,
    spans,
)
from hybridsim_spark.core.arrow import flatten, joined, lists
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.interactions import Interactions
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.walks import one_each, product
from hybridsim_spark.recommending.features import degrees_at
from hybridsim_spark.recommending.walks import FEW_LINKS, Popular, by_rank, closest_scores, most_popular
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.neighborhoods import Graph

MOST_ITEMS = 200  # of a user
MOST_USERS = 1000  # of an item
TOGETHER = 128  # the items that an item keeps of those that its users have
ALIKE = 20  # and of those of closest content
ALIKE_DEPTH = 60  # the new ones are taken from so many
POPULAR = 256
BATCH_PATHS = 10**8  # from item to user to item; a batch holds each of its users once, however many paths meet there


class Content(NamedTuple):
    graph: Graph
    alike: StoredTable  # by item: lists of `dst` and `content`, closest first


@dataclass(frozen=True)
class Histories:
    """Who had what, from both ends."""

    # By vertex: the first `other` ends, each one's `weight`, and that `scaled` by the root of its degree; and the
    # vertex's `degree`, its `mean_weight`, and how many of its rows are `recent`.
    table: StoredTable
    popular: list[Popular]  # by degree and, with times, by recent rows

    @classmethod
    def of(cls, graphs: Sequence[tuple[Edges, float]], items: int, runner: Runner) -> list["Histories"]:
        """Take graphs, each with the time from which a row is recent."""
        blocks = graphs[0][0].table.blocks
        tasks = [(edges, recent, block) for edges, recent in graphs for block in blocks]
        found = runner.map("cap the histories", partial(_capped, items), tasks)
        histories = []
        for start in range(0, len(found), len(blocks)):
            parts, popular = zip(*found[start : start + len(blocks)], strict=True)
            merged = [sorted(vertex for own in kind for vertex in own)[:POPULAR] for kind in zip(*popular, strict=True)]
            histories.append(cls(StoredTable.of(parts), merged))
        return histories

    def rows(self, numbers: Ints, values: str = "weight", most: int | None = None) -> SparseRows:
        rows = self.table.take(numbers, ["other", values])
        found = SparseRows.build(*flatten(rows["other"]), flatten(rows[values])[1])
        return first_of(found, most) if most else found

    def column(self, numbers: Ints, name: str) -> Floats:
        return self.table.values(numbers, name)


def _capped(items: int, task: tuple[Edges, float, range]) -> tuple[Part, list[Popular]]:
    """A user keeps the latest items, or else the heaviest. All items rank users alike, so their samples overlap."""
    edges, recent, block = task
    own, is_item = edges.table.slice(block), block.start < items
    (bounds, others), weights = flatten(own["other"]), flatten(own["weight"])[1].astype(np.float64)
    rows, timed = owners(bounds), "time" in own.schema.names
    times = flatten(own["time"])[1] if timed else np.zeros(len(rows))
    rows, others, weights, times = (values[weights > 0] for values in (rows, others, weights, times))
    degrees = np.bincount(rows, minlength=len(block))
    means = np.bincount(rows, weights, len(block)) / np.maximum(degrees, 1)
    recents = np.bincount(rows[times >= recent], minlength=len(block))

    shuffled = draws(others if is_item else pair_keys(block.start + rows, others), 0)
    order = np.argsort(pair_keys(rows, (shuffled * 2**31).astype(np.int32)), kind="stable")
    if not is_item and (timed or np.ptp(weights) if len(weights) else False):
        order = order[np.lexsort((-(times if timed else weights)[order], rows))]
    most = MOST_USERS if is_item else MOST_ITEMS
    order, bounds = order[places_in(offsets(degrees)) < most], offsets(np.minimum(degrees, most))
    others, weights = others[order], np.sqrt(weights[order] / means[rows[order]])  # the root tames large counts
    values = {"weight": weights, "scaled": weights / np.sqrt(degrees_at(edges, others))}
    columns = {name: lists(bounds, column.astype(np.float32)) for name, column in values.items()}
    columns |= {"other": lists(bounds, others), "degree": degrees, "mean_weight": means, "recent": recents}
    popular = [most_popular(block, counts, POPULAR * is_item) for counts in (degrees, recents)[: 1 + timed]]
    return Part.write(pa.record_batch(columns)), popular


@dataclass(frozen=True)
class ItemSteps:
    """From an item to the others that its users have, by `cosine`, a walk's `chance` or a `rule`; to those of like
    content, all (`alike`) or those with no users (`alike_new`); or along a `link`.
    """

    table: StoredTable  # by item: each step's ends and their values, and figures that describe the item

    @classmethod
    def of(
        cls, histories: Sequence[Histories], content: Content | None, links: Edges, log: Interactions, runner: Runner
    ) -> list["ItemSteps"]:
        blocks = log.blocks(log.sides.dst)
        tasks, describe = [(own, block) for own in histories for block in blocks], partial(_steps, content, links)
        parts = runner.map("list the items that go together", describe, tasks, reads=[content, links])
        return [cls(StoredTable.of(parts[start : start + len(blocks)])) for start in range(0, len(parts), len(blocks))]

    def figures(self, numbers: Ints) -> list[Floats]:
        names = [field.name for field in self.table.batch(0).schema if not pa.types.is_list(field.type)]
        return [column.to_numpy() for column in self.table.take(numbers, names).columns]

    def rows(self, step: str, numbers: Ints) -> SparseRows:
        ends, values = self.table.take(numbers, [step, f"{step}_values"]).columns
        return SparseRows.build(*flatten(ends), flatten(values)[1])


def _steps(content: Content | None, links: Edges, task: tuple[Histories, range]) -> Part:
    histories, numbers = task[0], numbers_in(task[1])
    paths = MOST_ITEMS * np.minimum(histories.column(numbers, "degree"), MOST_USERS)
    batches = (numbers[rows] for rows in spans(paths + 1, BATCH_PATHS))
    return Part.write(joined([_steps_of(histories, content, links, own) for own in batches]))


def _steps_of(histories: Histories, content: Content | None, links: Edges, numbers: Ints) -> pa.RecordBatch:
    steps, linked = _together(histories, numbers), links.links(numbers)
    shares = linked.data / np.maximum(linked.sum(axis=1), 1e-300)[owners(linked.indptr)]
    links_of = SparseRows.build(linked.indptr, linked.indices, shares)
    steps["link"] = product(one_each(np.arange(len(numbers))), links_of, FEW_LINKS)
    figures = {"links": np.diff(linked.indptr), "linked_degree": mean_degrees(histories, steps["link"])}
    if content:
        alike = by_rank(content.alike, numbers)
        if not content.graph.scorer.distance:
            alike = SparseRows.build(*alike[:2], flatten(content.alike.take(numbers, ["content"])["content"])[1])
        steps["alike"] = first_of(alike, ALIKE)
        steps["alike_new"] = kept_of(alike, histories.column(alike.columns, "degree") == 0)
        figures["closest"] = closest_scores(content.alike, numbers)
        figures["alike_degree"] = mean_degrees(histories, steps["alike"])
    columns = {step: lists(rows.bounds, rows.columns) for step, rows in steps.items()}
    columns |= {f"{step}_values": lists(rows.bounds, rows.values.astype(np.float32)) for step, rows in steps.items()}
    return pa.record_batch(columns | figures)


def _together(histories: Histories, numbers: Ints) -> dict[str, SparseRows]:
    """The cosine of item-based filtering, and the chance of a walk as in RP3β (Paudel et al., 2016) with β = ½."""
    users, degrees = histories.rows(numbers), histories.column(numbers, "degree")
    (members, places), rows = renumbered(users.columns, len(histories.table)), owners(users.bounds)
    theirs, sampled = histories.rows(members, "scaled"), np.diff(users.bounds)
    factors = {
        "cosine": np.sqrt(degrees)[rows] / sampled[rows],
        "chance": 1 / (sampled[rows] * histories.column(members, "degree")[places]),
    }
    steps = {
        step: product(
            SparseRows.build(users.bounds, places, users.values * factor), theirs, TOGETHER, one_each(numbers)
        )
        for step, factor in factors.items()
    }
    # The confidence of an association rule. Cubed, one sure rule outweighs many weak ones.
    bounds, others, cosines = steps["cosine"]
    shared = cosines * np.sqrt(degrees[owners(bounds)] * histories.column(others, "degree"))
    return steps | {"rule": SparseRows.build(bounds, others, (shared / (degrees[owners(bounds)] + 2)) ** 3)}


def mean_degrees(histories: Histories, ends: SparseRows) -> Floats:
    rows, count = owners(ends.bounds), len(ends.bounds) - 1
    degrees = np.log1p(histories.column(ends.columns, "degree"))
    return np.bincount(rows, degrees, count) / np.maximum(np.diff(ends.bounds), 1)


def first_of(rows: SparseRows, most: int) -> SparseRows:
    return kept_of(rows, places_in(rows.bounds) < most)


def kept_of(rows: SparseRows, kept: Flags) -> SparseRows:
    return SparseRows.build(offsets(kept)[rows.bounds], rows.columns[kept], rows.values[kept])
