"""Lists for a new item or a stored vertex, from an index's files. No stage is run."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from hybridsim_spark.core.arrays import Flags, Floats, Ints, distinct, numbers_in
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings, Table, convert
from hybridsim_spark.graph.ids import IdRule, endings_of
from hybridsim_spark.index.files import open_index
from hybridsim_spark.index.items import Columns
from hybridsim_spark.index.new_vertex import Amended, with_item, with_links
from hybridsim_spark.index.scanning import Scanner
from hybridsim_spark.kernels import topk
from hybridsim_spark.kernels.topk import tied
from hybridsim_spark.measures.base import ByNumber
from hybridsim_spark.measures.names import title_of
from hybridsim_spark.runtime.stores import located_without_spark
from hybridsim_spark.scoring.lists import Scored
from hybridsim_spark.scoring.neighborhoods import Encoded, Graph, Term
from hybridsim_spark.scoring.output import Layout
from hybridsim_spark.scoring.pairs import score_pairs
from hybridsim_spark.scoring.rules import Rules, role_columns
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.surroundings import surroundings_between

log = logging.getLogger(__name__)

ROUNDING = 1e-13  # more than a bound in float64 can fall short of a score by, relatively
SPARE = 4  # candidates beyond k in the first round, after which a second is seldom needed


class _Asker(NamedTuple):
    """The vertex that a list is for."""

    number: int
    graph: Graph
    roles: pa.RecordBatch | None  # its row of `Rules.table`
    amended: Ints  # the stored vertices whose rows differ in `graph`


class Index:
    """The index that `hybridsim run --index` wrote in a folder: on a disk, on S3 or on HDFS.

    It answers from the files that it has opened, even once a refresh has replaced them, and from any number of
    threads. If the run had a measure of your own, name it again as `measure`, since loading it runs its code.
    """

    def __init__(self, folder: str | os.PathLike[str], *, measure: str | Iterable[str] = ()) -> None:
        result = located_without_spark(os.fspath(folder))
        self._contents = contents = open_index(result, convert("measure", measure, tuple[str, ...]))
        self._settings, self.columns = contents.settings, Columns.of(contents.columns, contents.settings)
        terms = tuple(Term(field.weight, field.rows, field.scorer) for field in contents.fields)
        self._graph = Graph(Encoded(terms), contents.edges, Settings().task_bytes)
        self._scanner = Scanner(self._graph, contents.mean_scales)

    def __len__(self) -> int:
        return self._graph.size

    def query(
        self,
        content: Any = None,
        neighbors: Iterable[Any] | Mapping[Any, float] = (),
        top_k: int = 10,
        *,
        id: Any = None,
        rank_by: Table | None = None,
    ) -> pd.DataFrame:
        """Return `dst`, the scores, `rank` and any shown columns, closest first, for a new item or a stored `id`.

        `content` is a value of the content column, or a mapping from column to value, which also carries those of
        `same` and `different`. `neighbors` are stored ids, or a mapping from id to edge weight. `rank_by` is the
        run's first table unless given. The rows are those that an exact run would give the item, were it added.
        """
        selection, links = self._selection(top_k, rank_by), self._links(neighbors)
        if id is not None and (content is not None or len(links[0])):
            raise InputError("A stored id has its own content and neighbours. Give either id, or those.")
        if id is None and content is None and not len(links[0]):
            raise InputError("Give the content of a new item, or the id of a stored one.")
        asker = self._new(content, *links) if id is None else self._stored(id)
        scored = self._closest(asker, selection)
        if not len(scored.dst):
            log.warning("The list is empty: %s.", self._why_empty(asker, selection))
        known = self._contents.vertices.take(scored.dst)
        scores = Layout(selection, asker.graph.scorer.best).score_columns(scored)
        shown = {name: known[name] for name in known.schema.names if name.startswith("dst_")}
        return pa.table({"dst": known["id"], **scores, **shown}).to_pandas(use_threads=False)

    def _why_empty(self, asker: _Asker, selection: Selection) -> str:
        if not self._allowed(asker).any():
            return "the index's pair rules, such as same, allow it no vertex"
        if selection.threshold is not None:
            return f"no {selection.table} score passes the index's threshold of {selection.threshold:g}"
        return f"no vertex has a {selection.table} score above 0 with it"

    def _closest(self, asker: _Asker, selection: Selection) -> Scored:
        """Score the vertices with the highest bounds, and then all whose bounds could still put them on the list."""
        bounds = self._scanner.bounds(asker.graph, asker.number, asker.amended, selection.closeness)
        bounds = np.where(np.isnan(bounds), np.inf, bounds) * (1 + np.copysign(ROUNDING, bounds))
        numbers = np.flatnonzero((bounds >= selection.floor) & self._allowed(asker))
        bounds, k = tied(bounds[numbers]), selection.k or 0
        wanted, place = np.ones(len(numbers), bool), len(numbers) - k - SPARE - len(asker.amended)
        if place > 0:
            least = np.partition(bounds, place)[place]
            wanted = bounds > least
            wanted[np.flatnonzero(bounds == least)[: k + SPARE]] = True
        found = self._selected(asker, selection, numbers[wanted])
        more = ~wanted
        if len(found.dst) == k:
            last = selection.ranking(found)[-1]
            more &= (bounds > last) | ((bounds == last) & (numbers < found.dst[-1]))
        if not more.any():
            return found
        return selection.apply(Scored.union([found, self._selected(asker, selection, numbers[more])]))

    def _selected(self, asker: _Asker, selection: Selection, numbers: Ints) -> Scored:
        scored = score_pairs(asker.graph, np.full(len(numbers), asker.number, np.int32), numbers.astype(np.int32))
        if selection.table == "profile":
            scored = scored._replace(surroundings=surroundings_between(asker.graph, asker.number, scored.dst))
        return selection.apply(scored)

    def _allowed(self, asker: _Asker) -> Flags:
        everyone, own = numbers_in(range(len(self))), np.array([asker.number], np.int32)
        linked = asker.graph.edges if self._settings["exclude_linked"] else None
        if not self._contents.roles:
            allowed = everyone != asker.number
            allowed[linked.links(own).indices if linked else []] = False
            return allowed
        rules = Rules(asker.graph.size, (), Amended.by(self._contents.roles, own, asker.roles), linked)
        return topk.allowed(rules.roles(own), np.zeros_like(everyone), self._targets, everyone)

    @cached_property
    def _targets(self) -> topk.Roles:
        return Rules(len(self), (), self._contents.roles).roles(numbers_in(range(len(self))))

    def _selection(self, top_k: int, rank_by: Table | None) -> Selection:
        table = convert("rank_by", rank_by or self._settings["tables"][0], Table)
        if table == "profile" and not self._contents.mean_scales:
            raise InputError("This index cannot rank by profile. Make it with profile among the tables.")
        given = {name: self._settings[name] for name in ("content_weight", "threshold")}
        return Selection.of(Settings(top_k=convert("top_k", top_k, int), **given), table, self._graph.scorer.distance)

    def _stored(self, id: Any) -> _Asker:
        own, roles = self._numbers([id], "id"), self._contents.roles
        row = roles.take(own).set_column(0, "is_source", pa.array([True])) if roles else None
        return _Asker(int(own[0]), self._graph, row, own[:0])

    def _new(self, content: Any, neighbors: Ints, weights: Floats) -> _Asker:
        contents = self._contents
        for measure in (field.measure for field in contents.fields if isinstance(field.measure, ByNumber)):
            raise InputError(
                f"{title_of(measure)} has no score for a new item. Ask for a stored id, or add it in a run."
            )
        item = self.columns.item(content)
        edges = with_links(contents.edges, neighbors, weights, mutual=self._settings["direction"] == "both")
        terms = tuple(with_item(field, item, contents.vertices, edges, neighbors) for field in contents.fields)
        same, different = ([item[name] for name in names] for names in (self.columns.same, self.columns.different))
        roles = role_columns(same, different, np.ones((2, 1), bool))
        return _Asker(len(self), replace(self._graph, content=Encoded(terms), edges=edges), roles, neighbors)

    def _links(self, neighbors: Any) -> tuple[Ints, Floats]:
        """The neighbours' ascending numbers, and the weight of the edge to each."""
        if isinstance(neighbors, str | bytes) or not isinstance(neighbors, Iterable):
            raise InputError(
                f"neighbors is {neighbors!r:.80}. It must be a list of ids, or a mapping from id to weight."
            )
        given = list(neighbors.items()) if isinstance(neighbors, Mapping) else [(id, 1) for id in neighbors]
        weights = np.array([convert(f'The weight of the neighbour "{id}"', weight, float) for id, weight in given])
        if not ((weights >= 0) & (weights <= 1e300)).all():
            raise InputError("A neighbour's weight is negative, or too large. Give each a number, 0 or more.")
        if not self._settings["edge_weight"] and (weights != 1).any():
            raise InputError("This index was made without edge_weight, so its neighbours have no weights. Give a list.")
        numbers = self._numbers([id for id, _ in given], "neighbour")
        ordered = distinct(numbers)
        totals = np.bincount(np.searchsorted(ordered, numbers), weights, len(ordered))  # as a run merges repeats
        return ordered, totals.astype(float) if self._settings["edge_weight"] else np.ones(len(ordered))

    def _numbers(self, ids: list[Any], role: str) -> Ints:
        numbers = self._id_rule.numbers(self._contents.vertices, ids)
        for missing in np.flatnonzero(numbers < 0)[:1]:
            raise InputError(f'The {role} "{ids[missing]}" is not in the index. Give the id of a stored vertex.')
        return numbers

    @cached_property
    def _id_rule(self) -> IdRule:
        ids = [rows["id"] for rows in self._contents.vertices.batches()]
        return IdRule.of(ids[0].type, set().union(*map(endings_of, ids)))
