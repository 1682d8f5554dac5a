"""`hybridsim query`, which reads an index and runs no stage."""

import json
from collections.abc import Sequence
from typing import get_args

from hybridsim_spark.cli.arguments import QUERY, Parser
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Table


def query(arguments: Sequence[str]) -> str:
    """Return the text to print."""
    flags = _parser().parse_args(arguments)
    # Imported late, so that --help and a mistyped flag answer at once.
    import pyarrow as pa

    from hybridsim_spark.cli.summaries import closest_list
    from hybridsim_spark.index.query import Index

    index = Index(flags.folder, measure=flags.measure)
    content = None if flags.content is None else index.columns.parsed(flags.content)
    found = index.query(content, _neighbors(flags.neighbors), flags.top_k, id=flags.id, rank_by=flags.rank_by)
    rows = pa.Table.from_pandas(found, preserve_index=False).to_pylist()
    return json.dumps(rows, default=str) if flags.json else closest_list(rows)


def _neighbors(text: str) -> list[str] | dict[str, float]:
    if not text.lstrip().startswith(("[", "{")):
        return [id.strip() for id in text.split(",") if id.strip()]
    try:
        return json.loads(text)
    except ValueError:
        raise InputError('--neighbors is not valid JSON. Write A,B or ["A", "B"] or {"A": 2, "B": 1}.') from None


def _parser() -> Parser:
    parser = Parser(prog="hybridsim query", description=QUERY, allow_abbrev=False)
    add = parser.add_argument
    add("folder", metavar="DIR", help="the output of `hybridsim run --index`, on a disk, S3 or HDFS")
    add("--content", metavar="VALUE", help="a new item's text or list, or a JSON object with a value for each column")
    add("--neighbors", metavar="A,B", default="", help="its neighbours' ids; or as JSON, a list or each one's weight")
    add("--id", help="a stored vertex, in place of a new item")
    add("--top-k", metavar="K", default=10, help="how many to list [10]")
    add("--rank-by", metavar="|".join(get_args(Table)), help="the score to select by (else the run's first table)")
    add("--measure", metavar="package.module:name", default=(), help="the run's own measure, which you trust to load")
    add("--json", action="store_true", help="print a JSON array of the rows")
    return parser
