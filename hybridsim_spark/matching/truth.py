"""Judging the matches by pairs that are known to be right. These play no part in finding them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridsim_spark.core.arrays import Ints, owners, pair_keys
from hybridsim_spark.core.arrow import flatten
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.joining import commonest, join_ids
from hybridsim_spark.matching.catalogues import Catalogues
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.storage import StoredTable
from hybridsim_spark.scoring.lists import Scored

log = logging.getLogger(__name__)

THRESHOLDS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Truth:
    table: StoredTable  # by record: the `other` ends of its true pairs

    @classmethod
    def of(cls, catalogues: Catalogues, pairs: Dataset) -> "Truth":
        found = join_ids(pairs, ["src", "dst"], catalogues.sides, catalogues.job.runner)
        if not len(found.table):
            raise InputError(
                f"No row of the truth table has a src of the first catalogue and a dst of the other.{commonest(found)} "
                "Check its columns."
            )
        if found.unknown:
            log.warning(
                "Left out %s true pairs with an end that is no record.%s", f"{found.unknown:,}", commonest(found)
            )
        return cls(catalogues.grouped(found.table))

    def counts(self, block: range, found: Scored, threshold: float) -> Ints:
        """For each threshold: the block's matches, those that can be judged, the right ones, and the true pairs."""
        bounds, others = flatten(self.table.slice(block)["other"])
        right = np.isin(found.keys, pair_keys(block.start + owners(bounds), others))
        judged = self.table.lengths(found.src, "other") + self.table.lengths(found.dst, "other") > 0
        kept = (found.forward >= least for least in _thresholds(threshold))
        return np.array([[own.sum(), judged[own].sum(), right[own].sum(), len(others)] for own in kept])

    def report(self, blocks: Sequence[Ints], threshold: float) -> list[dict[str, Any]]:
        """A match counts towards the precision if the truth has either of its records."""
        totals = zip(_thresholds(threshold), np.sum(blocks, axis=0).tolist(), strict=True)
        return [
            {"threshold": least, "rows": rows, "judged": judged, "right": right}
            | {"precision": round(right / judged, 6) if judged else None, "recall": round(right / true, 6)}
            for least, (rows, judged, right, true) in totals
        ]


def _thresholds(given: float) -> list[float]:
    return sorted({*THRESHOLDS, given})
