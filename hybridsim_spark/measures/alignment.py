"""Global alignment of protein or nucleotide sequences."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Floats
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import setting
from hybridsim_spark.kernels.alignment import global_score
from hybridsim_spark.measures.base import Cells, Form, Parsed, Statistics, lengths_of, optional
from hybridsim_spark.measures.scorer import Scorer, objects
from hybridsim_spark.measures.sequences import SequenceMeasure
from hybridsim_spark.measures.weighted_sum import TermContents

PUBLISHED = re.compile(r"(pam|blosum)\d+", re.IGNORECASE)
PROTEIN_LETTERS = "ARNDCQEGHILKMFPSTWYVBZX*"
LANES = 32  # the most letters that the library pads a sequence by


@dataclass(frozen=True)
class Alignment(SequenceMeasure):
    """The global alignment score, over the geometric mean of the two self-scores."""

    matrix: str = setting("PAM250", "a PAM or BLOSUM name, or a file in NCBI's layout", path=True)
    gap_open: float = setting(10.0, "the cost of a gap's first letter", within=(0, 1000))
    gap_extend: float = setting(1.0, "the cost of each further letter", within=(0, 1000))
    # What `matrix` held on the driver:
    alphabet: str = setting("", "")
    table: Any = setting(None, "")

    forms = frozenset({Form.TEXT})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gap_extend > self.gap_open:
            raise InputError(f"gap_extend ({self.gap_extend}) must not be more than gap_open ({self.gap_open}).")
        if self.table is None:
            alphabet, table = (_published if PUBLISHED.fullmatch(self.matrix) else _from_file)(self.matrix)
            object.__setattr__(self, "alphabet", alphabet)
            object.__setattr__(self, "table", table.tolist())
        self._aligner()

    def reads_as_text(self, column: str) -> bool:
        return True

    def parse(self, cells: Cells) -> Parsed:
        """Each sequence comes with 1 / √(self-score), or with 0 if that score is not positive."""
        letters = pc.utf8_upper(pc.replace_substring_regex(cells.columns[0].cast(pa.string()).fill_null(""), r"\s", ""))
        strange = lengths_of(pc.utf8_trim(letters, self.alphabet)) > 0
        cells.refuse(strange, f"has a letter that {self.matrix} lacks. Its letters: {self.alphabet}")
        aligner = self._aligner()
        substitutions = aligner.substitutions()
        own = [next(aligner.scores(row, [row], substitutions)) if row else 0 for row in letters.to_pylist()]
        scales = np.array([1 / math.sqrt(score) if score > 0 else 0.0 for score in own])
        return Parsed(pa.record_batch({"letters": letters, "scale": scales}), lengths_of(letters), 1)

    def scorer(self, statistics: Statistics) -> Scorer:
        aligner = self._aligner()
        aligner.nanoseconds = 5000 + 0.4 * statistics.values["length"] ** 2
        return aligner

    def _aligner(self) -> "_Aligner":
        alphabet, table = self.alphabet, np.array(self.table)
        # The library works in whole numbers. Scaling all costs alike leaves the ratio as it is.
        costs = np.append(table, [self.gap_open, self.gap_extend])
        for scale in (1, 2, 10, 100):
            if np.allclose(costs * scale, np.round(costs * scale), rtol=0):
                gaps = round(self.gap_open * scale), round(self.gap_extend * scale)
                return _Aligner(alphabet, np.round(table * scale), gaps)
        raise InputError("gap_open, gap_extend and the matrix may have two decimals at most.")


def _published(name: str) -> tuple[str, Floats]:
    library = optional("parasail", "sequences")
    if not hasattr(library, name.lower()):
        known = ", ".join(found.upper() for found in dir(library) if PUBLISHED.fullmatch(found))
        raise InputError(f'There is no matrix "{name}". Give a file, or one of: {known}.')
    matrix = getattr(library, name.lower())
    return PROTEIN_LETTERS, np.array(matrix.matrix, float)[np.ix_(*[matrix.mapper[list(PROTEIN_LETTERS.encode())]] * 2)]


def _from_file(path: str) -> tuple[str, Floats]:
    try:
        table = pd.read_csv(Path(path), sep=r"[\s,;]+", comment="#", index_col=0, engine="python", encoding="utf-8-sig")
        scores = table.loc[table.columns].to_numpy(float)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f'matrix "{path}" is no PAM or BLOSUM name, nor a square table with letters along both sides: {error}'
        ) from None
    alphabet = "".join(table.columns).upper()
    if (
        not alphabet.isascii()
        or not 0 < len(set(alphabet)) == len(scores) == len(alphabet)
        or (scores != scores.T).any()
        or not np.isfinite(scores).all()
    ):
        raise InputError(
            f'matrix "{path}" must be a symmetric table of numbers, with one letter for each row and column.'
        )
    return alphabet, scores


class _Aligner(Scorer):
    holds_gil = True  # each pair is a call from Python

    def __init__(self, alphabet: str, table: Floats, gaps: tuple[int, int]) -> None:
        self.alphabet, self.table, self.gaps = alphabet, table, gaps
        self.largest = float(abs(table).max())

    def pack(self, rows: pa.RecordBatch) -> TermContents:
        return TermContents([objects(rows["letters"].to_pylist()), rows["scale"].to_numpy()])

    def matrix(self, left: TermContents, right: TermContents) -> Floats:
        (letters, scales), (others, other_scales) = left.parts, right.parts
        scores, columns = np.zeros((len(left), len(right))), np.flatnonzero(other_scales)
        substitutions = self.substitutions()
        for row in np.flatnonzero(scales):
            scores[row, columns] = list(self.scores(letters[row], others[columns], substitutions))
        return scores * np.outer(scales, other_scales)

    def substitutions(self) -> Any:
        """The table for the library, which is never asked where an entry does not fit."""
        matrix = optional("parasail", "sequences").matrix_create(self.alphabet, 0, 0)
        for (row, column), score in np.ndenumerate(self.table.clip(-(2**30), 2**30)):
            matrix.set_value(row, column, int(score))
        return matrix

    def scores(self, letters: str, others: Any, substitutions: Any) -> Iterator[float]:
        """Align in the narrowest numbers that hold every cell. The library notices only a score that grows too high."""
        library, (gap_open, gap_extend) = optional("parasail", "sequences"), self.gaps
        profile = library.profile_create_16(letters, substitutions)
        for other in others:
            lowest = 3 * gap_open + gap_extend * (len(letters) + len(other) + LANES) + 2 * self.largest
            if lowest < 2**15 and not (result := library.nw_scan_profile_16(profile, other, *self.gaps)).saturated:
                yield result.score
            elif lowest + self.largest * min(len(letters), len(other)) < 2**30:
                yield library.nw_scan_32(letters, other, *self.gaps, substitutions).score
            else:
                first, second = (np.array(list(map(self.alphabet.index, row))) for row in (letters, other))
                yield global_score(first, second, self.table, float(gap_open), float(gap_extend))
