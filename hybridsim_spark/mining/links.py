"""Link prediction on held-out edges, with Adamic–Adar as the baseline that uses links alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybridsim_spark import measures
from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, pair_keys, split_keys
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold, count_found, without
from hybridsim_spark.measures.base import Form
from hybridsim_spark.mining.figures import Figure
from hybridsim_spark.mining.neighbours import Nearest, full_graph, judged
from hybridsim_spark.pipeline import Job
from hybridsim_spark.scoring.common_neighbors import CommonNeighbors, adamic_adar
from hybridsim_spark.scoring.costs import pair_seconds
from hybridsim_spark.scoring.lists import Scored
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.output import Layout
from hybridsim_spark.scoring.pairs import score_pairs
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection

HELD_OUT = 0.15
TESTED = 10_000  # the most held-out edges, and as many non-edges, that the AUC is taken on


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

    by_links = CommonNeighbors(remaining, settings.task_bytes, adamic_adar)
    hits = partial(_hits, edges, fold, by_links, job.rules, k)
    pieces = judged(job, job.rules, selections, hits, settings.sample)
    hidden, baseline, *found = np.hstack([np.empty((2 + len(selections), 0), int), *pieces])
    graph = full_graph(job, 2 * len(held) * pair_seconds(job.graph))
    tested = tasks.call("score held-out edges and non-edges", _test, graph, edges, held[:TESTED], settings.seed)
    figures = [
        LinkFigures(tested.auc(selection.closeness(tested.scored)), Figure.ratio(own, hidden))
        for selection, own in zip(selections, found, strict=True)
    ]
    return LinkTrial(tested, figures, LinkFigures(tested.auc(tested.adamic_adar), Figure.ratio(baseline, hidden)))


def _edges_in(edges: Edges, fold: Fold, block: range) -> Ints:
    hidden = fold.hides(edges, numbers_in(block), either_way=True)
    src, dst = split_keys(hidden)
    return hidden[src < dst]


def _test(graph: Graph, edges: Edges, held: Ints, seed: int) -> Tested:
    ends = np.sort(np.random.default_rng(seed).integers(graph.size, size=(2, 2 * len(held) + 100)), axis=0)
    drawn = pd.unique(pair_keys(*ends))
    others = drawn[Rules.everyone(graph.size, edges).allow(*split_keys(drawn))][: len(held)]
    src, dst = split_keys(np.concatenate([held, others]))
    baseline = CommonNeighbors(graph.edges, graph.task_bytes, adamic_adar).of_pairs(src, dst)
    return Tested(score_pairs(graph, src, dst), np.arange(len(src)) < len(held), baseline)


def _hits(
    edges: Edges, fold: Fold, baseline: CommonNeighbors, rules: Rules, k: int, sources: Ints, lists: Iterator[Nearest]
) -> Ints:
    """Count each source's hidden edges: all, those that Adamic–Adar finds, and those on each of its lists."""
    hidden = fold.hides(edges, sources, either_way=True)
    listed = [hidden, baseline.best(sources, rules, k), *(pair_keys(sources[rows], dst) for rows, dst, _ in lists)]
    return np.array([count_found(sources, hidden, keys) for keys in listed])
