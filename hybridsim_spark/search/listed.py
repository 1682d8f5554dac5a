"""Pairs that the user lists."""

import numpy as np

from hybridsim_spark.core.arrays import pair_keys, split_keys
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.core.columns import plain
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.grouping import PAIRS, shuffled_by
from hybridsim_spark.graph.joining import join_known_ids, pick_ends
from hybridsim_spark.runtime.blocks import even_blocks
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.storage import StoredTable
from hybridsim_spark.scoring.costs import pair_seconds, scoring_tasks
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.shortlists import Candidates
from hybridsim_spark.scoring.stages import Scoring
from hybridsim_spark.search.exact import Exact


def numbered_pairs(corpus: Corpus, pairs: Dataset) -> StoredTable:
    """Return the rows of a table of pairs as the numbers `src` and `dst`."""
    settings, title = corpus.settings, "The pairs table"
    named = {plain(settings.src), plain(settings.dst)} <= set(map(plain, pairs.columns))
    src, dst = (settings.src, settings.dst) if named else PAIRS.names
    numbered = join_known_ids(pick_ends(pairs, src, dst, title), PAIRS.names, corpus.vertices, corpus.runner, title)
    settings.require_rows_within_limit(len(numbered), "pairs")
    return numbered


def listed_pairs(corpus: Corpus, exact: Exact, pairs: Dataset) -> Lists:
    """Score each row, repeats included."""
    numbered, runner, size = numbered_pairs(corpus, pairs), corpus.runner, corpus.vertices.size
    graph = exact.graph_for(len(numbered) * pair_seconds(exact.graph))
    blocks = even_blocks(size, scoring_tasks(graph, size, len(numbered) / size, runner.cores))
    by_src = shuffled_by(runner, numbered, blocks, PAIRS)
    return Scoring(graph, None, _as_given).run(runner, "score the listed pairs", blocks, [by_src])


def _as_given(block: range, batches: Batches) -> Candidates:
    return Candidates(*split_keys(np.sort(pair_keys(*columns_of(batches, src=np.int32, dst=np.int32)))))
