"""Time hybridsim beside its peers, and print a line of JSON for each run. Run nothing else meanwhile.

    python -m scripts.benchmark [NAME ...]

The real graphs are read from HYBRIDSIM_DATA.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from scripts.bench import clusters, compare, engines, match, quality, reading, recommend, refresh, users, warm, wide
from scripts.bench.compare import Figures, data

BENCHMARKS: dict[str, Callable[[Path], Figures]] = {
    "wordnet": partial(compare.text, "wordnet"),
    "debian": partial(compare.text, "debian"),
    "embeddings": compare.embeddings,
    "cora": compare.cora,
    "warm-call": engines.warm_call,
    "own-measure": engines.own_measure,
    "spark-submit": engines.submitted,
    "blocks": compare.blocks,
    "balance": compare.balance,
    **{measure: partial(compare.costly, measure) for measure in compare.COSTLY},
    "measure-calls": partial(wide.as_calls, wide.measures),
    "measure-processes": partial(wide.as_processes, wide.measures),
    "command-calls": partial(wide.as_calls, wide.commands),
    "command-processes": partial(wide.as_processes, wide.commands),
    "related": compare.related,
    "awkward": compare.awkward,
    "hub": compare.hub,
    "small-groups": compare.small_groups,
    "top-k": compare.top_k,
    "embeddings-lsh": compare.embeddings_lsh,
    "dense-million": compare.dense_million,
    "sparse-million": compare.sparse_million,
    "million": partial(clusters.serial, 10**6),
    "ten-million": partial(clusters.serial, 10**7),
    "stores": clusters.stores,
    "stores-two-cores": partial(clusters.stores, cores=1, names=["lsh"], outputs=["S3"]),
    "resumed": clusters.resumed,
    "real-lsh": compare.real_lsh,
    "mllib": lambda _: warm.against_mllib(data()),
    "csv": reading.csv_against_parquet,
    "refresh": refresh.refreshes,
    "query": refresh.queries,
    "query-million": partial(refresh.queries, size=1_000_000),
    "clusters": lambda _: quality.clusters(data()),
    "classes": lambda _: quality.classes(data()),
    "missing-links": lambda _: recommend.missing_links(data()),
    "listed-pairs": lambda _: recommend.listed_pairs(data()),
    "recommend-time": lambda _: recommend.against_run(data()),
    "recommend-million": lambda _: recommend.million(data()),
    "new-vertices": lambda _: recommend.new_vertices(data()),
    "user-lists": lambda _: users.user_lists(data()),
    "related-items": lambda _: users.related_items(data()),
    "users-time": lambda _: users.against_peers(data()),
    "many-interactions": users.many_interactions,
    "matches": lambda _: match.quality(data()),
    "match-time": lambda _: match.against_content(data()),
    "match-million": lambda folder: match.million(data(), folder),
}


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    return round(value, 3) if isinstance(value, float) else value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)} (else all)")
    parser.add_argument("--folder", type=Path, help="where to keep the generated graphs for later runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown.pop()}")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # BLAS is to pick its own best kernels
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names or BENCHMARKS:
            for row in BENCHMARKS[name](arguments.folder or Path(folder)):
                print(json.dumps({"benchmark": name} | rounded(row)), flush=True)


if __name__ == "__main__":
    main()
