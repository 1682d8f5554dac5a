"""Matching two days' vertices block by block."""

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridsim_spark.index.differences import ABSENT, Renumbering
from hybridsim_spark.runtime.embedded import EmbeddedRunner
from hybridsim_spark.runtime.storage import Part, Scope, StoredTable

DAY = st.dictionaries(st.integers(0, 12), st.integers(0, 1), min_size=1)  # each id's digest


def stored(day, rows):
    batch = pa.record_batch({"id": sorted(day), "digest": [day[id] for id in sorted(day)]})
    return StoredTable.of(Part.write(batch[start : start + rows]) for start in range(0, len(day), rows))


@settings(max_examples=40)
@given(DAY, DAY, st.integers(1, 4), st.integers(1, 4))
def test_any_blocks_give_the_same_maps(before, now, earlier_rows, rows):
    old, new = sorted(before), sorted(now)
    with EmbeddedRunner(2**20) as runner, Scope(runner.folder.path).entered():
        found = Renumbering.of(stored(before, earlier_rows), stored(now, rows), runner)

        assert found.back(np.arange(len(new))).tolist() == [old.index(id) if id in old else ABSENT for id in new]
        assert found.forth(np.arange(len(old))).tolist() == [new.index(id) if id in new else ABSENT for id in old]
        assert found.today.column("changed").tolist() == [before.get(id) != now[id] for id in new]
        assert (found.new, found.removed) == (len(now.keys() - old), len(before.keys() - new))
        for id, last in zip(old, found.earlier.column("at_or_before"), strict=True):
            assert all((number <= last) == (own <= id) for number, own in enumerate(new) if own in before)
