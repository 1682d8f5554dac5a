"""Text files as people save them."""

import csv
import io
import json
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryDirectory

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridsim_spark import InputError
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.io.textfiles import TextTable

VERTICES = Wanted("vertices", ("id",), ("text",))
EDGES = Wanted("edges", ("src", "dst"))
PAIRS = Wanted("pairs", ("src", "dst"))
IDS = Wanted("ids", ("id",))
CELLS = st.text('ab,;|\t"\n# é', min_size=1, max_size=8).map(lambda text: f"x{text}x")


def read(content, wanted=VERTICES, typed=None, format="text", encoding="utf-8"):
    with TemporaryDirectory() as name, TextTable(Path(name), "f.csv", wanted, encoding, None) as table:
        Path(name, "f").write_bytes(content.encode() if isinstance(content, str) else content)
        table.add(Path(name, "f"), "f.csv", format)
        return [list(row.values()) for row in table.batches(typed or {}).read_all().to_pylist()]


def values(cells, codes=False):
    file = io.StringIO()
    csv.writer(file).writerows([("id", "text"), *enumerate(cells)])
    return [row[1] for row in read(file.getvalue(), typed={"text": codes})]


@settings(max_examples=25)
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


def test_a_first_row_may_span_lines():
    assert read('a,"b\nc",d\n', EDGES) == [["a", "b\nc"]]


def test_a_hash_starts_no_comment_in_csv_rows():
    assert read("src,dst\n#1,#2\n", EDGES) == [["#1", "#2"]]
    assert read("id,text\n#1,tag\n", VERTICES) == [["#1", "tag"]]


@pytest.mark.parametrize("text", ["007\n8\n", "id\n007\n8", "name,ID\nx,007\ny,8\n"])
def test_id_lists(text):
    assert read(text, IDS) == [["007"], ["8"]]


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ('id,text\n1,"a 27\\" screen"\n2,"C:\\\\, \\"x\\""\n', ['a 27" screen', 'C:\\, "x"']),
        ('id,text\n1,"27\\""\n2,b\n', ['27"', "b"]),
        ('id,text\n1,"C:\\"\n2,"\\""a"\n', ["C:\\", '\\"a']),
        ('id,   text\n1,    "a, b"\n2,    ""\n', ["a, b", None]),
        ("id,text\r1,a\r\n \n,,,\nid,text\n2,\tb\u00a0", ["a", "b"]),
        ("Item,,Size,\nid,text,w,h\n1,a,,\n2,b,,\n", ["a", "b"]),
        ('id,text,"two\nlines"\n1,5" nail,\n2,b,\n', ['5" nail', "b"]),
        *(("id\ttext\n1\té\n2\t上\n".encode(name), ["é", "上"]) for name in ("utf-16", "utf-32", "utf-8-sig")),
    ],
)
def test_other_programs_dialects(content, cells):
    assert read(content) == [["1", cells[0]], ["2", cells[1]]]


@pytest.mark.parametrize(
    "text", ['{"ID": 1, "text": "a"}\n\n{"id": 2}\n', json.dumps([{"id": 1, "text": "a"}, {"id": 2}], indent=2)]
)
def test_json(text):
    assert read(text) == [[1, "a"], [2, None]]


@pytest.mark.parametrize("typed", [{}, {"text": False}])
@pytest.mark.parametrize("cells", [["12", "13"], ["3.1", "3.10"], ["1 2", "NA"], ["true"], [7, None], [0.5, 2], [True]])
def test_json_keeps_its_own_types(cells, typed):
    rows = read(json.dumps([{"id": "7", "text": cell} for cell in cells]), typed=typed)

    assert rows == [["7", cell] for cell in cells]


@pytest.mark.parametrize(
    ("rows", "cells"),
    [
        ('1,"3.10"\n2,NA', ["3.10", None]),
        ('"1","3.10"\n"2","NA"', [3.1, None]),
        ('1,"NA"\n2,NA', ["NA", None]),
        ('1,"[1, 2]"\n2,NA', [[1, 2], None]),
        ('1,"1,234.5"\n2,NA', [1234.5, None]),
        ('1,"NA"\n2,"5"', ["NA", "5"]),
        pytest.param("1,NA\n" * 300 + "2,5", [None] * 300 + [5], id="a late number"),
    ],
)
def test_quotes_mark_text_unless_numbers_have_them_too(rows, cells):
    assert [row[1] for row in read('"id","text"\n' + rows, typed={"text": False})] == cells


def test_a_point_between_semicolons_may_mark_thousands():
    with pytest.raises(InputError, match="decimal mark or a thousands mark"):
        read("id;text\n1;1.234\n2;500\n", typed={"text": False})


def test_a_member_of_a_json_object_is_a_column():
    text = '{"id": "007", "meta": {"tags": ["a"]}}\n'

    assert read(text, Wanted("vertices", ("id",), ("meta.tags",)), {"meta.tags": False}) == [["007", ["a"]]]
    with pytest.raises(InputError, match="spelling"):
        read(text, Wanted("vertices", ("id",), ("meta.tag",)))


def test_a_workbook_gives_the_sheet_that_has_the_keys():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in {"v": [["Stock"], ["id", "text"], [7, "a,\nb"]], "e": [["src", "dst"], [7, "007"]]}.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)

    assert read(file.getvalue(), format="spreadsheet") == [["7", "a,\nb"]]
    assert read(file.getvalue(), EDGES, format="spreadsheet") == [["7", "007"]]


