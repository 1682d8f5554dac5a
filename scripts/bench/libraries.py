"""The costly measures' own libraries: half of the symmetric content matrix, by each one's quickest call."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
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
            list(pool.map(partial(align_row, contents), range(len(contents)), chunksize=16))
    return time.perf_counter() - start


def align_row(sequences: list[str], row: int) -> list[int]:
    import parasail

    profile = parasail.profile_create_16(sequences[row], parasail.pam250)
    return [parasail.nw_scan_profile_16(profile, other, 10, 1).score for other in sequences[row:]]
