"""Partners by rare tokens in common: the weak matches at the end of a top-k, which no band is likely to find.

Each block is indexed on its own, and a vertex reads a bounded part of the index, so the work stays linear.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from hybridsim_spark.arrays import spans
from hybridsim_spark.engine.blocks import Blocks
from hybridsim_spark.engine.layout import Layout
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.selection import PENDING_PAIRS
from hybridsim_spark.kernels.postings import Postings, sharing_most
from hybridsim_spark.lsh.introductions import introduce, members
from hybridsim_spark.spark.post import Letter, Mail

READ_SHARE, FEWEST_READS, MOST_READS = 1 / 50, 1000, 20_000  # index entries for a vertex, by the block's size
VOTES = 10  # for each unit of cosine, so that a partner outvotes those that only share a bucket


def token_introductions(blocks: Blocks, limit: int) -> Mail:
    """Introduce each vertex to the `limit` others of its block that share the most with it."""
    return blocks.post.deliver(partial(_find, blocks.layout, limit), blocks.layout.slices, blocks.home_patches)


def _find(layout: Layout, limit: int, slice_: int, patches: Iterable[Patch]) -> Iterator[Letter]:
    (patch,), numbers = patches, layout.numbers_of(slice_)
    postings, reads = Postings.of(patch.own), int(np.clip(READ_SHARE * len(patch), FEWEST_READS, MOST_READS))
    for span in spans(np.full(len(numbers), limit), PENDING_PAIRS):
        hosts = numbers[span]
        group, rows, cosines = sharing_most(postings, patch.rows_of(hosts), reads, limit)
        shape = (len(hosts), layout.size)
        alone = members(np.arange(len(hosts)), hosts, np.full(len(hosts), VOTES), shape)
        yield from introduce(layout, alone, members(group, patch.numbers[rows], cosines, shape))
