"""Delta tables, through Delta Lake's Rust library, which needs no JAR."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.columnar import read_parquet_files
from hybridsim_spark.io.listing import DELTA_LOG, Listing
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location, is_local_path
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.schemas import readable_schema

# As deltalake words what it lacks.
UNSUPPORTED = re.compile(r"unsupported|not (yet )?supported|catalog.?(managed|owned)", re.IGNORECASE)
FEATURES = re.compile(r"features required: \[(.+?)\]|Feature '(.+?)'")


def read_delta(runner: Runner, listing: Listing, wanted: Wanted) -> Dataset:
    """The log names the live files, which tasks then read. Where they are not simply the rows, the driver scans."""
    root = listing.roots[0]
    try:
        with runner.scratch() as folder:
            table = DeltaTable(root.local or _with_only_the_log(root, Path(folder)))
            names = wanted.used_in([field.name for field in table.schema().fields], listing.title)
            if found := _live_files(runner, root, table, names):
                return found
            batches = pa.RecordBatchReader.from_stream(DeltaTable(root.fetch(Path(folder))).scan(columns=names))
            return runner.load(batches, readable_schema(batches.schema))
    except (DeltaError, pa.ArrowException) as error:
        raise _unreadable(listing.title, error) from None


def _with_only_the_log(root: Location, folder: Path) -> Path:
    (folder / "table").mkdir()
    return (root / DELTA_LOG).fetch(folder).rename(folder / "table" / DELTA_LOG).parent


def _live_files(runner: Runner, root: Location, table: DeltaTable, names: list[str]) -> Dataset | None:
    """None for a table with deletion vectors, mapped column names, or files outside its folder."""
    protocol = table.protocol()
    if protocol.min_reader_version > 1 and protocol.reader_features != ["timestampNtz"]:
        return None
    dataset = table.to_pyarrow_dataset()
    files = list(dataset.get_fragments())
    if not files or not all(is_local_path(file.path) and not file.path.startswith(("/", "file:")) for file in files):
        return None
    keys = pa.schema(map(dataset.schema.field, table.metadata().partition_columns))
    partitions = pa.Table.from_pylist([ds.get_partition_keys(file.partition_expression) for file in files], keys)
    schema = readable_schema(map(dataset.schema.field, names))
    return read_parquet_files(runner, [root / file.path for file in files], schema, partitions)


def _unreadable(title: str, error: Exception) -> InputError:
    cause = str(error).splitlines()[0]
    if not UNSUPPORTED.search(cause):
        return InputError(f"{title} cannot be read as a Delta table ({cause}). Check that its log and files are whole.")
    named = FEATURES.search(cause)
    feature = f"the Delta feature {named[1] or named[2]}" if named else f"a Delta feature ({cause})"
    return InputError(
        f"{title} uses {feature}, which the deltalake library cannot read. "
        "Run on a Spark that has Delta Lake's connector in spark.sql.extensions, or export the table to Parquet."
    )
