"""`edge_where` without Java: a condition in Spark's SQL, rewritten so that DuckDB gives Spark's answer or none."""

import re
import time
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa
import sqlglot
from sqlglot import exp

from hybridsim_spark.core.errors import InputError, suggest

WRONG = "edge_where is no condition on the edge table: "
REFUSED = "edge_where: the embedded engine cannot match Spark on {}. Use `--engine spark`."
TEXT, BOOL, INT, DATE, UTC = "VARCHAR", "BOOLEAN", "INTEGER", "DATE", "TIMESTAMP WITH TIME ZONE"
WHOLE = {"TINYINT": 3, "SMALLINT": 5, INT: 10, "BIGINT": 20}  # with the digits that Spark gives each as a decimal
REAL, NUMBERS, TIMES = ("FLOAT", "DOUBLE"), (*WHOLE, "DECIMAL", "FLOAT", "DOUBLE"), (DATE, "TIMESTAMP", UTC)
RANK = ("NULL", TEXT, *NUMBERS, *TIMES, BOOL, "BLOB")  # of two types that go together, the later one wins
NAMES = {"TEXT": TEXT, "INT": INT, "TIMESTAMPNTZ": "TIMESTAMP", "TIMESTAMPTZ": UTC, "TIMESTAMP": UTC}  # from sqlglot's
PLAIN_CASTS = ((*NUMBERS, BOOL), TIMES, (*WHOLE, BOOL, TEXT), (DATE, TEXT))  # within a group, the engines agree
SIGNS = {"eq": "=", "neq": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
SIGNS |= {"nullsafeeq": "IS NOT DISTINCT FROM", "is": "IS NOT DISTINCT FROM", "nullsafeneq": "IS DISTINCT FROM"}
OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%"}
SWITCHED_OFF = ("enable_external_access", "autoload_known_extensions", "python_enable_replacements")
MOMENT = r"\d{4}-\d\d?-\d\d?([ T]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?(Z%s)?)?)?"
LOOSE_MOMENT = r"(?i)[+-]?\d{4}|\d+:|T\d|(epoch|now|today|tomorrow|yesterday)\b"
READABLE = {  # for a cast: the text that both engines read alike, and the start of other text that Spark might read
    **dict.fromkeys(WHOLE, (r"[+-]?\d+", r"\pC")),
    **dict.fromkeys(REAL, (r"(?i)[+-]?(\d*\.?\d*(e[+-]?\d+)?|inf|infinity)|nan", r"(?i)[\d.e+-]+[df]$|.?0x|.nan")),
    **{t: (MOMENT % (r"|[+-](0\d|1[0-4]):[0-5]\d" * (t == UTC)), LOOSE_MOMENT) for t in TIMES},
    "DECIMAL": (r"[+-]?(\d+\.?\d*|\.\d+)", r"[+.-]*\pN"),
    BOOL: (r"(?i)t|f|true|false|y|n|yes|no|0|1", r"\pC"),
}
FUNCTIONS: dict[str, tuple[str, ...]] = {  # by sqlglot's name: DuckDB's SQL, its type, and those of the arguments
    # DuckDB changes case letter by letter. Beyond ASCII, Python does it, which like Spark knows ß and the final sigma.
    **{f: (f"if(strlen({{0}}) > length({{0}}), full_{f}({{0}}), {f}({{0}}))", TEXT, TEXT) for f in ("lower", "upper")},
    **{f: (f + "({})", INT, DATE) for f in ("year", "quarter", "month", "day", "dayofmonth")},
    **{f.replace("_", ""): (f + "({}, {})", BOOL, TEXT, TEXT) for f in ("starts_with", "ends_with", "contains")},
    "substring": ("substr({0}, if({1} = 0, 1, {1}), if({2} < 0, 0, {2}))", TEXT, TEXT, INT, INT),
    "trim": ("trim({}, ' ')", TEXT, TEXT),
    "length": ("length({})", INT, TEXT),
    "isnan": ("coalesce(isnan({}), false)", BOOL, "DOUBLE"),
    "not": ("NOT {}", BOOL, BOOL),
    "tsordstodate": ("{}", DATE, DATE),
    "tsordsaddDAY": ("{} + {}", DATE, DATE, INT),
    "datediff": ("{} - {}", INT, DATE, DATE),
}
# The syntax that Java and RE2 share. Their dots, anchors, spaces and cases still differ on the ODD characters.
JAVA_ONLY = r"\(\?[^:]|[*+?}]\+|\{(?![1-9]|0,)"  # flags, lookarounds, possessive and unusual counts
SHARED = rf"(?s)(\(\?i\)(?=[ -~]*$))?(?!.*({JAVA_ONLY}))(\\[dDwWsS\W]|\[(\\[dws\W]|[^][\\&])+]|[^[\\])*\Z"
ODD = r"[\n\v\r\x{85}\x{17f}\x{2028}\x{2029}\x{212a}]"


class Term:
    """DuckDB's SQL for a value, with the type that Spark gives it."""

    def __init__(self, sql: str, type: str, word: str = "CAST") -> None:
        decimal = re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", type)
        self.kind, self.scale = ("DECIMAL", int(decimal[2])) if decimal else (type, 0)
        self.digits = int(decimal[1]) - self.scale if decimal else WHOLE.get(type, 0)  # before the point
        self.sql, self.type = f"{word}({sql} AS {type})" if self.kind in (*READABLE, TEXT) else f"({sql})", type
        if self.digits + self.scale > 38:
            raise InputError(REFUSED.format("decimals of over 38 digits"))


def cast(term: Term, type: str, word: str = "CAST") -> Term:
    sql, source, target = term.sql, term.kind, Term("", type).kind
    if source == TEXT and target in READABLE:
        (same, unsure), text = READABLE[target], rf"regexp_replace({sql}, '^[\x01- ]+|[\x01- ]+$', '', 'g')"
        what = f"''' || {sql} || ''' as {type}"
        other = f"error('cannot read {what}')" if word == "CAST" else "NULL"
        other = rf"if(regexp_matches({text}, '^({unsure})|[\x00\x7f]'), error('{REFUSED.format(what)}'), {other})"
        sql = f"if(regexp_full_match({text}, '{same}'), {text}, if({sql} IS NULL, NULL, {other}))"
    elif source in ("DECIMAL", *REAL) and target in WHOLE:
        sql = f"trunc({sql})"
    elif source in REAL and target == "DECIMAL":  # Spark rounds the digits that are printed
        digits = f"if(isfinite({sql}), {sql}::DOUBLE::VARCHAR, NULL)"
        sql = Term(digits, f"DECIMAL(38,{Term('', type).scale})", word).sql + "::VARCHAR"
    elif source == target == "DECIMAL" and word == "TRY_CAST":  # DuckDB 1.5 can miss an overflow between decimals
        sql += "::VARCHAR"
    elif target in REAL and source in ("DECIMAL", "DOUBLE"):  # DuckDB would round twice, or fail on overflow
        sql = f"{sql}::VARCHAR" if source == "DECIMAL" else f"coalesce(TRY_CAST({sql} AS {type}), {sql} * 'inf'::FLOAT)"
    elif source not in ("NULL", target) and not any({source, target} <= {*group} for group in PLAIN_CASTS):
        raise InputError(REFUSED.format(f"a cast from {term.type} to {type}"))
    return Term(sql, type, word)


def alike(*terms: Term) -> list[Term]:
    """Cast terms to the type in which Spark compares them."""
    common = terms[0]
    for term in terms:
        if term.kind not in RANK:
            raise InputError(REFUSED.format(f"values of type {term.type}"))
        low, common = sorted((common, term), key=lambda one: RANK.index(one.kind))
        if low.kind in ("NULL", common.type) or (low.kind == TEXT and common.kind not in NUMBERS):
            continue
        if common.kind not in NUMBERS and not {low.kind, common.kind} <= {*TIMES}:
            raise InputError(f"{WRONG}{low.type} does not go with {common.type}")
        if low.kind == TEXT or common.kind in REAL:
            common = Term("", "BIGINT" if common.kind in WHOLE else "DOUBLE")
        elif common.kind == "DECIMAL":
            scale = max(low.scale, common.scale)
            common = Term("", f"DECIMAL({max(low.digits, common.digits) + scale},{scale})")
    return [cast(term, common.type) for term in terms]


def arithmetic(sign: str, a: Term, b: Term) -> Term:
    x, y = alike(a, b)
    divisor = f"if({y.sql} = 0 AND {x.sql} IS NOT NULL, error('division by zero'), {y.sql})" if sign in "/%" else y.sql
    if x.kind != "DECIMAL":
        type = "DOUBLE" if sign == "/" else x.type
        return Term(f"{x.sql}::{type} {sign} {divisor}", type)
    # Spark sizes a decimal result by the digits of its operands, and a whole literal has only those that it needs.
    p, q = (len(whole[1]) if (whole := re.fullmatch(r"CAST\('-?(\d+)' AS \w+\)", t.sql)) else t.digits for t in (a, b))
    sizes = {"*": (p + q + 1, a.scale + b.scale), "/": (p + b.scale, max(6, a.scale + q + b.scale + 1))}
    digits, scale = sizes.get(sign, (min(p, q) if sign == "%" else max(p, q) + 1, x.scale))
    sql = f"{a.sql}::DECIMAL(38,{a.scale}) {sign} {b.sql if sign == '*' else divisor}"
    if sign == "/":  # DuckDB divides decimals as doubles. Divide their digits instead, with one more to round.
        top, bottom = (f"replace({side}::VARCHAR, '.', '')::HUGEINT" for side in (x.sql, divisor))
        sql = f"({top} * {10 ** (scale + 1)} // {bottom})::DECIMAL(38,0) * .{'0' * scale}1"
    return Term(sql, f"DECIMAL({digits + scale},{scale})")


def number(text: str) -> Term:
    whole, point, fraction = text.lstrip("-0").partition(".")
    if "e" in text.lower():
        return Term(f"'{text}'", "DOUBLE")
    if not -(2**63) <= (value := Decimal(text)) < 2**63:  # to Spark, even a null is less than such a number
        raise InputError(REFUSED.format(f"a number as large as {text}"))
    integer = INT if -(2**31) <= value < 2**31 else "BIGINT"
    return Term(f"'{text}'", f"DECIMAL({len(whole + fraction) or 1},{len(fraction)})" if point else integer)


def translate(node: Any, column: Callable[[exp.Column], Term]) -> Term:
    """Translate a node of sqlglot's tree. What no case takes is refused."""
    if isinstance(node, exp.Column):
        return column(node)
    if node.is_number and not isinstance(node.this, exp.Neg):
        return number(node.sql(comments=False))
    if isinstance(node, exp.Case):
        rest = node.args.get("default") or exp.null()
        for when in reversed(node.args["ifs"]):
            rest = exp.If(this=node.this.eq(when.this) if node.this else when.this, true=when.args["true"], false=rest)
        return translate(rest, column)
    parts = node.flatten() if isinstance(node, exp.Connector) else node.iter_expressions()
    terms = [translate(part, column) for part in parts if not isinstance(part, exp.Var | exp.DataType)]
    name, kinds = node.key + (node.args.get("position") or node.text("unit")), {term.kind for term in terms}
    match name, terms:
        case "literal" | "rawstring", []:
            return Term("'" + node.name.replace("'", "''") + "'", TEXT)
        case "null" | "boolean", []:
            return Term(node.sql(comments=False), "NULL" if name == "null" else BOOL)
        case "currentdate" | "currenttimestamp", []:  # read once, so that all batches agree
            return Term(f"to_timestamp({time.time()})", DATE if name == "currentdate" else UTC)
        case "paren", [x]:
            return x
        case "and" | "or" | "not", _ if not kinds <= {BOOL, TEXT, "NULL"}:
            raise InputError(f"{WRONG}{name.upper()} takes only conditions")
        case "and" | "or", _:  # in order, so that one test can guard the next against an error
            tests, decisive = [cast(term, BOOL).sql for term in terms], name == "or"
            guards = "".join(f"WHEN {test} = {decisive} THEN {decisive} " for test in tests[:-1])
            return Term(f"CASE {guards} ELSE {f' {name} '.join(tests)} END", BOOL)
        case "is", [x, y] if y.kind == "NULL":
            return Term(f"{x.sql} IS NULL", BOOL)
        case _, [x, y] if name in SIGNS:
            return Term(f" {SIGNS[name]} ".join(term.sql for term in alike(x, y)), BOOL)
        case "in", _ if node.expressions:
            x, *others = alike(*terms)
            return Term(f"{x.sql} IN ({', '.join(term.sql for term in others)})", BOOL)
        case "between", _ if not node.args.get("symmetric"):
            return translate(exp.and_(node.this >= node.args["low"], node.this <= node.args["high"]), column)
        case "if", [test, _, _] if test.kind in (BOOL, "NULL"):
            x, y = alike(*terms[1:])
            return Term(f"if({test.sql}, {x.sql}, {y.sql})", x.type)
        case "coalesce", _:
            return Term(f"coalesce({', '.join(term.sql for term in alike(*terms))})", alike(*terms)[0].type)
        case "concat" | "dpipe", _ if node.args.get("safe"):  # not 'it''s', which Spark's versions read differently
            return Term(" || ".join(cast(term, TEXT).sql for term in terms), TEXT)
        case "cast" | "trycast", [x] if (to := node.to.this.value) in (*NAMES, *READABLE):
            sizes = [size.name for size in node.to.expressions] or ["10"]
            type = "DECIMAL({},{})".format(*sizes, 0) if to == "DECIMAL" else NAMES.get(to, to)
            return cast(x, type, "TRY_CAST" if node.args.get("safe") else "CAST")
        case "like" | "ilike", _ if node.right.is_string and re.fullmatch(r"([^\\]|\\[\\%_])*", node.right.name):
            sides = (("{}" if name == "like" else FUNCTIONS["lower"][0]).format(cast(t, TEXT).sql) for t in terms)
            return Term((" NOT LIKE " if node.args.get("negate") else " LIKE ").join(sides) + r" ESCAPE '\'", BOOL)
        case "regexplike", [x, y] if node.right.key in ("literal", "rawstring") and re.match(SHARED, node.right.name):
            search, refused = f"regexp_matches({cast(x, TEXT).sql}, ", REFUSED.format("RLIKE over line breaks")
            return Term(f"if({search}'{ODD}'), error('{refused}'), {search}{cast(y, TEXT).sql}))", BOOL)
        case _, [x] if re.fullmatch("interval(YEAR|MONTH|WEEK|DAY|HOUR|MINUTE|SECOND)S?", name) and node.this.is_string:
            return Term(f"INTERVAL ({cast(x, INT).sql}) {node.text('unit')}", name)
        case "add" | "sub", [x, y] if x.kind in TIMES and (y.kind.startswith("interval") or kinds == {DATE, INT}):
            type = UTC if x.kind == DATE and re.search("HOUR|MINUTE|SECOND", y.kind) else x.type
            return Term(f"{x.sql} {OPERATORS[name]} {y.sql}", type)
        case _, [x, y] if name in OPERATORS and kinds <= {TEXT, "NULL", *NUMBERS} and kinds & {*NUMBERS}:
            return arithmetic(OPERATORS[name], x, y)
        case "abs" | "neg", [x] if x.kind in NUMBERS:
            return Term(f"abs({x.sql})" if name == "abs" else f"-{x.sql}", x.type)
        case "floor" | "ceil", [x] if x.kind == "DECIMAL":
            return Term(f"{name}({x.sql})", f"DECIMAL({x.digits + (x.scale > 0)},0)")
        case "floor" | "ceil", [x] if x.kind in NUMBERS:
            return Term(f"if(isnan({x.sql}), 0, {name}({x.sql}))" if x.kind in REAL else x.sql, "BIGINT")
        case "round", [x, *_] if x.kind in NUMBERS and re.fullmatch(r"\d", n := str(node.args.get("decimals") or 0)):
            if x.kind in REAL:  # the largest values have no digits left to round
                rounded = cast(cast(x, f"DECIMAL(18,{n})"), x.type)
                return Term(f"if(abs({x.sql}) < 1e{17 - int(n)}, {rounded.sql}, {x.sql})", x.type)
            scale = min(int(n), x.scale)
            return x if x.kind in WHOLE else cast(x, f"DECIMAL({x.digits + 1 + scale},{scale})")
        case "arraysize", [x] if x.type.endswith("[]") or x.type.startswith("MAP("):
            return Term(f"len({x.sql})" if x.type.endswith("[]") else f"cardinality({x.sql})", INT)
        case "arraycontains", [x, y] if x.type.endswith("[]") and (x.type == "VARCHAR[]") == (y.kind == TEXT):
            item, y = alike(Term("item", x.type[:-2]), y)
            found = f"list_transform({x.sql}, lambda item: {item.sql} = {y.sql})"
            unknown = f"{y.sql} IS NULL OR list_count({found}) < len({x.sql})"
            return Term(f"list_contains({found}, true) OR if({unknown}, NULL, false)", BOOL)
        case _ if name in FUNCTIONS:
            sql, type, *wanted = FUNCTIONS[name]
            terms += [number("2147483647")] if name == "substring" and len(terms) == 2 else []
            if len(terms) == len(wanted):
                return Term(sql.format(*(term.sql for term in map(cast, terms, wanted))), type)
    raise InputError(REFUSED.format(node.sql("spark", comments=False)))


def evaluate(sql: str, batch: pa.RecordBatch) -> pa.Array:
    with duckdb.connect(config=dict.fromkeys(SWITCHED_OFF, False) | {"threads": 1}) as db:
        db.execute("SET TimeZone = 'UTC'")
        db.create_function("full_lower", lambda text: text.lower(), [db.type(TEXT)], db.type(TEXT))
        db.create_function("full_upper", lambda text: text.upper(), [db.type(TEXT)], db.type(TEXT))
        rows = db.from_arrow(batch.rename_columns([f"c{place}" for place in range(batch.num_columns)]))
        try:
            return rows.project(sql).to_arrow_table()[0].combine_chunks()
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("Error: ")[2].partition("\n\nLINE")[0].split())
            raise InputError(cause if cause.startswith("edge_where") else f"edge_where failed: {cause}") from None


