import gzip

import pytest

from hybridsim_spark import InputError
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.spark.stages import Stages
from hybridsim_spark.spark.workers import workers

TEXT = 'id,x\r\n007,"café, ""noir""\r\nau lait"\r\n7,上\u010a\r\n'
ROWS = [("007", 'café, "noir"\nau lait'), ("7", "上\u010a")]


@pytest.fixture
def read(spark, tmp_path):
    def run(name, content=None, encoding="utf-8"):
        if content is not None:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        wanted = Wanted("vertices", ("id",), ("x",))
        with workers(spark):
            table = Reader(Stages(spark), encoding).read(f"{tmp_path}/{name}", wanted, {"x": False})
            return sorted(map(tuple, table.collect()))

    return run


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a folder/v[1] {100%}.csv", TEXT.encode("utf-8-sig"), "utf-8"),
        ("v.csv.gz", gzip.compress(TEXT.encode()), "utf-8"),
        ("v.txt", TEXT.encode("utf-16"), "utf-16"),
    ],
    ids=["odd name", "gzip", "utf-16"],
)
def test_saved_forms(read, name, content, encoding):
    assert read(name, content, encoding) == ROWS


def test_folders_globs_and_columnar_files(spark, read, tmp_path):
    (tmp_path / "a.csv").write_text("id,x\n1,a\n")
    (tmp_path / "b.csv").write_text("x;id\nb;2\n")
    spark.sql("select 1 id, 'a' x").write.orc(f"{tmp_path}/orc")

    assert read("*.csv") == [("1", "a"), ("2", "b")]
    assert read("orc") == [(1, "a")]


@pytest.mark.parametrize(
    ("name", "content", "values"),
    [
        ("v.csv", 'id,x\n1,"[0.1, 2]"\n2,[]\n3,\n', [[0.1, 2.0], [], None]),
        ("v.csv", 'id,x\n1,"[""a b"", ""c""]"\n', [["a b", "c"]]),
        ("v.csv", "id;x\n1;1,5\n2;-1.234,25\n3;NA\n", [1.5, -1234.25, None]),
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
        ("v.parquet", b"PAR1 and no more", "cannot be read as parquet"),
        ("v.csv.gz", gzip.compress(b"id,x\n1,a\n" * 99)[:-12], "Check that its files are whole"),
        ("none.csv", None, "does not exist"),
    ],
    ids=["encoding", "short row", "1,234", "month names", "hidden", "xlsx", "cut parquet", "cut gzip", "missing"],
)
def test_refusals(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.mark.parametrize("header", ["", "citing,cited\n"])
def test_an_unknown_header_is_told_from_a_first_edge(spark, tmp_path, header):
    (tmp_path / "e.csv").write_text(header + "a,b\nb,c\n")
    ids = spark.sql("select explode(array('a', 'b', 'c')) id")

    edges = Reader(Stages(spark), "utf-8").read(f"{tmp_path}/e.csv", Wanted("edges", ("src", "dst")), {}, ids)

    assert sorted(edges.collect()) == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize(("file", "rows"), [("cora/cora.cites", 5429), ("wikispeedia/links.tsv", 119_879)])
def test_published_edge_lists(spark, data, file, rows):
    edges = Reader(Stages(spark), "utf-8").read(f"{data}/{file}", Wanted("edges", ("src", "dst")), {})

    assert edges.count() == rows
