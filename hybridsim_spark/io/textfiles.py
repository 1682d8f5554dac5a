"""CSV, TSV, edge lists, JSON and spreadsheets as Arrow batches. DuckDB parses them, and spills to disk.

Spark's and Arrow's CSV readers cannot serve: they let a stray quote join two rows into one.
"""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TextIO

import duckdb
import pyarrow as pa

from hybridsim_spark.core.columns import find_root, plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.cells import MARKS_SQL, Role, TextColumn
from hybridsim_spark.io.decoding import decoded, sheet_as_csv
from hybridsim_spark.io.listing import nothing_in
from hybridsim_spark.io.records import HEAD_LINES, MARKS, SPACES, Known, TextLayout, Wanted

MEMORY = "1GB"
MOST_THREADS = 4  # each needs its share of that memory
BATCH_BYTES = 2**24
MOST_ROW_BYTES = 64 * 2**20
MOST_REJECTS = 100_000
BLOCK_CHARACTERS = 2**22
WHITE_SPACE = " \t\n\u00a0\u2009\u202f\u3000"
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
# DuckDB silently drops all that follows an unclosed quote. A row of these is added to each file, and must arrive.
END = "\x03end"


class Heading(NamedTuple):
    """What a delimited file's first lines tell."""

    layout: TextLayout
    quoting: dict[int, str]

    @classmethod
    def of(cls, text: TextIO, file: str, wanted: Wanted, known: Known | None) -> "Heading":
        head = list(islice(iter(text.readline, ""), HEAD_LINES))
        layout = TextLayout.of(head, file, wanted, known)
        return cls(layout, layout.quoting(head))


