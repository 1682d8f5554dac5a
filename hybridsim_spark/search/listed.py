"""Pairs that the user lists."""

from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame

from hybridsim_spark.core.arrays import pair_keys, split_keys
from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.columns import plain
from hybridsim_spark.graph.cleaning import select_ends
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.runtime.blocks import even_blocks
from hybridsim_spark.runtime.spark.tasks import Keyed
from hybridsim_spark.scoring.costs import pair_seconds, scoring_tasks
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.shortlists import Candidates
from hybridsim_spark.scoring.stages import Scoring
from hybridsim_spark.search.exact import Exact

ENDS = ("src_number", "dst_number")


def numbered_pairs(corpus: Corpus, pairs: DataFrame) -> tuple[DataFrame, int]:
    """Return the rows of a table of pairs as ENDS, and how many there are."""
    settings, title = corpus.settings, "The pairs table"
    named = {plain(settings.src), plain(settings.dst)} <= set(map(plain, pairs.columns))
    ends = select_ends(pairs, settings if named else replace(settings, src="src", dst="dst"), title)
    numbered = corpus.tasks.stages.keep(corpus.numbering.with_numbers(ends, "src", "dst").select(*ENDS, "missing"))
    count = corpus.numbering.require_known(numbered, title)
    settings.require_rows_within_limit(count, "pairs")
    return numbered.select(*ENDS), count


def listed_pairs(corpus: Corpus, exact: Exact, pairs: DataFrame) -> Lists:
    """Score each row, repeats included."""
    (numbered, count), tasks, size = numbered_pairs(corpus, pairs), corpus.tasks, corpus.vertices.size
    graph = exact.graph_for(count * pair_seconds(exact.graph))
    blocks = even_blocks(size, scoring_tasks(graph, size, count / size, tasks.cores))
    keyed = Keyed(numbered.selectExpr(f"src_number div {len(blocks[0])} as key", *ENDS), ENDS)
    return Scoring(graph, None, _as_given).run(tasks, "score the listed pairs", blocks, keyed)


def _as_given(block: range, batches: Batches) -> Candidates:
    keys = [pair_keys(*(batch[end].to_numpy() for end in ENDS)) for batch in batches]
    return Candidates(*split_keys(np.sort(np.concatenate([np.empty(0, np.int64), *keys]))))
