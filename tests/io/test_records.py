"""Text files as people save them. These need no Spark."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridsim_spark import InputError
from hybridsim_spark.io.cells import nested
from hybridsim_spark.io.records import Wanted, delimited, json_lines

VERTICES = Wanted("vertices", ("id",), ("text",))
EDGES = Wanted("edges", ("src", "dst"))
PAIRS = Wanted("pairs", ("src", "dst"))
IDS = Wanted("ids", ("id",))
CELLS = st.text('ab,;|\t"\n# é', min_size=1, max_size=8).map(lambda text: f"x{text}x")


def read(text, wanted, parser=delimited):
    return [record.cells for record in parser(io.StringIO(text), "f.csv", wanted)]


@given(
    st.lists(st.lists(CELLS, min_size=2, max_size=2), max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["", "Exported today\n\n", "Report,,\n"]),
    st.sampled_from([["id", "text"], [" ID", "Text "]]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_dialect_gives_the_rows_that_were_written(rows, delimiter, title, header, quoting):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
    writer.writerows([[*header, "other"], [], *([*row, "1"] for row in rows), ["", "", ""]])

    assert read(title + file.getvalue(), VERTICES) == rows


@pytest.mark.parametrize("wanted", [EDGES, PAIRS])
@pytest.mark.parametrize(
    "text",
    [
        "src,dst\n1,2\n3,a#b\n",
        "Target;Source\n2;1\na#b;3",
        "kind,from,to\nx,1,2\ny,3,a#b\n",
        "# Directed graph\n# FromNodeId\tToNodeId\n1\t2\n\n# more\n3\ta#b\n",
        "1  2\n 3 a#b \n",
        "1,2\n3,a#b\n",
    ],
)
def test_edge_lists(text, wanted):
    assert read(text, wanted) == [["1", "2"], ["3", "a#b"]]


def test_a_hash_starts_no_comment_in_csv_rows():
    assert read("src,dst\n#1,#2\n", EDGES) == [["#1", "#2"]]
    assert read("id,text\n#1,tag\n", VERTICES) == [["#1", "tag"]]


@pytest.mark.parametrize("text", ["007\n8\n", "id\n007\n8", "name,ID\nx,007\ny,8\n"])
def test_id_lists(text):
    assert read(text, IDS) == [["007"], ["8"]]


def test_json_lines():
    text = '{"ID": 1, "text": "a"}\n\n{"id": 2}\n'

    assert read(text, VERTICES, json_lines) == [[1, "a"], [2, None]]


@pytest.mark.parametrize(
    ("text", "parser", "message"),
    [
        ("id,text,other\n1,a,b\n2,b\n", delimited, "f.csv, line 3, has 2 fields where 3 are expected: '2,b'"),
        ("id,text\n1,a,b\n", delimited, "line 2, has 3 fields"),
        ('id,text\n1,"a\n2,b\n', delimited, "line 2, has an unclosed .*'1,\"a'"),
        ("id,text,size\n1,a,2\nTotal,,2\n\n", delimited, "looks like a spreadsheet's total"),
        ("id,txt\n1,a\n", delimited, 'no column "text". Did you mean "txt"'),
        ("key,text\n1,a\n", delimited, 'no column "id".* Its columns: key, text'),
        ("id,text,Text\n1,a,b\n", delimited, '2 columns named "text"'),
        ('{"id": 1}\n{"id": 2,\n', json_lines, "line 2, is malformed"),
        ('[{"id": 1}]\n', json_lines, "one JSON object on each line"),
    ],
)
def test_broken_files(text, parser, message):
    with pytest.raises(InputError, match=message):
        read(text, VERTICES, parser)


@pytest.mark.parametrize(
    ("cell", "found"),
    [
        ("[0.1, 2]", ("floats", "[0.1, 2]")),
        ("[0.1 2. ]", ("floats", "[0.1, 2.0]")),
        ("['a', 'b']", ("texts", '["a", "b"]')),
        ("['a' 'b']", ("texts", '["a", "b"]')),
        ('{"a": 1}', ("map", '{"a": 1}')),
        ("[citation needed]", (None, None)),
        ("[0,1; 0,2]", ("broken", "[0,1; 0,2]")),
    ],
)
def test_cells_that_hold_lists(cell, found):
    assert nested(cell) == found
