"""A Delta table that deltalake cannot read."""

import json

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from hybridsim_spark import InputError, hybrid_similarity

ROWS = pa.table({"id": [1, 2], "x": ["a b", "a"]})


@pytest.mark.parametrize("feature", ["typeWidening", "someLaterFeature", "catalogManaged"])
def test_a_reader_feature_is_named_with_the_remedy(feature, tmp_path):
    write_deltalake(tmp_path, ROWS)
    features = {"readerFeatures": [feature], "writerFeatures": [feature, "inCommitTimestamp"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(json.dumps({"protocol": protocol}))

    with pytest.raises(InputError, match=f"(?i) uses .*{feature[:7]}.*connector.*Parquet"):
        hybrid_similarity(tmp_path, content="x")


def test_a_damaged_log_is_not_blamed_on_a_feature(tmp_path):
    write_deltalake(tmp_path, ROWS)
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text('{"add": {"pa')

    with pytest.raises(InputError, match="log and files are whole"):
        hybrid_similarity(tmp_path, content="x")
