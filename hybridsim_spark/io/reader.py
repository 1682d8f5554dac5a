"""From a file, folder, glob or catalog table to a DataFrame.

Spark reads Parquet, ORC and catalog tables itself. Anything else is read on the driver, a batch at a time, into a
temporary Parquet file.
"""

import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark import SparkFiles
from pyspark.errors import AnalysisException, ParseException, PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from hybridsim_spark.core.columns import find_root, plain, quoted
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.columnar import footer_schema, readable, spark_fields, write_readable, written_by_spark
from hybridsim_spark.io.listing import Listing, locate
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.io.store import Location
from hybridsim_spark.runtime.spark.stages import Stages, is_local, literal

CATALOG = "table:"
MOST_REMOTE_FOOTERS = 64  # more than these are read sooner by a Spark job
DAMAGE = re.compile(
    r"CANNOT_READ_FILE_FOOTER|not a Parquet file|Malformed ORC|CANNOT_MERGE\w+|PARQUET_TYPE\w+.*"
    r"|Unexpected end of \w+|not a gzip file|incorrect header check|invalid \w+ (code|type|length)\w*|crc error"
)


class Reader:
    def __init__(self, stages: Stages, encoding: str) -> None:
        self.stages, self.spark, self.encoding = stages, stages.spark, encoding

    def read(self, path: str, wanted: Wanted, typed: dict[str, bool], ids: DataFrame | None = None) -> DataFrame:
        """Read a table that has the wanted columns.

        `typed` names the columns of a text file that may be more than text, each with whether its digits are codes.
        The vertices' `ids` tell a header with unknown names from a first edge.
        """
        if path.startswith(CATALOG):
            return selected(self._catalog_table(path), path, wanted)
        listing = Listing.of(self.spark, path)
        try:
            match listing.format:
                case "Delta":
                    frame = self._delta(listing, wanted)
                case "Parquet":
                    frame = self._parquet(listing, wanted)
                case "ORC":
                    frame = self._by_spark(listing)
                case _:
                    return self._text(listing, wanted, typed, ids)
        except (Py4JJavaError, PySparkException) as error:
            if damage := DAMAGE.search(str(error)):
                raise InputError(
                    f"{path} cannot be read as {listing.format} ({damage[0]}). "
                    "Check that its files are whole, and of one schema."
                ) from None
            raise
        return selected(frame, path, wanted)

    def locate(self, path: str) -> list[Location]:
        """Return where an input's data lies."""
        if path.startswith(CATALOG):
            folders = {file.rpartition("/")[0] for file in self._catalog_table(path).inputFiles()}
            return [Location.of(self.spark, folder, escaped=True) for folder in folders]
        return locate(self.spark, path)

    def _catalog_table(self, path: str) -> DataFrame:
        try:
            return self.spark.table(path.removeprefix(CATALOG))
        except (AnalysisException, ParseException):
            raise InputError(
                f"The catalog has no {path}. Check the name, and that Spark is set up for your catalog, such as with "
                "--conf spark.sql.catalogImplementation=hive."
            ) from None

    def _by_spark(self, listing: Listing, schema: T.StructType | None = None) -> DataFrame:
        reader = self.spark.read.schema(schema) if schema else self.spark.read.option("mergeSchema", True)
        paths = [literal(root.url) for root in listing.roots]
        return reader.load(paths, listing.format.lower(), recursiveFileLookup=listing.nested)

    def _parquet(self, listing: Listing, wanted: Wanted) -> DataFrame:
        files = listing.files
        if len(files) > MOST_REMOTE_FOOTERS and not files[0].local:
            return self._by_spark(listing)
        partitions = listing.partitions
        schemas = [footer_schema(file) for file in files]
        headers = [[*schema.names, *partition] for schema, partition in zip(schemas, partitions, strict=True)]
        if len({wanted.find_keys(header, str(file)) for header, file in zip(headers, files, strict=True)}) > 1:
            raise InputError(f"The files of {listing.title} name their key columns differently. Give all one schema.")
        names = used_columns(list(dict.fromkeys(name for header in headers for name in header)), listing.title, wanted)

        fields = [spark_fields(schema) for schema in schemas]
        kinds = {name: {found[name] for found in fields if name in found} for name in names}
        # Hadoop's checksums cannot name a file with a colon.
        if all(len(found) < 2 and None not in found for found in kinds.values()) and not any(
            ":" in file.name for file in files
        ):
            metadata = {name: field.metadata for name, field in written_by_spark(schemas[0]).items()}
            stored = [
                T.StructField(name, kind, metadata=metadata.get(name))
                for name, found in kinds.items()
                for kind in found
                if kind
            ]
            return self._by_spark(listing, T.StructType(stored))

        def batches() -> Iterator[pa.RecordBatch]:
            for file, partition in zip(files, partitions, strict=True):
                with self._folder() as folder, pq.ParquetFile(file.fetch(folder)) as source:
                    for batch in source.iter_batches(columns=[name for name in names if name not in partition]):
                        for name, value in partition.items():
                            batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                        yield batch

        schemas.append(pa.schema((name, pa.string()) for name in names if not kinds[name]))
        return self._converted(batches(), schemas, names, listing.title)

    def _delta(self, listing: Listing, wanted: Wanted) -> DataFrame:
        """Through Delta Lake's connector where Spark has it, and else through its Rust library, which needs no JAR."""
        (root,) = listing.roots
        if "Delta" in (self.spark.conf.get("spark.sql.extensions", "") or ""):
            return self.spark.read.load(root.url, "delta")
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

        try:
            with self._folder() as folder:
                table = DeltaTable(root.fetch(folder))
                names = used_columns([field.name for field in table.schema().fields], listing.title, wanted)
                batches = pa.RecordBatchReader.from_stream(table.scan(columns=names))
                return self._converted(batches, [batches.schema], names, listing.title)
        except (DeltaError, pa.ArrowException) as error:
            raise InputError(
                f"{listing.title} cannot be read as a Delta table ({str(error).splitlines()[0]}). "
                "Check that its log and files are whole."
            ) from None

    def _text(self, listing: Listing, wanted: Wanted, typed: dict[str, bool], ids: DataFrame | None) -> DataFrame:
        from hybridsim_spark.io.textfiles import TextTable  # DuckDB is loaded only for text

        path = _temporary_file()
        strangers = None if ids is None else partial(_all_strangers, ids)
        with self._folder() as folder, TextTable(folder, listing.title, wanted, self.encoding, strangers) as table:
            for file in listing.files:
                table.add(file.fetch_decompressed(folder), str(file), listing.format)
            table.write(path, typed)
        return self._shared(path)

    def _converted(
        self, batches: Iterable[pa.RecordBatch], schemas: Sequence[pa.Schema], names: list[str], title: str
    ) -> DataFrame:
        typed = ([own for own in schema if own.name in names and own.type != pa.null()] for schema in schemas)
        parts = [pa.schema((own.name, readable(own.type)) for own in fields) for fields in typed]
        try:
            merged = pa.unify_schemas(parts, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The files of {title} differ in their types ({error}). Give all one schema.") from None
        path = _temporary_file()
        schema = pa.schema(merged.field(name) if name in merged.names else (name, pa.string()) for name in names)
        write_readable(batches, schema, path)
        return self._shared(path)

    def _shared(self, path: Path) -> DataFrame:
        """Open a Parquet file of the driver's so that every executor can read it."""
        fields = spark_fields(pq.read_schema(path))
        schema = T.StructType([T.StructField(name, kind) for name, kind in fields.items() if kind])
        if is_local(self.spark):
            return self.spark.read.schema(schema).parquet(literal(f"file:{path}"))
        if self.stages.folder:
            shared = Location.of(self.spark, self.stages.folder) / path.name
            shared.upload(path)
            return self.spark.read.schema(schema).parquet(literal(shared.url))
        self.spark.sparkContext.addFile(str(path))
        return self.spark.range(pq.read_metadata(path).num_row_groups).mapInArrow(_row_groups(path.name), schema)

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        with TemporaryDirectory(dir=SparkFiles.getRootDirectory()) as folder:
            yield Path(folder)


def _temporary_file() -> Path:
    """In Spark's own folder, which follows spark.local.dir and goes with the session."""
    return Path(SparkFiles.getRootDirectory(), f"input-{uuid.uuid4().hex}.parquet")


def _row_groups(name: str) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(SparkFiles.get(name)) as file:
            for batch in batches:
                yield from file.iter_batches(row_groups=batch["id"].to_pylist())

    return read


def used_columns(present: Sequence[str], table: str, wanted: Wanted) -> list[str]:
    others = [find_root(name, present, table) for name in wanted.others]
    return list(dict.fromkeys([*wanted.find_keys(present, table), *others, *wanted.rest_of(present)]))


def selected(frame: DataFrame, path: str, wanted: Wanted) -> DataFrame:
    """Find the columns now, while their file can be named. The keys get the wanted names."""
    present = frame.columns
    keys, used = wanted.find_keys(present, path), used_columns(present, path, wanted)
    if wanted.kind == "vertices" or (keys == wanted.keys and used == present):
        return frame
    taken = set(map(plain, wanted.keys))
    others = [name for name in used if plain(name) not in taken and (wanted.rest or name not in keys)]
    renamed = (quoted(key).alias(name) for key, name in zip(keys, wanted.keys, strict=True))
    return frame.select(*renamed, *map(quoted, others))


def _all_strangers(ids: DataFrame, words: list[str]) -> bool:
    return ids.where(quoted(ids.columns[0]).cast("string").isin(words)).isEmpty()
