"""The costly measures' own libraries: half of the symmetric content matrix, by each one's quickest call."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from scripts.bench.peers import CORES


def matrix_seconds(measure: str, contents: list[Any]) -> float:
    start = time.perf_counter()
    if measure == "edit":
        from rapidfuzz import distance, process

        # Given the same list twice, it computes each pair once.
        process.cdist(contents, contents, scorer=distance.Levenshtein.distance, workers=CORES)
    elif measure == "dtw":
        from dtaidistance import dtw

        dtw.distance_matrix_fast(np.array(contents), compact=True, parallel=True)
    else:
        with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
            list(pool.map(_align_rows, [contents] * CORES, range(CORES)))
    return time.perf_counter() - start


def _align_rows(sequences: list[str], first: int) -> int:
    import parasail

    total = 0
    for row in range(first, len(sequences), CORES):
        profile = parasail.profile_create_16(sequences[row], parasail.pam250)
        total += sum(parasail.nw_scan_profile_16(profile, other, 10, 1).score for other in sequences[row:])
    return total
