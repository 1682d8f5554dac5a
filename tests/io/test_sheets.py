"""What a sheet shows is what is read, or else the cell is named."""

import zipfile

import openpyxl
import pytest

from hybridsim_spark import InputError, hybrid_similarity
from hybridsim_spark.io.decoding import sheet_as_csv
from hybridsim_spark.io.records import Wanted

WANTED = Wanted("vertices", ("id",), ("shelf",))
HEADER = ["id", "shelf", "note"]


def workbook(folder, rows, *merges, old=b"", new=b""):
    """`old` in the sheet's XML becomes `new`, as other programs than openpyxl would write it."""
    book = openpyxl.Workbook()
    book.active.append(["An earlier sheet", "=1/0"])
    sheet = book.create_sheet("Stock")
    for row in rows:
        sheet.append(row)
    for cells in merges:
        sheet.merge_cells(cells)
    book.save(folder / "own.xlsx")
    with zipfile.ZipFile(folder / "own.xlsx") as own, zipfile.ZipFile(folder / "v.xlsx", "w") as edited:
        for name in own.namelist():
            edited.writestr(
                name, own.read(name).replace(b"<v/>", b"<v />").replace(b"<v></v>", b"<v />").replace(old, new)
            )
    return folder / "v.xlsx"


def open_document(folder, *rows):
    def cell(given):
        text = f'<table:table-cell office:value-type="string"><text:p>{given}</text:p></table:table-cell>'
        return given if given.startswith("<") else text

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{own}="urn:oasis:names:tc:opendocument:xmlns:{own}:1.0"' for own in ("office", "table", "text")
    )
    with zipfile.ZipFile(folder / "v.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="Stock">'
            f"{body}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return folder / "v.ods"


def lines(path, wanted=WANTED):
    return sheet_as_csv(path, path.name, wanted).read().splitlines()


def test_a_merged_value_is_in_each_of_its_cells(tmp_path):
    rows = [[], [None, "Stock"], *([None, *row] for row in [HEADER, [1, "top", "a"], [2, None, "b"], [3, "low"]])]
    path = workbook(tmp_path, rows, "B2:D2", "C4:C5", "C6:D6")

    assert lines(path) == ["Stock,,", "id,shelf,note", "1,top,a", "2,top,b", "3,low,low"]
    found = hybrid_similarity(path, content="note", same="shelf", all_pairs=True).toPandas()
    assert list(zip(found.src, found.dst, strict=True)) == [("1", "2"), ("2", "1")]


def test_a_header_of_two_rows_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"Stock!A1 .* Make the header one row"):
        lines(workbook(tmp_path, [HEADER, [None, "a", "b"], [1, "c", "d"]], "A1:A2"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([4.12345678901234e17, "a"], r'A3 \(the column "id"\) holds the id 4.12345678901234e\+17.* as text'),
        ([2, "#DIV/0!"], r'Stock!B3 \(the column "shelf"\) holds the error #DIV/0!'),
        (["#REF!", "a"], "A3 .* the error #REF!"),
        ([2, "=B2"], "B3 .* a formula with no saved value"),
        (["=A2+1", "=B2"], "A3 .* a formula with no saved value"),
    ],
)
def test_a_faulty_cell_is_named(row, message, tmp_path):
    with pytest.raises(InputError, match=message):
        lines(workbook(tmp_path, [HEADER, [1, "a"], row]))


def test_an_end_that_has_lost_digits_is_refused_without_a_header(tmp_path):
    book = openpyxl.Workbook()
    book.active.append([1, 2**53 + 2])
    book.save(tmp_path / "e.xlsx")

    with pytest.raises(InputError, match="B1 holds the id"):
        lines(tmp_path / "e.xlsx", Wanted("edges", ("src", "dst")))


def test_other_columns_may_have_faults_and_large_numbers(tmp_path):
    path = workbook(tmp_path, [HEADER, [2**53 - 1, 4.12345678901234e17, "#DIV/0!"], [2, "a", "=B2"]])

    assert lines(path)[1:] == ["9007199254740991,4.12345678901234e+17,#DIV/0!", "2,a,"]


def test_a_formula_gives_its_saved_value_but_no_placeholder(tmp_path):
    rows, old = [HEADER, [1, "=3+4"]], b'"B2"><f>3+4</f><v />'

    assert lines(workbook(tmp_path, rows, old=old, new=b'"B2"><f>3+4</f><v>7</v>'))[1] == "1,7,"
    assert lines(workbook(tmp_path, rows, old=old, new=b'"B2" t="str"><f>""</f><v></v>'))[1] == "1,,"
    with pytest.raises(InputError, match="no saved value"):
        lines(workbook(tmp_path, rows, old=old, new=b'"B2"><f>3+4</f><v>0</v>'))


def test_an_open_document(tmp_path):
    merged = '<table:table-cell table:number-rows-spanned="2" office:value-type="float" office:value="7"/>'
    merged = merged.replace("/>", ' table:number-columns-spanned="0"/>')  # as pandas writes it
    rows = [HEADER, ["a", merged, "x"], ["b", "<table:covered-table-cell/>", "y"]]

    assert lines(open_document(tmp_path, *rows))[1:] == ["a,7,x", "b,7,y"]
    with pytest.raises(InputError, match=r"Stock!B2 .* merged over a cell with another value"):
        lines(open_document(tmp_path, *rows[:2], ["b", "hidden", "y"]))
    with pytest.raises(InputError, match=r"Stock!B4 .* no saved value"):
        lines(open_document(tmp_path, *rows, ["c", '<table:table-cell table:formula="of:=1"/>']))
