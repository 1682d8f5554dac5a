"""Summing decision trees by QuickScorer (Lucchese et al., 2015), which tests every split and so needs no branch."""

from typing import NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.jit import kernel
from hybridsim_spark.kernels.lanes import lowest_bit

MOST_LEAVES = 32  # the bits of a mask
CHUNK = 256  # rows whose features stay in the first cache


class Trees(NamedTuple):
    """The splits of all trees, end to end. A tree's leaves are numbered from the left."""

    bounds: Ints  # of each tree's splits
    features: Ints
    thresholds: Floats  # float32: a row goes left unless its feature is greater
    masks: Ints  # uint32: the leaves that a row can still reach if it goes right
    leaves: Floats  # (trees, MOST_LEAVES)


@kernel
def summed_leaves(trees: Trees, features: Floats) -> Floats:
    """For (features, rows) in float32, add up the leaf that each row reaches in each tree."""
    totals, reachable = np.zeros(features.shape[1]), np.empty(CHUNK, np.uint32)
    chunk, everywhere = np.zeros((len(features), CHUNK), np.float32), np.uint32(0xFFFFFFFF)
    for start in range(0, len(totals), CHUNK):
        count = min(CHUNK, len(totals) - start)
        for feature in range(len(features)):
            for row in range(count):
                chunk[feature, row] = features[feature, start + row]
        for tree in range(len(trees.leaves)):
            reachable[:] = everywhere
            for split in range(trees.bounds[tree], trees.bounds[tree + 1]):
                values, threshold, mask = chunk[trees.features[split]], trees.thresholds[split], trees.masks[split]
                for row in range(len(values)):
                    reachable[row] &= mask if values[row] > threshold else everywhere
            leaves, own = trees.leaves[tree], totals[start : start + count]
            for row in range(count):
                own[row] += leaves[lowest_bit(np.int64(reachable[row]))]
    return totals
