import bz2
import gzip
import shutil
import uuid
from datetime import date, datetime, timezone
from decimal import Decimal
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import orc

from hybridsim_spark import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.io.decoding import CHUNK_BYTES
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.records import Wanted
from tests.graphs import dataset, embedded

TEXT = 'id,x\r\n007,"café, ""noir""\r\nau lait"\r\n7,上\u010a\r\n'
ROWS = [("007", 'café, "noir"\nau lait'), ("7", "上\u010a")]


def rows_in(runner, table):
    """As tasks get them."""
    batches = [batch for partition in runner.map("read", list, table) for batch in partition]
    return [tuple(row.values()) for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")]


@pytest.fixture
def runner():
    return embedded(Settings())


@pytest.fixture
def on_spark(spark):
    from hybridsim_spark.runtime.spark.runner import SparkRunner

    with SparkRunner(spark) as runner:
        yield runner


@pytest.fixture
def read(runner, tmp_path):
    def run(name, content=None, encoding="utf-8", runner=runner):
        if content is not None:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        table = Reader(runner, encoding).read(f"{tmp_path}/{name}", Wanted("vertices", ("id",), ("x",)), {"x": False})
        return sorted(rows_in(runner, table.pick(name, id="id", x="x")))

    return run


@pytest.fixture
def on_both(runner, on_spark):
    """Read columns on both runners, see that their rows and types agree, and return the rows."""

    def run(path, *columns):
        found = []
        for own in (runner, on_spark):
            table = Reader(own).read(str(path), Wanted("vertices", ("id",), columns), {})
            table = table.select({name: [name] for name in ("id", *columns)})
            batches = [batch for partition in own.map("read", list, table) for batch in partition]
            assert all(batch.schema.types == table.schema.types for batch in batches)
            found.append((table.schema.types, sorted(pa.Table.from_batches(batches).to_pylist(), key=itemgetter("id"))))
        assert found[0] == found[1]
        return [tuple(row.values()) for row in found[0][1]]

    return run


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a folder/v[1] {100%}.csv", TEXT.encode("utf-8-sig"), "utf-8"),
        ("v.csv.gz", gzip.compress(TEXT.encode()), "utf-8"),
        ("v.csv.bz2", bz2.compress(TEXT.encode()), "utf-8"),
        ("v.txt", TEXT.encode("utf-16-be"), "utf-16-be"),
        ("01:00/v 02:00.csv", TEXT.encode(), "utf-8"),
    ],
    ids=["odd name", "gzip", "bzip2", "utf-16", "colons"],
)
def test_saved_forms(read, name, content, encoding):
    assert read(name, content, encoding) == ROWS


def test_folders_globs_and_columnar_files(read, tmp_path):
    (tmp_path / "a.csv").write_text("id,x\n1,a\n")
    (tmp_path / "b.csv").write_text("x;id\nb;2\n")
    orc.write_table(pa.table({"id": [1], "x": ["a"]}), tmp_path / "orc")

    assert read("*.csv") == [("1", "a"), ("2", "b")]
    assert read("orc") == [(1, "a")]


