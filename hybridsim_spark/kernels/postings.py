"""For each row, the rows that share the most tokens with it, found through its rarest ones."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hybridsim_spark.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.jit import kernel
from hybridsim_spark.kernels.lanes import count_bits, prefetch
from hybridsim_spark.kernels.overlap import AHEAD, MOST_IN_A_BYTE
from hybridsim_spark.kernels.shortlists import best_of_rows

MASK_WORDS = 2
COMMON = 1 / 64  # only a token in this share of the rows may become a bit


class Postings(NamedTuple):
    """An inverted index. The commonest tokens would make up most of it, so they are bits of a mask instead."""

    tokens: SparseRows  # each row's other tokens, the rarest first
    holders: SparseRows  # each of those tokens' rows
    masks: Ints  # (rows, MASK_WORDS)
    norms: Floats

    @classmethod
    def of(cls, bags: Bags) -> "Postings":
        bounds, columns, _ = bags.rows
        frequencies = np.bincount(columns)
        ranks = np.argsort(np.argsort(frequencies, kind="stable")).astype(np.int32)
        held = sparse.csr_array((np.ones(len(columns), bool), ranks[columns], bounds), (len(bags), len(ranks))).tocsc()
        rare = len(ranks) - min(64 * MASK_WORDS, int((frequencies > max(COMMON * len(bags), 64)).sum()))
        masks = np.zeros((len(bags), MASK_WORDS), np.uint64)
        for bit, token in enumerate(range(rare, len(ranks))):
            masks[held.indices[held.indptr[token] : held.indptr[token + 1]], bit // 64] |= np.uint64(1 << bit % 64)
        held = held[:, :rare]
        return cls(SparseRows.of(held.tocsr()), SparseRows.of(held.T), masks, np.sqrt(bags.lengths))


@kernel
def sharing_most(postings: Postings, rows: Ints, reads: int, limit: int) -> tuple[Ints, Ints, Floats]:
    """Return up to `limit` partners for each of `rows`: its position, the partner, and a lower bound of their cosine.

    Weights play no part. A row reads at most `reads` entries of the index. A partner must be among them
    twice, since most that are there once are there by chance.
    """
    tokens, holders, masks, norms = postings
    room, count = len(rows) * limit, 0
    askers, partners, cosines = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.float32)
    shared, met, scores = np.zeros(len(norms), np.uint8), np.empty(reads + 1, np.int32), np.empty(reads)
    for asker, row in enumerate(rows):
        own, used, found, left = tokens.columns[tokens.bounds[row] : tokens.bounds[row + 1]], 0, 0, reads
        for token in own[:MOST_IN_A_BYTE]:
            left -= holders.bounds[token + 1] - holders.bounds[token]
            if left < 0:
                break
            used += 1
            for entry in range(np.uint64(holders.bounds[token]), np.uint64(holders.bounds[token + 1])):
                other = np.uint32(holders.columns[entry])
                shared[other] += 1
                met[np.uint32(found)] = other
                found += shared[other] == 2
        for place in range(found):
            other, coming = met[place], met[min(place + AHEAD, found - 1)]
            prefetch(masks, MASK_WORDS * coming)
            prefetch(norms, coming)
            both = np.int64(shared[other])
            for word in range(MASK_WORDS):
                both += count_bits(masks[row, word] & masks[other, word])
            scores[place] = both / (norms[row] * norms[other]) if other != row else -np.inf
        for best in np.flatnonzero(best_of_rows(np.array([0, found]), scores[:found], limit)):
            askers[count], partners[count], cosines[count] = asker, met[best], scores[best]
            count += 1
        for token in own[:used]:
            for entry in range(np.uint64(holders.bounds[token]), np.uint64(holders.bounds[token + 1])):
                shared[np.uint32(holders.columns[entry])] = 0
    return askers[:count], partners[:count], cosines[:count]
