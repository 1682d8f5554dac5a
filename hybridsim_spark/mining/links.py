"""Link prediction on held-out edges, with Adamic–Adar as the baseline that uses links alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from hybridsim_spark import measures
from hybridsim_spark.core.arrays import (
    Floats,
    Ints,
    frozen,
    owners,
    pair_keys,
    renumbered,
    run_bounds,
    spans,
    split_keys,
)
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold, without
from hybridsim_spark.kernels.topk import best_of_rows
from hybridsim_spark.measures.base import Form
from hybridsim_spark.mining.figures import Figure
from hybridsim_spark.mining.neighbours import Nearest, full_graph, judged
from hybridsim_spark.pipeline import Job
from hybridsim_spark.scoring.costs import pair_seconds
from hybridsim_spark.scoring.lists import Scored
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.output import Layout
from hybridsim_spark.scoring.pairs import score_pairs
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection

HELD_OUT = 0.15
TESTED = 10_000  # the most held-out edges, and as many non-edges, that the AUC is taken on
PATH_BYTES = 200  # the working memory for a path of two edges


class LinkFigures(NamedTuple):
    link_auc: Figure | None
    link_recall_at_k: Figure | None


class Tested(NamedTuple):
    """Held-out edges, and pairs that no edge joins."""

    scored: Scored
    linked: np.ndarray
    adamic_adar: Floats

    def auc(self, closeness: Floats) -> Figure | None:
        return Figure.auc(closeness[self.linked], closeness[~self.linked])

    def frame(self, selection: Selection) -> pd.DataFrame:
        ends = {"src_number": self.scored.src, "dst_number": self.scored.dst, "linked": self.linked}
        scores = Layout(replace(selection, k=None), None).score_columns(self.scored)
        return pd.DataFrame(ends | scores | {"adamic_adar": self.adamic_adar})


class LinkTrial(NamedTuple):
    tested: Tested
    figures: list[LinkFigures]  # for each selection
    adamic_adar: LinkFigures


def try_links(whole: Job, selections: Sequence[Selection], k: int) -> LinkTrial | None:
    """Remove some edges, then see how well the rest of the graph finds them. None if there are too few."""
    edges, settings, tasks = whole.corpus.edges, whole.settings, whole.tasks
    fold = Fold(settings.seed, 0, HELD_OUT)
    few = fold._replace(high=min(HELD_OUT, TESTED / max(1, edges.count)))
    held = np.concatenate(tasks.run("pick held-out edges", partial(_edges_in, edges, few), whole.corpus.blocks))
    if not len(held):
        return None
    (remaining,) = without(edges, [fold], tasks)
    corpus = replace(whole.corpus, await_edges=lambda: remaining, settings=replace(settings, exclude_linked=True))
    # A measure of the graph itself must not see them either.
    refit = any(field.source.form is Form.NONE for field in whole.fields)
    job = Job(corpus, measures.fit_content(corpus) if refit else whole.fields, whole.inputs)

    hits = partial(_hits, edges, fold, _AdamicAdar(remaining, settings.task_bytes), job.rules, k)
    pieces = judged(job, job.rules, selections, hits, settings.sample)
    hidden, baseline, *found = np.hstack([np.empty((2 + len(selections), 0), int), *pieces])
    graph = full_graph(job, 2 * len(held) * pair_seconds(job.graph))
    tested = tasks.call("score held-out edges and non-edges", _test, graph, edges, held[:TESTED], settings.seed)
    figures = [
        LinkFigures(tested.auc(selection.closeness(tested.scored)), Figure.ratio(own, hidden))
        for selection, own in zip(selections, found, strict=True)
    ]
    return LinkTrial(tested, figures, LinkFigures(tested.auc(tested.adamic_adar), Figure.ratio(baseline, hidden)))


def _arcs(edges: Edges, numbers: Ints) -> Ints:
    """The keys of the vertices' edges."""
    links = edges.links(numbers)
    return pair_keys(numbers[owners(links.indptr)], links.indices)


