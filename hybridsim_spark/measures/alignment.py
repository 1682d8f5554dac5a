"""Global alignment of protein or nucleotide sequences."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

from hybridsim_spark.arrays import Floats, Ints
from hybridsim_spark.errors import InputError
from hybridsim_spark.measures.base import Corpus, Fitted, Form, Measure, optional
from hybridsim_spark.measures.scorer import Content, Scorer
from hybridsim_spark.settings import setting

PUBLISHED = re.compile(r"(pam|blosum)\d+", re.IGNORECASE)
PROTEIN_LETTERS = "ARNDCQEGHILKMFPSTWYVBZX*"


@dataclass(frozen=True)
class Alignment(Measure):
    """The global alignment score, over the geometric mean of the two self-scores."""

    matrix: str = setting("PAM250", "a PAM or BLOSUM name, or a file in NCBI's layout", path=True)
    gap_open: float = setting(10.0, "the cost of a gap's first letter", within=(0, 1000))
    gap_extend: float = setting(1.0, "the cost of each further letter", within=(0, 1000))

    forms = frozenset({Form.TEXT})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gap_extend > self.gap_open:
            raise InputError(f"gap_extend ({self.gap_extend}) must not be more than gap_open ({self.gap_open}).")
        self._aligner()

    def reads_as_text(self, column: str) -> bool:
        return True

    def fit(self, corpus: Corpus) -> Fitted:
        aligner = self._aligner()
        letters = F.upper(F.regexp_replace(F.coalesce(F.col(corpus.columns[0]), F.lit("")), r"\s", ""))
        frame = corpus.frame.select("number", "id", letters.alias("letters"))
        survey = corpus.survey(
            frame.withColumn("strange", F.translate("letters", aligner.alphabet, "")),
            size="64 + length(letters)",
            empty="letters = ''",
            faults=[("strange != ''", f"has a letter that {self.matrix} lacks. Its letters: {aligner.alphabet}")],
            length=F.avg(F.length("letters")),
        )
        aligner.nanoseconds = 5000 + 0.4 * survey.found.length**2
        return survey.packed_by(aligner.pack, aligner, "letters")

    def _aligner(self) -> "_Aligner":
        alphabet, table = _published(self.matrix) if PUBLISHED.fullmatch(self.matrix) else _from_file(self.matrix)
        # The library works in whole numbers. Scaling all costs alike leaves the ratio as it is.
        costs = np.append(table, [self.gap_open, self.gap_extend])
        for scale in (1, 2, 10, 100):
            if np.allclose(costs * scale, np.round(costs * scale), rtol=0):
                gaps = round(self.gap_open * scale), round(self.gap_extend * scale)
                return _Aligner(alphabet, np.round(table * scale).astype(int), gaps)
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
    ):
        raise InputError(
            f'matrix "{path}" must be a symmetric table of numbers, with one letter for each row and column.'
        )
    return alphabet, scores


class _Aligner(Scorer):
    def __init__(self, alphabet: str, table: Ints, gaps: tuple[int, int]) -> None:
        self.alphabet, self.table, self.gaps = alphabet, table, gaps

    def pack(self, batch: pa.RecordBatch) -> Content:
        """Each sequence with 1 / √(self-score), or with 0 if that score is not positive."""
        substitutions = self._substitutions()
        packed = np.zeros(batch.num_rows, [("letters", object), ("scale", float)])
        for row, letters in enumerate(batch["letters"].to_pylist()):
            own = self._align(letters, [letters], substitutions)[0] if letters else 0
            packed[row] = letters, 1 / math.sqrt(own) if own > 0 else 0.0
        return packed

    def matrix(self, left: Content, right: Content) -> Floats:
        substitutions = self._substitutions()
        scores = np.zeros((len(left), len(right)))
        columns = np.flatnonzero(right["scale"])
        for row in np.flatnonzero(left["scale"]):
            scores[row, columns] = self._align(left["letters"][row], right["letters"][columns], substitutions)
        return scores * np.outer(left["scale"], right["scale"])

    def _substitutions(self) -> Any:
        matrix = optional("parasail", "sequences").matrix_create(self.alphabet, 0, 0)
        for (row, column), score in np.ndenumerate(self.table):
            matrix.set_value(row, column, int(score))
        return matrix

    def _align(self, letters: str, others: Any, substitutions: Any) -> list[int]:
        library = optional("parasail", "sequences")
        profile = library.profile_create_16(letters, substitutions)
        scores = []
        for other in others:
            result = library.nw_scan_profile_16(profile, other, *self.gaps)
            if result.saturated:
                result = library.nw_scan_32(letters, other, *self.gaps, substitutions)
            scores.append(result.score)
        return scores
