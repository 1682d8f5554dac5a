"""Locality-sensitive hashes. Each function returns a (rows of content, bands) array of 32-bit keys.

Two rows share a band's key when all the hashes of that band agree. Keys that agree on their first
hashes sort next to each other.
"""

import numpy as np

from hybridsim_spark.arrays import Floats, Ints, scramble
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel


def min_hash_keys(sets: Bags, bands: int, rows: int, seed: int) -> Ints:
    """MinHash: one hash agrees with a probability equal to the Jaccard similarity."""
    return _min_hash_keys(sets.rows, *_draw(sets, bands * rows, seed), rows)


def hyperplane_keys(vectors: Bags | Floats, bands: int, rows: int, seed: int) -> Ints:
    """Random hyperplanes: one hash agrees with probability 1 − angle / π."""
    if isinstance(vectors, Bags):
        return _sparse_hyperplane_keys(vectors.rows, *_draw(vectors, bands * rows, seed), rows)
    random = np.random.default_rng(seed)
    places = 2 ** np.arange(rows, dtype=np.uint32)[::-1]
    keys = [(vectors @ random.standard_normal((vectors.shape[1], rows)) > 0) @ places for _ in range(bands)]
    return np.column_stack(keys)


def _draw(bags: Bags, hashes: int, seed: int) -> tuple[Ints, Ints]:
    """A random word for each token and for each hash function."""
    return scramble(bags.vocabulary, 2 * seed).astype(np.uint32), scramble(np.arange(hashes), 2 * seed + 1).astype(
        np.uint32
    )


@inlined
def _mix(token: np.uint32, salt: np.uint32) -> np.uint32:
    mixed = np.uint32(np.uint32(token ^ salt) * np.uint32(0x85EBCA6B))
    return np.uint32(np.uint32(mixed ^ (mixed >> np.uint32(15))) * np.uint32(0xC2B2AE35))


@kernel
def _min_hash_keys(sets: SparseRows, tokens: Ints, salts: Ints, rows: int) -> Ints:
    keys = np.empty((len(sets.bounds) - 1, len(salts) // rows), np.uint32)
    least = np.empty(len(salts), np.uint32)
    for row in range(len(keys)):
        least[:] = 0xFFFFFFFF
        for entry in range(sets.bounds[row], sets.bounds[row + 1]):
            token = tokens[sets.columns[entry]]
            for i in range(len(salts)):
                least[i] = min(least[i], _mix(token, salts[i]))
        for band in range(keys.shape[1]):
            key = np.uint32(0)
            for i in range(band * rows, (band + 1) * rows):
                key = _mix(key, least[i])
            keys[row, band] = (_mix(least[band * rows], salts[0]) & 0xFF000000) | (key >> 8)
    return keys


@kernel
def _sparse_hyperplane_keys(vectors: SparseRows, tokens: Ints, salts: Ints, rows: int) -> Ints:
    keys = np.zeros((len(vectors.bounds) - 1, len(salts) // rows), np.uint32)
    heights = np.empty(len(salts), np.float32)
    for row in range(len(keys)):
        heights[:] = 0
        for entry in range(vectors.bounds[row], vectors.bounds[row + 1]):
            token, weight = tokens[vectors.columns[entry]], np.float32(vectors.values[entry])
            for i in range(len(salts)):
                # The sum of a hash's four bytes is close to normal, and no plane has to be stored.
                word = _mix(_mix(token, salts[i]), salts[i])
                draw = np.int32((word & 255) + (word >> 8 & 255) + (word >> 16 & 255) + (word >> 24))
                heights[i] += weight * (np.float32(draw) - np.float32(510))
        for i in range(len(salts)):
            keys[row, i // rows] = 2 * keys[row, i // rows] + (heights[i] > 0)
    return keys