@pytest.mark.parametrize(
    ("name", "content", "values"),
    [
        ("v.csv", 'id,x\n1,"[0.1, 2]"\n2,[]\n3,\n', [[0.1, 2.0], [], None]),
        ("v.jsonl", '{"id": 9007199254740993, "x": {"a": 2}}\n{"id": 1}\n', [None, {"a": 2.0}]),
    ],
)
def test_cells_get_their_types(read, name, content, values):
    assert [row[1] for row in read(name, content)] == values


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.csv", "id,x\n1,café\n".encode("cp1252"), "v.csv is not valid utf-8 .*--encoding"),
        ("v.csv", "id,x,y\n1,a,b\n2,a\n", "v.csv, line 3, .*'2,a'"),
        ("v.csv", "id;x\n1;1,234\n", "column \"x\" .*'1,234' could have a decimal mark"),
        ("v.csv", 'id,x\n1,4 Mar 2021\n2,"March 5, 2021"\n3,6-Mar-21\n', "dates as 2030-12-31"),
        ("_v.csv", "id,x\n", 'its name starts with "_"'),
        ("v.xlsx", b"PK\x03\x04", "spreadsheet"),
        ("v.avro", b"Obj\x01", "is Avro"),
        ("v.csv", "", "is empty"),
        ("v.parquet", b"PAR1 and no more", "cannot be read as Parquet"),
        ("v.csv.gz", gzip.compress(b"id,x\n1,a\n" * 99)[:-12], "Check that its files are whole"),
        ("none.csv", None, "does not exist"),
    ],
    ids=[
        "encoding",
        "short row",
        "1,234",
        "month names",
        "hidden",
        "xlsx",
        "avro",
        "empty",
        "cut parquet",
        "cut gzip",
        "missing",
    ],
)
def test_refusals(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.mark.parametrize("header", ["", "citing,cited\n"])
def test_an_unknown_header_is_told_from_a_first_edge(runner, tmp_path, header):
    (tmp_path / "e.csv").write_text(header + "a,b\nb,c\n")
    ids = dataset(pa.table({"id": list("abc")}))

    edges = Reader(runner).read(f"{tmp_path}/e.csv", Wanted("edges", ("src", "dst")), {}, ids)

    assert sorted(rows_in(runner, edges)) == [("a", "b"), ("b", "c")]


WORDS = ["cat", "dog", "from", "to", "id"]
ENDS = Wanted("edges", ("src", "dst"))


@pytest.fixture
def among(runner, tmp_path):
    """Read a text beside vertices that have these ids."""

    def run(ids, text, wanted=ENDS):
        (tmp_path / "e.txt").write_text(text)
        return rows_in(runner, Reader(runner).read(f"{tmp_path}/e.txt", wanted, {}, dataset(pa.table({"id": ids}))))

    return run


@pytest.mark.parametrize("delimiter", " \t,")
@pytest.mark.parametrize("header", [[], [("src", "dst")], [("citing", "cited")]])
def test_a_row_of_words_is_no_header(among, delimiter, header):
    rows = [("cat", "dog"), ("dog", "to"), ("cat", "from"), ("from", "to"), ("dog", "from")]

    assert among(WORDS, "\n".join(map(delimiter.join, header + rows))) == rows


@pytest.mark.parametrize(
    "text", ["cat\nid\ndog", "id\ncat\nid\ndog", ",0\n0,cat\n1,id\n2,dog", "My list\nid\ncat\nid\ndog"]
)
def test_a_list_of_ids_may_hold_the_word_id(among, text):
    assert among(WORDS, text, Wanted("ids", ("id",))) == [("cat",), ("id",), ("dog",)]


@pytest.mark.parametrize(
    "text",
    [
        ",citing,cited\n0,5,6\n1,7,5\n",
        '"","citing","cited"\n"1",5,6\n"2",7,5\n',
        "\t0\t1\n0\t5\t6\n9\t7\t5\n",
        ",Unnamed: 0,a,b\n0,0,5,6\n1,1,7,5\n",
        "Citations,2030\nsrc,dst\n5,6\n7,5\n",
    ],
)
def test_row_numbers_and_titles_are_no_ends(among, text):
    assert among(list(range(8)), text) == [("5", "6"), ("7", "5")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",citing,cited,year\n0,5,6,2030\n", 'no column "src".*citing, cited, year'),
        ("0,5,6\n1,7,5\n2,5,7\n", "may be row numbers"),
        ("5,6\nsrc,dst\n7,5\n", "line 2, could be the header .* looks like a row"),
        ("cat dog\nsource target\n", "looks like a row"),
        ("from to\ncat dog\n", "line 1, could be the header with from and to, or a row"),
    ],
)
def test_an_unclear_header_is_refused(among, text, message):
    with pytest.raises(InputError, match=message):
        among(WORDS, text)


def test_partition_values_stay_as_written_and_hidden_folders_are_skipped(read, tmp_path):
    for folder, values in {"zones": ["01", "1"], "versions": ["3.1", "3.10"]}.items():
        for id, value in enumerate(values):
            save(tmp_path / folder / f"x={value}/0.parquet", id=[id])
        assert read(folder) == list(enumerate(values))
    save(tmp_path / "v/a.parquet", id=[1], x=["a"])
    save(tmp_path / "v/_old/a.parquet", id=[2], x=["b"])

    assert read("v/*") == [(1, "a")]