def _edges_in(edges: Edges, fold: Fold, block: range) -> Ints:
    src, dst = split_keys(_arcs(edges, np.arange(block.start, block.stop)))
    return pair_keys(src, dst)[(src < dst) & fold.holds(src, dst)]


def _test(graph: Graph, edges: Edges, held: Ints, seed: int) -> Tested:
    ends = np.sort(np.random.default_rng(seed).integers(graph.size, size=(2, 2 * len(held) + 100)), axis=0)
    drawn = pd.unique(pair_keys(*ends[:, ends[0] != ends[1]]))
    others = drawn[~np.isin(drawn, _arcs(edges, np.unique(split_keys(drawn)[0])))][: len(held)]
    src, dst = split_keys(np.concatenate([held, others]))
    baseline = _AdamicAdar(graph.edges, graph.task_bytes).of_pairs(src, dst)
    return Tested(score_pairs(graph, src, dst), np.arange(len(src)) < len(held), baseline)


@dataclass(frozen=True)
class _AdamicAdar:
    """The sum of 1 / ln(degree) over the neighbours that two vertices share."""

    edges: Edges
    task_bytes: int

    def of_pairs(self, src: Ints, dst: Ints) -> Floats:
        pieces = spans(self.edges.degrees(src) + self.edges.degrees(dst), self.task_bytes / PATH_BYTES)
        shared = (self._links(src[rows]).multiply(self._links(dst[rows])).tocsr() for rows in pieces)
        return np.concatenate([self._weighted(middles).sum(axis=1) for middles in shared])

    def best(self, sources: Ints, rules: Rules, k: int) -> Iterator[tuple[Ints, Ints]]:
        """Yield the sources' top k, as places among the sources and dst."""
        first = self._weighted(self._links(sources))
        paths = np.bincount(owners(first.indptr), self.edges.degrees(first.indices), len(sources))
        for span in spans(paths, self.task_bytes / PATH_BYTES):
            steps = first[span]
            middles = renumbered(steps.indices, steps.shape[1])[0]
            scores = (steps[:, middles] @ self._links(middles)).sorted_indices()
            rows, dst = span.start + owners(scores.indptr), scores.indices.astype(np.int32)
            kept = np.flatnonzero(rules.allow(sources[rows], dst))
            kept = kept[best_of_rows(run_bounds(rows[kept]), frozen(scores.data[kept]), min(k, len(kept)))]
            yield rows[kept], dst[kept]

    def _links(self, numbers: Ints) -> sparse.csr_array:
        links = self.edges.links(numbers)
        return sparse.csr_array((np.ones(links.nnz), links.indices, links.indptr), links.shape, copy=True)

    def _weighted(self, middles: sparse.csr_array) -> sparse.csr_array:
        worth = 1 / np.log(np.maximum(self.edges.degrees(middles.indices), 2))
        return sparse.csr_array((worth, middles.indices, middles.indptr), middles.shape)


def _hits(
    edges: Edges, fold: Fold, baseline: _AdamicAdar, rules: Rules, k: int, sources: Ints, lists: Iterator[Nearest]
) -> Ints:
    """Count each source's hidden edges: all, those that Adamic–Adar finds, and those on each of its lists."""
    arcs = _arcs(edges, sources)
    hidden = arcs[fold.holds(*split_keys(arcs))]

    def count(rows: Ints, dst: Ints) -> Ints:
        return np.bincount(rows[np.isin(pair_keys(sources[rows], dst), hidden)], minlength=len(sources))

    everything = np.bincount(np.searchsorted(sources, split_keys(hidden)[0]), minlength=len(sources))
    by_links = sum(count(rows, dst) for rows, dst in baseline.best(sources, rules, k))
    return np.array([everything, by_links, *(count(rows, dst) for rows, dst, _ in lists)])