class TextTable(AbstractContextManager["TextTable"]):
    """The wanted cells of some files, as the text columns c0, c1, ... of the DuckDB table `cells`."""

    def __init__(
        self, folder: Path, title: str, wanted: Wanted, encoding: str, known: Known | None, threads: int = MOST_THREADS
    ) -> None:
        """`folder` is for temporary files."""
        self.title, self.wanted, self.encoding, self.known = title, wanted, encoding, known
        self._copy = folder / "utf-8"
        threads = min(threads, os.cpu_count() or 1)
        self._db = duckdb.connect(config={"memory_limit": MEMORY, "threads": threads, "temp_directory": f"{folder}/db"})
        self._db.execute("set enable_progress_bar = false; create table cells (is_end boolean)")
        self._columns: dict[str, str] = {}
        self._written: dict[str, set[str]] = {}  # how the files write each column
        self._json_keys: dict[str, str] = {}
        self._escapes: set[str] = set()
        self.findings: list[
            Any
        ] = []  # all that decided the values. Rows that agree in it would be read alike together.
        self.warnings: list[str] = []
        for name in wanted.names:
            self._column(name)

    def __exit__(self, *error: object) -> None:
        self._db.close()

    def add(self, path: Path, file: str, format: str, heading: Heading | None = None) -> None:
        """Read one file, which is called `file` in messages. A split of a delimited one comes with its `heading`."""
        sheet = format == "spreadsheet"
        with sheet_as_csv(path, file, self.wanted) if sheet else decoded(path, file, self.encoding) as text:
            start = text.read(1000)
            text.seek(0)
            if not start.strip() and not any(map(str.strip, text)):
                if re.search(r"/part-[^/]*$", file):  # a compressed empty partition
                    return
                raise InputError(nothing_in(file))
            text.seek(0)
            if not heading and (format == "JSON" or JSON_START.match(start)):
                self._add_json(text, file)
            else:
                self._add_delimited(text, file, heading or Heading.of(text, file, self.wanted, self.known))

    def batches(self, typed: dict[str, bool]) -> pa.RecordBatchReader:
        """Give the columns their types, and their users' names."""
        for name in self.wanted.others if self._json_keys else ():
            root = find_root(name, list(self._json_keys.values()), self.title)
            if plain(root) != plain(name) and not self._one(f"select count({self._column(name)}) from cells"):
                raise InputError(f'No "{root}" in {self.title} has the member of "{name}". Check its spelling.')
        roles: dict[str, Role] = dict.fromkeys(self.wanted.others, "value")
        for name, codes in typed.items():
            roles[name] = "amount" if self.wanted.kind != "vertices" else "codes" if codes else "content"
        roles |= dict.fromkeys(self.wanted.keys, "id")
        values = []
        for name, column in self._columns.items():
            cells = TextColumn(self._db, column, name, self.title)
            values.append(cells.typed(roles.get(name, "condition"), self._written[column]))
            self.findings.append((name, values[-1], cells.answers, self._written[column], self._escapes))
            self.warnings += cells.warnings
        lengths = " + ".join(f"coalesce(avg(strlen({column})), 0)" for column in self._columns.values())
        rows = int(self._one(f"select {BATCH_BYTES} / (16 + {lengths}) from cells")) + 1
        batches = self._db.sql(f"select {', '.join(values)} from cells").to_arrow_reader(rows)
        schema = pa.schema(zip(self._columns, batches.schema.types, strict=True))
        return pa.RecordBatchReader.from_batches(schema, (batch.rename_columns(schema.names) for batch in batches))

    def _add_delimited(self, text: TextIO, file: str, heading: Heading) -> None:
        layout, quoting = heading
        places = layout.places(file, self.wanted)
        quoted = quoting.keys() & places.values()
        for name, place in places.items():
            self._written[self._column(name)] |= {quoting.get(place, "BARE"), layout.delimiter}

        text.seek(0)
        for _ in range(layout.start):
            text.readline()
        backslashes = False
        with self._copy.open("w", encoding="utf-8") as copy:
            for block in _blocks(text):
                backslashes |= '\\"' in block
                copy.write(_tidied(block, layout, bool(quoted)))
            copy.write(layout.delimiter.join([END] * layout.width) + "\n")

        # RFC 4180 doubles a quote within quotes. Spark and MySQL put a backslash before it.
        fault = self._parse(layout, places, quoted, '"')
        if fault and (not backslashes or self._parse(layout, places, quoted, "\\")):
            self._refuse_row(file, layout, *fault)
        self._escapes.add("\\" if fault else '"')
        last = self.wanted.kind == "vertices" and self._one("select arg_max(c0, rowid) from cells")
        if last and TOTAL.fullmatch(last):
            raise InputError(
                f'The last row of {file}, "{last}", looks like a spreadsheet\'s total. '
                "Remove it or, if it is a vertex, move it up."
            )

    def _parse(
        self, layout: TextLayout, places: dict[str, int], quoted: set[int], escape: str
    ) -> tuple[str, int, str] | None:
        """Append the copy's rows. Or else return the first fault: its kind, the least line number, and the row."""
        fields = [f"f{place}" for place in range(layout.width)]
        cells = [_trimmed(field, unquote=layout.is_edge_list) for field in fields]
        texts = ", ".join(f"coalesce({cell}, '')" for cell in cells)
        for at in quoted:
            cells[at] = f"if(strlen(f{at}) < 7 and ltrim(f{at}) in {MARKS_SQL}, null, {cells[at]})"
        quote, escape = ("", "") if layout.is_edge_list else ('"', escape)
        self._db.execute("drop table if exists reject_errors; drop table if exists reject_scans; begin")
        self._db.execute(
            f"""insert into cells (is_end, {", ".join(map(self._column, places))})
            select f0 = $end, {", ".join(cells[place] for place in places.values())}
            from read_csv($path, columns = $columns, delim = $delimiter, quote = $quote, escape = $escape,
                header = false, auto_detect = false, new_line = '\\n', strict_mode = true, parallel = false,
                max_line_size = $size, buffer_size = $size, store_rejects = true, rejects_limit = {MOST_REJECTS})
            where case when coalesce({cells[0]}, '') not in ('', $header[1]) then true  -- neither blank nor a header
                else [{texts}] not in ($header, $blank) end""",
            {
                "path": str(self._copy),
                "columns": dict.fromkeys(fields, "varchar"),
                "delimiter": layout.delimiter,
                "quote": quote,
                "escape": escape,
                "size": min(MOST_ROW_BYTES, self._copy.stat().st_size + 2**10),
                "header": layout.header if len(layout.header) > 1 else [""] * layout.width,  # "id" may be an id
                "blank": [""] * layout.width,
                "end": END,
            },
        )
        fault = self._db.execute(
            f"""select error_type::varchar, line, csv_line from reject_errors
            where not regexp_full_match(csv_line, '[\\s",;|]*')
                or (select count(*) from reject_errors) >= {MOST_REJECTS}
            order by line limit 1"""
        ).fetchone()
        if not fault and not self._one("delete from cells where is_end"):
            with self._copy.open(encoding="utf-8") as lines:
                odd = (("UNQUOTED VALUE", number, line) for number, line in enumerate(lines, 1) if line.count('"') % 2)
                fault = max(odd, default=("UNQUOTED VALUE", 1, ""))
        self._db.execute("rollback" if fault else "commit")
        return fault

    def _refuse_row(self, file: str, layout: TextLayout, kind: str, least: int, row: str) -> NoReturn:
        row = row.lstrip("\n").partition("\n")[0]
        with self._copy.open(encoding="utf-8") as lines:  # DuckDB counts a row of several lines as one
            number = next((at for at, line in enumerate(lines, 1) if at >= least and line.startswith(row)), least)
        if kind.endswith("COLUMNS"):
            cause = f"has {'fewer' if 'MISSING' in kind else 'more'} than the {layout.width} fields that are expected"
            remedy = "Correct the row, and put quotes round any field that holds the delimiter"
        else:
            cause = "has an unclosed or stray quote, or a row over 64 MB"
            remedy = 'Close the quote, and write a quote inside quotes as ""'
        raise InputError(f"{file}, line {layout.start + number}, {cause}: {row[:200]!r}. {remedy}.")

    def _add_json(self, text: TextIO, file: str) -> None:
        """Read an array of objects, or one on each line. A key that an object lacks is null there."""
        with self._copy.open("w", encoding="utf-8") as copy:
            copy.writelines(_blocks(text))
        source = f"read_json_objects($path, format = 'auto', maximum_object_size = {MOST_ROW_BYTES})"
        remedy = "Give an array of JSON objects, or one JSON object on each line."
        try:
            shapes = self._db.execute(
                f"select distinct json_type(json), json_keys(json) from {source} limit 10000", {"path": str(self._copy)}
            ).fetchall()
        except duckdb.InvalidInputException as error:
            reason = str(error).rpartition(f'{self._copy}"')[2].strip(", .\n").splitlines()[0]
            raise InputError(f"{file} is malformed {reason.rstrip('. ')}. {remedy}") from None
        if any(kind != "OBJECT" or len(set(keys)) < len(keys) for kind, keys in shapes):
            raise InputError(f"{file} has a row that is no object, or that repeats a key. {remedy}")
        spellings = sorted({key for _, keys in shapes for key in keys}) if len(shapes) != 1 else shapes[0][1]
        if not shapes:
            return
        header = {plain(key): key for key in spellings}
        self._json_keys |= header
        others = [*self.wanted.others, *self.wanted.rest_of(list(header.values()))]
        keys = self.wanted.find_keys(list(header.values()), file)

        pointers: list[str] = []
        places = {}  # each column's pointers, as SQL counts them: one for each spelling of its key
        for name, key in zip([*self.wanted.keys, *others], [*keys, *others], strict=True):
            paths = [[spelling] for spelling in spellings if plain(spelling) == plain(key)] or [key.split(".")]
            places[self._column(name)] = range(len(pointers) + 1, len(pointers) + len(paths) + 1)
            pointers += ["".join("/" + step.replace("~", "~0").replace("/", "~1") for step in path) for path in paths]
        cells = {column: f"coalesce({', '.join(f'texts[{i}]' for i in own)})" for column, own in places.items()}
        self._db.execute(
            f"""create or replace table objects as select json_extract_string(json, $pointers) as texts,
                json_type(json, $pointers) as kinds from {source}""",
            {"path": str(self._copy), "pointers": pointers},
        )
        if self._one(
            "select bool_or(kinds[1] = 'OBJECT' or starts_with(texts[1], '[') and kinds[1] = 'ARRAY') from objects"
        ):
            raise InputError(f'In {file}, "{keys[0]}" holds a whole column. {remedy} In pandas, use orient="records".')
        for column, own in places.items():
            kinds = self._db.execute(f"select distinct unnest(kinds[{own[0]}:{own[-1]}]) from objects").fetchall()
            self._written[column] |= {kind for (kind,) in kinds} - {None, "NULL"}
        self._db.execute(f"insert into cells ({', '.join(cells)}) select {', '.join(cells.values())} from objects")
        self._db.execute("drop table objects")

    def _column(self, name: str) -> str:
        """Users' names stay out of the SQL."""
        name = next((known for known in self._columns if plain(known) == plain(name)), name)
        if name not in self._columns:
            self._columns[name] = f"c{len(self._columns)}"
            self._written[self._columns[name]] = set()
            self._db.execute(f"alter table cells add column {self._columns[name]} varchar")
        return self._columns[name]

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchall()[0][0]