def test_a_far_int96_timestamp_keeps_its_date(read, tmp_path):
    table = pa.table({"id": [1], "x": [datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "v.parquet", use_deprecated_int96_timestamps=True, store_schema=False)

    assert read("v.parquet")[0][1].date() == date(9999, 12, 31)


@pytest.mark.parametrize(("file", "rows"), [("cora/cora.cites", 5429), ("wikispeedia/links.tsv", 119_879)])
def test_published_edge_lists(runner, data, file, rows):
    edges = Reader(runner).read(f"{data}/{file}", Wanted("edges", ("src", "dst")), {})

    assert len(rows_in(runner, edges)) == rows


def save(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_csv_as_spark_writes_it(spark, read, tmp_path):
    rows = [("1", 'a 27" screen'), ("2", "C:\\dir\\"), ("3", 'a\\b, "c"'), ("4", "x, y\\")]
    spark.createDataFrame(rows, "id string, x string").coalesce(1).write.csv(f"{tmp_path}/v", header=True)
    (tmp_path / "v/part-00009.csv").touch()

    assert read("v") == rows


@pytest.mark.parametrize("other", ["late/b.parquet", "day=2/b.parquet", "b 00:00.parquet", "00:00/[b].parquet"])
def test_every_file_below_a_folder_is_read(read, tmp_path, other):
    save(tmp_path / "v/a.parquet", id=[1], x=["a"])
    save(tmp_path / "v" / other, id=[2], x=["b"])
    save(tmp_path / "v/_temporary/c.parquet", id=[3], x=["c"])

    assert read("v") == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("second", [pa.int64(), pa.int32()])
def test_partitions_give_a_column_and_files_may_differ_in_width(read, tmp_path, second):
    save(tmp_path / "v/x=a/0.parquet", id=[1])
    save(tmp_path / "v/x=b%3A/0.parquet", id=pa.array([2], second))

    assert read("v") == [(1, "a"), (2, "b:")]


@pytest.mark.parametrize("glob", ["*/a.parquet", "0?:00", "{01:00,02:00}/*", "{01:00/a,02:00/a}.parquet", "0[12]:00/*"])
def test_globs_over_names_with_colons(read, tmp_path, glob):
    save(tmp_path / "01:00/a.parquet", id=[1], x=["a"])
    save(tmp_path / "02:00/a.parquet", id=[2], x=["b"])

    assert read(glob) == [(1, "a"), (2, "b")]


def test_a_streams_uncommitted_files_are_left_out(spark, read, tmp_path):
    save(tmp_path / "in/a.parquet", id=[1], x=["a"])
    stream = spark.readStream.schema("id long, x string").parquet(f"{tmp_path}/in").writeStream.trigger(once=True)
    stream.start(f"{tmp_path}/v", "json", checkpointLocation=f"{tmp_path}/state").awaitTermination()
    (tmp_path / "v/part-9.json").write_text('{"id": 2}')

    assert read("v") == [(1, "a")]


@pytest.mark.parametrize("name", ["v.parquet", "half.parquet", "v.orc", "v.csv", "v.csv.gz", "delta"])
def test_a_file_system_that_only_hadoop_reaches(spark, on_spark, tmp_path, name):
    table = pd.DataFrame({"id": ["a"], "x": [0.5]})
    table.to_parquet(tmp_path / "v.parquet")
    table.to_orc(tmp_path / "v.orc")
    table.astype({"x": "float16"}).to_parquet(tmp_path / "half.parquet")
    for text in ("v.csv", "v.csv.gz"):
        table.to_csv(tmp_path / text)
    write_deltalake(tmp_path / "delta", table)
    host = uuid.uuid4().hex
    spark.sparkContext._jsc.hadoopConfiguration().set(f"fs.viewfs.mounttable.{host}.link./in", tmp_path.as_uri())

    found = Reader(on_spark).read(f"viewfs://{host}/in/{name}", Wanted("vertices", ("id",), ("x",)), {"x": False})

    assert found.frame.collect() == [("a", 0.5)]


def test_a_scheme_without_a_connector_is_named(on_spark):
    with pytest.raises(InputError, match="no connector for nosuch://"):
        Reader(on_spark).locate("nosuch:///v.csv")


def test_a_stray_file_in_a_folder_is_named(read, tmp_path):
    save(tmp_path / "v/a.parquet", id=[1], x=["a"])
    save(tmp_path / "v/edges/b.parquet", src=[1], dst=[2])
    with pytest.raises(InputError, match=r'b\.parquet has no column "id"'):
        read("v")
    (tmp_path / "v/edges/b.parquet").write_bytes(b"")
    with pytest.raises(InputError, match=r"b\.parquet is empty"):
        read("v")


ODD_COLUMNS = [
    (pa.array(pd.to_datetime(["2030-01-02 03:04:05"])), datetime(2030, 1, 2, 3, 4, 5)),
    (pa.array([1000], pa.timestamp("ms")), datetime(1970, 1, 1, 0, 0, 1)),
    (pa.FixedSizeListArray.from_arrays(np.float16([0.5, -2]), 2), [0.5, -2.0]),
    (pa.array([uuid.UUID(int=7).bytes], pa.uuid()), str(uuid.UUID(int=7))),
    (pa.array([[200]], pa.large_list(pa.uint8())), [200]),
    (pa.array(["a"]).dictionary_encode(), "a"),
    (pa.array([60], pa.time32("s")), "00:01:00.000"),
    (pa.array([5], pa.duration("ns")), 5),
    (pa.nulls(1), None),
]


def test_parquet_types_that_spark_lacks(runner, tmp_path):
    columns = {f"c{place}": column for place, (column, _) in enumerate(ODD_COLUMNS)}
    save(tmp_path / "v.parquet", id=[1], **columns)
    reader, path = Reader(runner), f"{tmp_path}/v.parquet"

    unused = reader.read(path, Wanted("vertices", ("id",), ("c1", "c5")), {})
    used = reader.read(path, Wanted("vertices", ("id",), tuple(columns)), {})

    assert rows_in(runner, unused) == [(1, ODD_COLUMNS[1][1], "a")]
    assert rows_in(runner, used) == [(1, *(value for _, value in ODD_COLUMNS))]


def test_opening_parquet_or_csv_runs_no_spark_job(spark, on_spark, tmp_path):
    from pyspark.ml.linalg import Vectors

    spark.createDataFrame([(1, (Vectors.dense(1.0),))], ["id", "meta"]).write.parquet(f"{tmp_path}/v")
    (tmp_path / "e.csv").write_text("from,to,year\n1,1,2020\n1,2,2021\n")
    reader, tracker = Reader(on_spark), spark.sparkContext.statusTracker()
    before = max(tracker.getJobIdsForGroup())

    vertices = reader.read(f"{tmp_path}/v", Wanted("vertices", ("id",), ("meta._1",)), {})
    edges = reader.read(f"{tmp_path}/e.csv", Wanted("edges", ("src", "dst"), rest=True), {})

    assert max(tracker.getJobIdsForGroup()) == before
    assert vertices.frame.first().meta._1 == Vectors.dense(1.0)
    assert edges.where("year > 2020").frame.select("dst", "to").collect() == [("2", 2)]


@pytest.mark.parametrize("folder", [None, "work"])
def test_a_text_file_reaches_the_executors_of_a_cluster(on_spark, tmp_path, folder):
    on_spark.is_local, on_spark.work_dir = False, folder and f"{tmp_path}/{folder}"
    (tmp_path / "v.csv").write_text('id,x\n1,"{""a"": 2}"\n')

    table = Reader(on_spark).read(f"{tmp_path}/v.csv", Wanted("vertices", ("id",), ("x",)), {"x": False}).frame

    assert table.collect() == [("1", {"a": 2.0})]
    assert [f"{tmp_path}/work/" in file for file in table.inputFiles()] == [True] * bool(folder)


def test_a_delta_table_gives_its_live_rows(read, tmp_path):
    write_deltalake(tmp_path / "v", pa.table({"id": [1, 2, 3], "x": list("aab")}), partition_by="x")
    DeltaTable(tmp_path / "v").delete("id = 2")
    assert read("v") == [(1, "a"), (3, "b")]
    DeltaTable(tmp_path / "v").update({"x": "'c'"}, predicate="id = 3")
    assert read("v") == [(1, "a"), (3, "c")]
    write_deltalake(tmp_path / "v", pa.table({"id": [4], "x": ["d"]}), mode="overwrite")
    assert read("v") == [(4, "d")]

    for part in ("v/x=a", "v/*/*.parquet", "."):
        with pytest.raises(InputError, match="files of the Delta table"):
            read(part)


def test_a_delta_table_with_deletion_vectors_and_a_renamed_column(read, tmp_path):
    """Delta's Spark connector wrote the ids 0 to 3, renamed a column to x, deleted 1 and updated 2."""
    shutil.copytree(Path(__file__).parent / "data/delta_from_spark", tmp_path / "v")

    assert read("v") == [(0, "0"), (2, "new"), (3, "3")]


@pytest.mark.parametrize("path", ["v", "v/data"])
@pytest.mark.parametrize(
    ("mark", "name"), [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_other_table_formats_are_refused_by_name(read, tmp_path, mark, name, path):
    save(tmp_path / "v/data/a.parquet", id=[1], x=["a"])
    save(tmp_path / "v" / mark, id=[])

    with pytest.raises(InputError, match=name):
        read(path)


def test_odd_parquet_is_the_same_on_both_runners(on_both, tmp_path):
    odd = [*ODD_COLUMNS, (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1), (pa.array(["a"], pa.large_string()), "a")]
    columns = {f"c{place}": column for place, (column, _) in enumerate(odd)}
    save(tmp_path / "v.parquet", id=[1], **columns)

    assert on_both(tmp_path / "v.parquet", *columns) == [(1, *(value for _, value in odd))]
    assert on_both(tmp_path / "v.parquet", "c5", "c10") == [(1, "a", "a")]  # beside an unused float16


def test_partition_folders_are_the_same_on_both_runners(on_both, tmp_path):
    save(tmp_path / "v/day=2030-01-02/n=7/code=007/x=a%3A b/0.parquet", id=[1], y=[0.5])
    save(tmp_path / "v/day=2030-01-03/n=__HIVE_DEFAULT_PARTITION__/code=8/x=1.50/0.parquet", id=[2])

    rows = on_both(tmp_path / "v", "day", "n", "code", "x", "y")

    assert rows == [(1, date(2030, 1, 2), 7, "007", "a: b", 0.5), (2, date(2030, 1, 3), None, "8", "1.50", None)]
    assert on_both(tmp_path / "v/day=2030-01-02/*/*", "y") == [(1, 0.5)]


@pytest.mark.parametrize("other", ["late/b.parquet", "day=2/b.parquet", "b 00:00.parquet", "00:00/[b].parquet"])
def test_odd_folders_are_the_same_on_both_runners(on_both, tmp_path, other):
    save(tmp_path / "v/a.parquet", id=[1], x=["a"])
    save(tmp_path / "v" / other, id=[2], x=["b"])
    save(tmp_path / "v/_temporary/c.parquet", id=[3], x=["c"])

    assert on_both(tmp_path / "v", "x") == on_both(tmp_path / "v/*", "x") == [(1, "a"), (2, "b")]


MOMENT = datetime(2030, 1, 2, 3, 4, 5, 6, timezone.utc)
PARQUET_COLUMNS = {
    "array(timestamp'2030-01-02 03:04:05.000006')": [MOMENT],
    "named_struct('at', timestamp'2030-01-02 03:04:05.000006')": {"at": MOMENT},
    "timestamp'9999-01-01 00:00:00'": datetime(9999, 1, 1, tzinfo=timezone.utc),
}
SPARK_COLUMNS = {
    "timestamp'2030-01-02 03:04:05.000006'": MOMENT,
    "timestamp_ntz'2030-01-02 03:04:05.000006'": MOMENT.replace(tzinfo=None),
    "date'2030-01-02'": MOMENT.date(),
    "map('a', 0.5D)": [("a", 0.5)],
    "array(1Y, null)": [1, None],
    "1.50": Decimal("1.50"),
    "x'00'": b"\0",
    "vector": {"type": 0, "size": 3, "indices": [1], "values": [2.0]},
}


@pytest.mark.parametrize(("format", "times"), [("parquet", "INT96"), ("parquet", "TIMESTAMP_MICROS"), ("orc", "INT96")])
def test_sparks_own_types_are_the_same_on_both_runners(spark, on_both, tmp_path, format, times):
    from pyspark.ml.linalg import Vectors

    columns = SPARK_COLUMNS | (PARQUET_COLUMNS if format == "parquet" else {})
    names, setting = [f"c{place}" for place in range(len(columns))], "spark.sql.parquet.outputTimestampType"
    table = spark.createDataFrame([(1, Vectors.sparse(3, {1: 2}))], ["id", "vector"]).selectExpr("id", *columns)
    before = spark.conf.get(setting)
    spark.conf.set(setting, times)
    try:
        table.toDF("id", *names).write.save(f"{tmp_path}/v", format)
    finally:
        spark.conf.set(setting, before)

    assert on_both(tmp_path / "v", *names) == [(1, *columns.values())]


def test_orc_and_delta_from_other_writers_are_the_same_on_both_runners(on_both, tmp_path):
    table = pa.table({"id": [1], "at": [MOMENT], "local": [datetime(2030, 1, 2)], "tags": [["a"]], "x": ["b"]})
    orc.write_table(table, tmp_path / "v.orc")
    write_deltalake(tmp_path / "delta", table, partition_by="x")

    local, names = datetime(2030, 1, 2), table.column_names[1:]
    assert on_both(tmp_path / "v.orc", *names) == [(1, MOMENT, local.replace(tzinfo=timezone.utc), ["a"], "b")]
    assert on_both(tmp_path / "delta", *names) == [(1, MOMENT, local, ["a"], "b")]


def test_an_orc_time_beyond_arrows_years_is_left_to_spark(read, tmp_path):
    orc.write_table(pa.table({"id": [1], "x": [datetime(9999, 1, 1)]}), tmp_path / "v.orc")

    with pytest.raises(InputError, match="--engine spark"):
        read("v.orc")


@pytest.mark.parametrize("format", ["csv", "json"])
@pytest.mark.parametrize("codec", ["gzip", pytest.param("bzip2", marks=pytest.mark.slow), "deflate", "lz4", "snappy"])
def test_text_that_spark_compressed_is_the_same_on_both_runners(spark, on_both, tmp_path, format, codec):
    """Many blocks, one row that is longer than a block, and an empty partition."""
    texts = [f"é{id}" * (150_000 if id == 7 else 100) for id in range(2000)]
    rows = spark.range(-2000, 2000, 1, 2).where("id >= 0")
    rows = rows.selectExpr("'v' || id as id", "repeat('é' || id, if(id = 7, 150000, 100)) as x")
    rows.write.save(f"{tmp_path}/v", format, compression=codec, header=True)

    assert on_both(tmp_path / "v", "x") == sorted((f"v{id}", text) for id, text in enumerate(texts))


@pytest.mark.parametrize("codec", ["snappy", "lz4_raw"])
def test_hadoops_blocks_may_have_several_chunks(read, codec):
    text, name, most = b"id,x\n1," + b"a" * 600_000, f"v.csv.{codec.removesuffix('_raw')}", CHUNK_BYTES[codec]

    def block(size):
        chunks = (pa.compress(text[at : at + size], codec, asbytes=True) for at in range(0, len(text), size))
        return len(text).to_bytes(4, "big") + b"".join(len(chunk).to_bytes(4, "big") + chunk for chunk in chunks)

    assert read(name, block(most)) == read(name, block(len(text))) == [("1", "a" * 600_000)]
    with pytest.raises(InputError, match="cannot be decompressed"):
        read(name, block(most)[:-9])
