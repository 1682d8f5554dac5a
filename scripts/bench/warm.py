"""Against MLlib, in one warm session."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyspark.ml.feature import MinHashLSH
from pyspark.ml.linalg import Vectors

from hybridsim_spark import hybrid_similarity
from hybridsim_spark.runtime.spark.session import Launch, session


def against_mllib(data: Path) -> Iterator[dict[str, Any]]:
    """Content pairs of facebook_pages with Jaccard at least 0.5. Both count ordered pairs."""
    with session(Launch()) as spark:
        vertices, edges = (
            spark.read.parquet(f"{data}/facebook_pages/{name}.parquet") for name in ("vertices", "edges")
        )
        for _ in range(3):  # the first two warm the session
            start = time.perf_counter()
            found = hybrid_similarity(vertices, edges, content="words", rank_by="content", threshold=0.5, method="lsh")
        yield {"seconds": time.perf_counter() - start, "pairs": found.count()}

        rows = vertices.where("size(words) > 0").collect()
        width = 1 + max(max(row.words) for row in rows)
        vectors = [(row.id, Vectors.sparse(width, dict.fromkeys(row.words, 1.0))) for row in rows]
        sets = spark.createDataFrame(vectors, ["id", "set"]).localCheckpoint()
        for table in (sets.limit(2000), sets):
            start = time.perf_counter()
            model = MinHashLSH(inputCol="set", outputCol="hashes", numHashTables=5, seed=0).fit(table)
            pairs = model.approxSimilarityJoin(table, table, 0.5 + 1e-9).where("datasetA.id != datasetB.id").count()
        yield {"program": "MinHashLSH", "seconds": time.perf_counter() - start, "pairs": pairs}