def _blocks(text: TextIO) -> Iterator[str]:
    """Whole lines, many at a time."""
    while block := text.read(BLOCK_CHARACTERS) + text.readline():
        yield block if block.endswith("\n") else block + "\n"


def _tidied(block: str, layout: TextLayout, quoted: bool) -> str:
    """Remove the comments and the padding that DuckDB has no setting for. Every line keeps its number."""
    if layout.is_edge_list and "#" in block:
        block = re.sub(r"(?m)^#.*", "", block)
    if layout.delimiter == SPACES:
        return re.sub("  +", " ", block.replace("\t", " ")).replace("\n ", "\n").replace(" \n", "\n").lstrip(" ")
    mark = re.escape(layout.delimiter)
    if quoted and not layout.is_edge_list:  # DuckDB drops the quotes, so a space tells "NA" from NA
        block = re.sub(rf'"(?<![^{mark}\n ]")({"|".join(map(re.escape, MARKS[1:]))})"(?=[{mark}\n ])', r'"\1 "', block)
    if '  "' in block:
        return re.sub(rf'(?m)(^|{mark})  +(?="[^"]|""(?:{mark}|$))', r"\1 ", block)
    return block


def _trimmed(field: str, *, unquote: bool) -> str:
    """SQL for a cell without the white space round it, and null if nothing is left."""
    # Trimming is slow, and seldom needed.
    padded = " or ".join(f"{end}({field}, '{space}')" for end in ("prefix", "suffix") for space in WHITE_SPACE)
    cell = f"if({padded}, trim({field}, '{WHITE_SPACE}'), {field})"
    if unquote:
        cell = f"""if(contains({field}, '"'), regexp_replace({cell}, '^"(.*)"$', '\\1'), {cell})"""
    return f"nullif({cell}, '')"
