"""MinHash (Broder, 1997): one hash agrees on two sets with a probability equal to their Jaccard similarity."""

import numpy as np

from hybridsim_spark.core.arrays import Ints, scramble
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel


def min_hash_keys(sets: SparseRows, bands: int, rows: int, seed: int) -> Ints:
    """Return a (sets, bands) array of 32-bit keys. Two sets share a band's key when all its hashes agree."""
    return _keys(sets, scramble(np.arange(bands * rows + 1), seed).astype(np.uint32), rows)


@inlined
def _mix(token: np.uint32, salt: np.uint32) -> np.uint32:
    mixed = np.uint32(np.uint32(token ^ salt) * np.uint32(0x85EBCA6B))
    return np.uint32(np.uint32(mixed ^ (mixed >> np.uint32(15))) * np.uint32(0xC2B2AE35))


@kernel
def _keys(sets: SparseRows, salts: Ints, rows: int) -> Ints:
    keys = np.empty((len(sets.bounds) - 1, (len(salts) - 1) // rows), np.uint32)
    least = np.empty(len(salts) - 1, np.uint32)
    for row in range(len(keys)):
        least[:] = 0xFFFFFFFF
        for entry in range(sets.bounds[row], sets.bounds[row + 1]):
            token = _mix(np.uint32(sets.columns[entry]), salts[-1])
            for i in range(len(least)):
                least[i] = min(least[i], _mix(token, salts[i]))
        for band in range(keys.shape[1]):
            key = np.uint32(0)
            for i in range(band * rows, (band + 1) * rows):
                key = _mix(key, least[i])
            keys[row, band] = key
    return keys
