"""Link prediction on held-out edges, with Adamic–Adar as the baseline that uses links alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybridsim_spark.core.arrays import Flags, Floats, Ints, numbers_in, pair_keys, split_keys
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold, count_found, without
from hybridsim_spark.mining.figures import Figure, Figures
from hybridsim_spark.mining.neighbours import Nearest, full_graph, judged
from hybridsim_spark.pipeline import Job
from hybridsim_spark.runtime.stages import OwnBlock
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


class LinkTrial(NamedTuple):
    figures: dict[Selection, Figures]
    adamic_adar: Figures
    tested: pd.DataFrame  # held-out edges, and pairs that no edge joins, with their scores


def try_links(whole: Job, selections: Sequence[Selection], k: int) -> LinkTrial | None:
    """Remove some edges, then see how well the rest of the graph finds them. None if there are too few."""
    edges, settings, runner = whole.corpus.edges, whole.settings, whole.runner
    fold = Fold(settings.seed, 0, HELD_OUT)
    few = fold._replace(high=min(HELD_OUT, TESTED / max(1, edges.count)))
    pick, blocks = partial(_edges_in, edges, few), whole.corpus.blocks
    held = np.concatenate(runner.map("pick held-out edges", pick, blocks, reads=[OwnBlock(edges.table)]))
    if not len(held):
        return None
    (remaining,) = without(edges, [fold], runner)
    job = replace(whole.varied(remaining, exclude_linked=True), fields=whole.fields_under(remaining))

    by_links = CommonNeighbors(remaining, settings.task_bytes, adamic_adar)
    hits = partial(_hits, edges, fold, by_links, job.rules, k)
    pieces = judged(job, job.rules, selections, hits, settings.sample)
    hidden, baseline, *found = np.hstack([np.empty((2 + len(selections), 0), int), *pieces])
    graph = full_graph(job, 2 * len(held) * pair_seconds(job.graph))
    scored, linked, common = runner.call(
        "score held-out edges and non-edges", _test, graph, edges, held[:TESTED], settings.seed
    )

    def figures(closeness: Floats, listed: Ints) -> Figures:
        auc = Figure.auc(closeness[linked], closeness[~linked])
        return {"link_auc": auc, "link_recall_at_k": Figure.ratio(listed, hidden)}

    by_selection = {one: figures(one.closeness(scored), own) for one, own in zip(selections, found, strict=True)}
    layout = Layout(Selection("profile" if job.has_profile else "combined", 0.5, job.distance), None)
    ends = {"src_number": scored.src, "dst_number": scored.dst, "linked": linked}
    tested = pd.DataFrame(ends | layout.score_columns(scored) | {"adamic_adar": common})
    return LinkTrial(by_selection, figures(common, baseline), tested)


def _edges_in(edges: Edges, fold: Fold, block: range) -> Ints:
    hidden = fold.hides(edges, numbers_in(block), either_way=True)
    src, dst = split_keys(hidden)
    return hidden[src < dst]


def _test(graph: Graph, edges: Edges, held: Ints, seed: int) -> tuple[Scored, Flags, Floats]:
    """Score the held-out edges and as many non-edges. Also return which are edges, and their Adamic–Adar."""
    ends = np.sort(np.random.default_rng(seed).integers(graph.size, size=(2, 2 * len(held) + 100)), axis=0)
    drawn = pd.unique(pair_keys(*ends))
    others = drawn[Rules.everyone(graph.size, edges).allow(*split_keys(drawn))][: len(held)]
    src, dst = split_keys(np.concatenate([held, others]))
    baseline = CommonNeighbors(graph.edges, graph.task_bytes, adamic_adar).of_pairs(src, dst)
    return score_pairs(graph, src, dst), np.arange(len(src)) < len(held), baseline


def _hits(
    edges: Edges, fold: Fold, baseline: CommonNeighbors, rules: Rules, k: int, sources: Ints, lists: Iterator[Nearest]
) -> Ints:
    """Count each source's hidden edges: all, those that Adamic–Adar finds, and those on each of its lists."""
    hidden = fold.hides(edges, sources, either_way=True)
    listed = [hidden, baseline.best(sources, rules, k), *(pair_keys(sources[rows], dst) for rows, dst, _ in lists)]
    return np.array([count_found(sources, hidden, keys) for keys in listed])
