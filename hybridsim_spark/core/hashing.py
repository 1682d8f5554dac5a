"""Users' values as integers that kernels can compare."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Ints


def hashed(values: pa.Array) -> Ints:
    """A 64-bit hash of each plain value's text, the same on any machine. Null and NaN give 0."""
    coded = values.dictionary_encode()
    found = coded.dictionary
    texts = found if pa.types.is_binary(found.type) else found.cast(pa.string())
    hashes = pd.util.hash_array(texts.to_numpy(zero_copy_only=False), categorize=False).view(np.int64)
    hashes[found.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)] = 0
    return np.append(hashes, 0)[pc.fill_null(coded.indices, len(found)).to_numpy()]