def row_filter(condition: str, schema: pa.Schema) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """Check a condition against the schema, and return a function that keeps the rows of a batch that meet it."""

    @cache
    def column(node: exp.Column) -> Term:  # by position, so that no name reaches DuckDB's parser
        sql, fields = "", schema
        for part in node.parts:
            if sql and not pa.types.is_struct(fields):
                raise InputError(REFUSED.format(f"{node.sql('spark')}, a member of what is no struct"))
            found = [place for place, name in enumerate(fields.names) if name.lower() == part.name.lower()]
            if len(found) != 1:
                cause = "is ambiguous." if found else f"is unknown.{suggest(part.name, fields.names)}"
                raise InputError(f"{WRONG}the column {node.sql('spark')} {cause}")
            sql, fields = f"struct_extract_at({sql}, {found[0] + 1})" if sql else f"c{found[0]}", fields[found[0]].type
        return Term(sql, evaluate(f"typeof({sql})", pa.RecordBatch.from_pylist([{}], schema))[0].as_py())

    try:
        tree = sqlglot.parse_one(condition, "spark", into=exp.Condition)
    except sqlglot.errors.SqlglotError as error:
        raise InputError(WRONG + str(error.__cause__ or error).splitlines()[0]) from None
    if foreign := tree.find(exp.Query, exp.Lambda, exp.Anonymous, exp.AggFunc):
        raise InputError(REFUSED.format(foreign.sql("spark", comments=False)))
    signs = [token.token_type.name for token in sqlglot.tokenize(condition, "spark")]
    if "SEMICOLON" in signs or signs.count("PLUS") > len(list(tree.find_all(exp.Add))):  # the tree omits these
        raise InputError(REFUSED.format("several statements" if "SEMICOLON" in signs else "a leading +"))
    tests = [translate(part, column) for part in (tree.flatten() if isinstance(tree, exp.And) else [tree])]
    if other := next((test.type for test in tests if test.type != BOOL), None):
        raise InputError(f"{WRONG}a value of type {other} stands where a boolean must")
    # As on Spark, a row that fails one test, even with a null, never meets an error in the next.
    mask = "CASE " + "".join(f"WHEN {test.sql} IS NOT TRUE THEN false " for test in tests) + "ELSE true END"
    evaluate(mask, pa.RecordBatch.from_pylist([], schema))
    return lambda batch: batch.filter(evaluate(mask, batch))
