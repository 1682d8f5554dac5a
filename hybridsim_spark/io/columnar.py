"""Parquet and ORC files as one dataset. Its schema comes from their footers, whichever runner reads the rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.listing import Listing
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.runtime.datasets import ArrowDataset, Dataset, Task
from hybridsim_spark.runtime.locations import Location, concurrently
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.schemas import conformed, readable, with_spark_schema

BATCH_BYTES, BATCH_ROWS = 16 * 2**20, 2**18


def read_columnar(runner: Runner, listing: Listing, wanted: Wanted) -> Dataset:
    files, format = listing.files, listing.format
    in_place = partial(runner.read_files, format, listing.roots, recursive=listing.nested)
    if not files[0].local and format == "ORC" and (table := in_place()):
        return table
    footers = concurrently(_orc_footer if format == "ORC" else _parquet_footer, files)
    partitions = _typed(listing.partitions)
    headers = [[*footer.schema.names, *partitions.column_names] for footer in footers]
    if len({wanted.find_keys(header, str(file)) for header, file in zip(headers, files, strict=True)}) > 1:
        raise InputError(f"The files of {listing.title} name their key columns differently. Give all one schema.")
    names = wanted.used_in(list(dict.fromkeys(chain.from_iterable(headers))), listing.title)

    for name in (name for name in names for footer in footers if footer.schema.names.count(name) > 1):
        raise InputError(f'{listing.title} has two columns named "{name}". Rename one.')

    stored = [name for name in names if name not in partitions.column_names]
    schema = _merged([footer.schema for footer in footers], stored, listing.title)
    as_stored = all(footer.is_stored_as(schema) for footer in footers)
    schema = pa.schema([*schema, *(field for field in partitions.schema if field.name in names)])
    # Hadoop's checksums cannot name a file with a colon.
    if as_stored and not any(":" in file.name for file in files) and (table := in_place(schema)):
        return table
    return _converted(runner, footers, schema, partitions)


def read_parquet_files(runner: Runner, files: Sequence[Location], schema: pa.Schema, partitions: pa.Table) -> Dataset:
    """In a known schema. `partitions` has a row for each file, of the columns that it does not store."""
    return _converted(runner, concurrently(_parquet_footer, files), schema, partitions)


def _converted(runner: Runner, footers: Sequence["_Footer"], schema: pa.Schema, partitions: pa.Table) -> Dataset:
    portable, tasks = runner.reach(footers[0].file) is not None, []
    for index, footer in enumerate(footers):
        own = footer._replace(file=footer.file.without_java()) if portable else footer
        pieces = range(footer.pieces)
        for piece in [[one] for one in pieces] if portable else [pieces]:  # the driver copies a file to read it
            tasks.append(Task(partial(_batches, own, piece, schema, partitions.slice(index, 1))))
    return runner.open(ArrowDataset(schema, tasks, portable))


class _Footer(NamedTuple):
    file: Location
    format: str
    schema: pa.Schema
    pieces: int  # row groups or stripes

    def is_stored_as(self, schema: pa.Schema) -> bool:
        """Whether Spark can read the file's columns in these types, or they have to be converted first."""
        if any("halffloat" in str(kind) for kind in self.schema.types):  # at any depth; Spark 3.5 fails on the footer
            return False
        own = (field for field in self.schema if field.name in schema.names)
        return all(readable(field.type, convert=False) == schema.field(field.name).type for field in own)


def _parquet_footer(file: Location) -> _Footer:
    with _whole(file, "Parquet"):
        size = file.size()
        length = int.from_bytes(file.read(4, max(0, size - 8)), "little")
        footer = pq.ParquetFile(pa.BufferReader(file.read(start=max(0, size - 8 - length))))
    schema = with_spark_schema(footer.schema_arrow, footer.metadata.metadata)
    return _Footer(file, "Parquet", schema, footer.num_row_groups)


def _orc_footer(file: Location) -> _Footer:
    from pyarrow import orc

    with _whole(file, "ORC"):
        footer = orc.ORCFile(str(file))
        schema = pa.schema(map(_orc_field, footer.schema))
        return _Footer(file, "ORC", schema, footer.nstripes)


def _orc_field(field: pa.Field) -> pa.Field:
    """Times as Spark reads them. It writes those that have no zone as integers."""
    if (field.metadata or {}).get(b"spark.sql.catalyst.type") == b"timestamp_ntz":
        return field.with_type(pa.timestamp("us"))
    return field.with_type(pa.timestamp("us", "UTC")) if field.type == pa.timestamp("ns") else field


def _batches(footer: _Footer, piece: Sequence[int], schema: pa.Schema, partition: pa.Table) -> Batches:
    names = [name for name in schema.names if name in footer.schema.names and name not in partition.column_names]
    with footer.file.opened() as source, _whole(footer.file, footer.format):
        read = _stripes if footer.format == "ORC" else _row_groups
        for batch in read(source, piece, names):
            for name in partition.column_names:
                batch = batch.append_column(name, pa.repeat(partition[name][0], len(batch)))
            yield conformed(batch, schema)


def _row_groups(source: pa.NativeFile, groups: Sequence[int], names: list[str]) -> Batches:
    # Hive's and Spark's timestamps reach beyond the years that nanoseconds can hold.
    with pq.ParquetFile(source, coerce_int96_timestamp_unit="us", buffer_size=2**20, pre_buffer=False) as file:
        for group in groups:
            sizes = file.metadata.row_group(group)
            rows = 1 + min(BATCH_ROWS, BATCH_BYTES * sizes.num_rows // (1 + sizes.total_byte_size))
            yield from file.iter_batches(rows, [group], names)


def _stripes(source: pa.NativeFile, stripes: Sequence[int], names: list[str]) -> Batches:
    from pyarrow import orc

    return (orc.ORCFile(source).read_stripe(stripe, names) for stripe in stripes)


@contextmanager
def _whole(file: Location, format: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the file's
            raise
        remedy = "Use --engine spark" if "out of range for nanosecond" in str(error) else "Check that it is whole"
        raise InputError(f"{file} cannot be read as {format} ({error}). {remedy}.") from None


def _merged(schemas: Sequence[pa.Schema], names: Sequence[str], title: str) -> pa.Schema:
    """Each column in the widest of its types."""
    merged = []
    for name in names:
        found = [field for schema in schemas for field in schema if field.name == name and field.type != pa.null()]
        kinds = [pa.schema({name: kind}) for kind in dict.fromkeys(readable(field.type) for field in found)]
        try:
            widest = pa.unify_schemas(kinds or [pa.schema({name: pa.string()})], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The files of {title} differ in their types ({error}). Give all one schema.") from None
        merged.append(widest.field(0).with_metadata(found[0].metadata or {}) if len(kinds) == 1 else widest.field(0))
    return pa.schema(merged)


def _typed(partitions: list[dict[str, str | None]]) -> pa.Table:
    """A row for each file. Its folders' values are integers or dates only where all are written just so."""

    def typed(texts: pa.Array) -> pa.Array:
        for kind in (pa.int32(), pa.int64(), pa.date32()):
            with suppress(pa.ArrowInvalid):
                if texts.cast(kind).cast(pa.string()).equals(texts):
                    return texts.cast(kind)
        return texts

    names = dict.fromkeys(chain.from_iterable(partitions))
    return pa.table({name: typed(pa.array([own.get(name) for own in partitions], pa.string())) for name in names})