def test_all_columns_can_be_kept_for_a_condition():
    text = ",source,target,year,share,code\n0,a,b,2020,1,007\n1,b,c,NA,0.5,8\n"

    rows = read(text, Wanted("edges", ("src", "dst"), rest=True))

    assert rows == [["a", "b", "a", "b", 2020, 1.0, "007"], ["b", "c", "b", "c", None, 0.5, "8"]]


@pytest.mark.parametrize("text", ["src,dst\n", "# no edges\n", "src dst"])
def test_a_header_without_rows_is_an_empty_table(text):
    assert read(text, EDGES) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('id,text,other\n1,"a\n",b\n2,b\n', "f.csv, line 4, has fewer than the 3 fields that are expected: '2,b'"),
        ("id,text\n1,a,b\n", "line 2, has more than the 2 fields"),
        ('id,text\n1,"a\n2,b\n', "line 2, has an unclosed .*'1,\"a'"),
        ('id,text\n0,z\n1,"a\n2,"b"\n', "line 3, has an unclosed"),
        ("id,text,size\n1,a,2\nTotal,,2\n\n", "looks like a spreadsheet's total"),
        ("id,text,size\n1,2,a\nTotal,2,\n\n", "looks like a spreadsheet's total"),
        ("1,a\nid,text\n2,b\n", "line 2, could be the header with id, but .* looks like a row"),
        ("id,txt\n1,a\n", 'no column "text". Did you mean "txt"'),
        ("key,text\n1,a\n", 'no column "id".* Its columns: key, text'),
        ("id,text,Text\n1,a,b\n", '2 columns named "text"'),
        ("\ufeff \n", "is empty, as a failed export"),
        ("id,text\n".encode("utf-16-le"), "--encoding"),
        ('{"id": 1}\n{"id": 2,\n', "malformed .*line"),
        ('{"id": 1, "id": 2}\n', "repeats a key"),
        ('{"id": 1, "txt": 2}\n', 'no column "text"'),
        ('{"id": {"0": 1}, "text": {"0": "a"}}', 'orient="records"'),
    ],
)
def test_broken_files(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "form",
    [
        "[{}, {}, {}]",
        "{{{},{},{}}}",
        "{},{},{}",
        "{} {} {}",
        "{};{};{}",
        "{}|{}|{}",
        "({}, {}, {})",
        "<{},{},{}>",
        "[ {}  {}\n {}]",
        "array([{}, {}, {}], dtype=float32)",
        "tensor([{}, {}, {}])",
        "c({}, {}, {})",
        "[np.float64({}), np.float64({}), np.float64({})]",
        "ARRAY[{},{},{}]",
        "DenseVector([{}, {}, {}])",
    ],
)
def test_a_vector_keeps_its_order_however_it_is_printed(form):
    vectors = [[0.1, 0.9, -0.2], [-0.7, 5e-05, 3]]

    assert values([*(form.format(*vector) for vector in vectors), ""]) == [*vectors, None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["{3,1,3}", "{}", "{NULL,2}"], [[3, 1, 3], [], [None, 2]]),
        (["3 -1 3", "7"], [[3, -1, 3], [7]]),
        (["[9007199254740993]"], [[9007199254740993]]),
        (['{b,"a, \\"c\\"",NULL}', "{}", "{it's}"], [["b", 'a, "c"', None], [], ["it's"]]),
        (["['a', 'b']", "['a' 'b']", '["a"]', "{'a'}", "[]", "[1]"], [["a", "b"], ["a", "b"], ["a"], ["a"], [], ["1"]]),
        (['{"a": 1}', "{'b': 0.5}", "{}", "{1:2}"], [[("a", 1.0)], [("b", 0.5)], [], [("1", 2.0)]]),
        (["[01, 1]", "{02}"], [["01", "1"], ["02"]]),
        (["3.10", "12.25", "NA"], [3.1, 12.25, None]),
        (["01234", "12345", "NA"], ["01234", "12345", None]),
        (["12345678901234567890", "7"], ["12345678901234567890", "7"]),
        (["1,5", "-1.234,25", "NA"], [1.5, -1234.25, None]),
        (["1,234.5", "−2", "1e3"], [1234.5, -2, 1000]),
        (["2030-12-31", "2030-12-31T01:00+01:00"], [datetime(2030, 12, 31, tzinfo=timezone.utc)] * 2),
    ],
)
def test_cells_get_their_types(cells, expected):
    assert values(cells) == expected


@pytest.mark.parametrize(
    "cells", [["[citation needed]", "[sic]"], ["007 012", "08 15"], ["1.2.3", "10.0.0.1"], ["3 men", "2 dogs", "1.5"]]
)
def test_text_stays_text(cells):
    assert values(cells) == cells


def test_codes_stay_text():
    assert values(["1|2", "3"], codes=True) == ["1|2", "3"]


@pytest.mark.parametrize(
    "cells",
    [
        ["[0,1; 0,2]"],
        ["0,1 0,9 -0,2"],
        ["[0.1 0.2 ... 0.3]"],
        ["[[0.1, 0.2], [0.3, 0.4]]"],
        ["{{0.1,0.2},{0.3,0.4}}"],
        ["(3,[0,2],[0.1,0.2])"],
        ["0:0.1 7:0.25"],
        ["Embedding(0.1, 0.2)"],
        ["0.1,0.2,0.3", "0.3,0.2,0.1", "failed"],
        ["1,234"],
        ["3.9", "3.10"],
        ["1,5", "1,234.5"],
    ],
)
def test_numbers_are_never_silently_words(cells):
    with pytest.raises(InputError, match='the column "text"'):
        values(cells)
