"""The top k under many blends of the same scores at once."""

from hybridsim_spark.core.arrays import Floats
from hybridsim_spark.kernels.jit import kernel
from hybridsim_spark.kernels.topk import Heaps, Roles, may_meet, push


@kernel
def push_blends(terms: tuple[Floats, ...], weights: Floats, queries: Roles, targets: Roles, heaps: Heaps) -> None:
    """Push four (targets, queries) terms under (4, blends) weights. Query q has heap q × blends + b for blend b."""
    content, forward, backward, surroundings = terms
    blends = weights.shape[1]
    for target in range(content.shape[0]):
        for query in range(content.shape[1]):
            a, b = content[target, query], forward[target, query]
            c, d = backward[target, query], surroundings[target, query]
            # Most pairs are on no list. A loop without branches finds that out in a few SIMD steps.
            cutoffs, hopeful = heaps.cutoffs[query * blends :], 0
            for i in range(blends):
                hopeful += weights[0, i] * a + weights[1, i] * b + weights[2, i] * c + weights[3, i] * d >= cutoffs[i]
            if not hopeful or not may_meet(queries, query, targets, target):
                continue
            for i in range(blends):
                value = weights[0, i] * a + weights[1, i] * b + weights[2, i] * c + weights[3, i] * d
                if value >= cutoffs[i]:
                    push(heaps, query * blends + i, value, targets.numbers[target], 0)
