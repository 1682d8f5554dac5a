"""`edge_where` without Java: an interpreter of Spark's SQL over Arrow arrays.

It gives Spark 4's answer, with ANSI on and in UTC, or an `InputError`. An array's type is the one that Spark gives
the value, so a condition is checked by evaluating it on no rows. Where Spark's rule is not matched, a function
raises `NotImplementedError` or a strict cast fails, and `evaluate` names the construct.
"""

import math
import re
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from hybridsim_spark.core.errors import InputError, suggest

WRONG = "edge_where is no condition on the edge table: "
REFUSED = "edge_where: the embedded engine cannot match Spark on {}. Use --engine spark."

TEXT, BOOL, INT, LONG, DOUBLE = pa.string(), pa.bool_(), pa.int32(), pa.int64(), pa.float64()
DATE, LOCAL, UTC = pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")
HALF_UP = "half_towards_infinity"
TYPES = {"TINYINT": pa.int8(), "SMALLINT": pa.int16(), "INT": INT, "BIGINT": LONG, "FLOAT": pa.float32()}
TYPES |= {"DOUBLE": DOUBLE, "TEXT": TEXT, "BOOLEAN": BOOL, "DATE": DATE, "TIMESTAMPNTZ": LOCAL, "TIMESTAMPTZ": UTC}
READ_AS = {pa.large_string(): TEXT, pa.string_view(): TEXT}  # the types that Spark lacks
READ_AS |= {pa.uint8(): pa.int16(), pa.uint16(): INT, pa.uint32(): LONG, pa.uint64(): pa.decimal128(20)}
DIGITS = {pa.int8(): 3, pa.int16(): 5, INT: 10, LONG: 20}  # of an integer that Spark takes as a decimal
# Named as in `pa.types`. Of two kinds that go together, the later one wins.
KINDS = ("null", "string", "integer", "decimal", "floating", "date", "timestamp", "boolean", "binary")
TIMES = ("date", "timestamp")

# All the text that Spark might read as each kind. Of this, Arrow reads the usual forms and we refuse the rest.
LEGIBLE = {
    "integer": r"[+-]?\d+",
    "decimal": r"[+-]?[\pN.][\pN.eE+-]*",
    "floating": r"(?i:[+-]?(inf|infinity|0x.*|[\d.][\d.e+-]*[df]?)|nan)|[+-]NaN",
    "boolean": r"(?i)t|true|y|yes|1|f|false|n|no|0",
    **dict.fromkeys(TIMES, r"(?is)([+-]?\d{4}|\d+:|T\d|(epoch|now|today|tomorrow|yesterday)\b).*"),
}
BLANKS = "".join(map(chr, [*range(33), 127]))
# Java alone has, or reads otherwise: flags and lookarounds, most escapes by letter, and classes within classes.
JAVA_ONLY = r"\(\?[^:]|\\[^dDwWsS\W]|\[[^]]*(\[|&&)|\[\^?]|\{(?![1-9]|0[,}])"
ODD_CHARACTERS = r"[\n\v\r\x{85}\x{2028}\x{2029}\x{17f}\x{212a}]"  # on which `.`, `$`, `\s` or `(?i)` differ


# Types and casts


def kind(type: pa.DataType) -> str:
    for name in KINDS:
        if getattr(pa.types, f"is_{name}")(type):
            return name
    raise NotImplementedError(f"values of type {type}")


def row_by_row(function: Callable[..., Any], type: pa.DataType, *arrays: pa.Array) -> pa.Array:
    """Apply a Python function, where no kernel has Spark's rule. A null argument gives a null."""
    rows = zip(*(array.to_pylist() for array in arrays), strict=True)
    return pa.array([None if None in row else function(*row) for row in rows], type)


def half_up(value: float | str, places: int) -> Decimal:
    """Spark rounds the digits that are printed, so 1.005 goes up though its double is a little less."""
    return Decimal(str(value)).quantize(Decimal(10) ** -places, ROUND_HALF_UP, Context(prec=400))


def cast(values: pa.Array, to: pa.DataType, lenient: bool = False) -> pa.Array:
    """Spark's `cast`, or its `try_cast` if lenient."""
    if values.type in (to, pa.null()):
        return values.cast(to)
    match kind(values.type), kind(to):
        case "string", _:
            return read(values, to, lenient)
        case "integer" | "decimal" | "floating", "integer":
            return to_integer(values, to, lenient)
        case "integer" | "decimal", "decimal":
            return round_decimal(values, to, HALF_UP)
        case "floating", "decimal":
            return row_by_row(partial(half_up, places=to.scale), to, values)
        case "decimal", "floating" | "boolean":  # Arrow's own cast can miss the nearest double
            return values.cast(TEXT).cast(DOUBLE if to == BOOL else to).cast(to)
        case "decimal", "string":
            return row_by_row("{:f}".format, TEXT, values)
        case "timestamp", "string":  # Spark prints no zeros at the end of a fraction
            return pc.utf8_rtrim(pc.utf8_rtrim(values.cast(LOCAL).cast(TEXT), "0"), ".")
        case "integer" | "floating" | "boolean", "integer" | "floating" | "boolean":
            return values.cast(to, safe=False)
        case ("integer" | "boolean" | "date", "string") | ("date" | "timestamp", "date" | "timestamp"):
            return values.cast(to)
    raise NotImplementedError(f"a cast from {values.type} to {to}")


def read(text: pa.Array, to: pa.DataType, lenient: bool) -> pa.Array:
    """Cast text to another type."""
    text = pc.utf8_trim(text, BLANKS)
    legible = pc.match_substring_regex(text, f"^({LEGIBLE[kind(to)]})$")
    if legible.false_count and not lenient:
        raise InputError(f"edge_where failed: cannot read '{text.filter(pc.invert(legible))[0]}' as {to}")
    text = pc.utf8_ltrim(pc.if_else(legible, text, None), "+")
    match kind(to):
        case "integer":
            return to_integer(text.cast(LONG), to, lenient)
        case "decimal":
            return row_by_row(partial(half_up, places=to.scale), to, text)
        case "boolean":
            return pc.match_substring_regex(text, "^[tTyY1]")
        case "date":  # Spark ignores whatever follows the day
            return pc.replace_substring_regex(text, "[ T].*", "").cast(DATE)
        case "timestamp" if to == UTC:  # Arrow reads text with a zone or text without, but no mixture
            zoned = pc.match_substring_regex(text, r"\d:\d\d:\d\d.*[Z+-]")
            unzoned = pc.if_else(zoned, None, text).cast(LOCAL)
            return pc.coalesce(pc.if_else(zoned, text, None).cast(UTC), unzoned.cast(UTC))
    return text.cast(to)


def to_integer(values: pa.Array, to: pa.DataType, lenient: bool) -> pa.Array:
    """Drop the fraction. What does not fit is an error, or null if lenient."""
    if values.type not in DIGITS:
        values = pc.trunc(values)
    if lenient:
        real = cast(values, DOUBLE)
        limit = 2.0 ** (to.bit_width - 1)
        fits = pc.and_(pc.greater_equal(real, -limit), pc.less_equal(real, limit - 1))
        values = pc.if_else(fits, values, None)
    return values.cast(to)


def round_decimal(values: pa.Array, to: pa.DataType, mode: str) -> pa.Array:
    roomy = values.cast(pa.decimal256(76, getattr(values.type, "scale", 0)))
    return pc.round(roomy, to.scale, mode).cast(to)


def as_decimal(type: pa.DataType) -> pa.DataType:
    return pa.decimal128(DIGITS[type]) if type in DIGITS else type


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """The type in which Spark compares values of two types."""
    low, high = sorted((a, b), key=lambda type: KINDS.index(kind(type)))
    if low in (high, pa.null()):
        return high
    match kind(low), kind(high):
        case "string", "integer":
            return LONG
        case ("string", "decimal") | (_, "floating"):
            return DOUBLE
        case _, "integer":
            return max(low, high, key=DIGITS.__getitem__)
        case _, "decimal":
            low = as_decimal(low)
            scale = max(low.scale, high.scale)
            digits = max(low.precision - low.scale, high.precision - high.scale)
            return pa.decimal128(digits + scale, scale)
        case ("string", _) | ("date", "timestamp"):
            return high
        case "timestamp", "timestamp":
            return UTC
    raise InputError(f"{WRONG}{low} does not go with {high}")


def alike(*arrays: pa.Array) -> list[pa.Array]:
    type = reduce(common_type, (array.type for array in arrays))
    return [cast(array, type) for array in arrays]


# Operators and functions, from arrays to an array


def compare(kernel: Callable[..., pa.Array], a: pa.Array, b: pa.Array) -> pa.Array:
    a, b = alike(a, b)
    if kind(a.type) != "floating":
        return kernel(a, b)
    a_nan, b_nan = pc.is_nan(a), pc.is_nan(b)  # in Spark, NaN equals itself and exceeds every number
    return pc.if_else(pc.or_(a_nan, b_nan), kernel(a_nan, b_nan), kernel(a, b))


def same(a: pa.Array, b: pa.Array) -> pa.Array:
    """`<=>`, to which two nulls are equal."""
    return pc.coalesce(compare(pc.equal, a, b), pc.and_(a.is_null(), b.is_null()))


def is_in(values: pa.Array, *choices: pa.Array) -> pa.Array:
    values, *others = alike(values, *choices)
    return reduce(pc.or_kleene, (compare(pc.equal, values, other) for other in others))


def arithmetic(operator: str, a: pa.Array, b: pa.Array) -> pa.Array:
    if a.type == DATE and b.type == INT and operator in ("add", "subtract"):
        return arithmetic(operator, a.cast(INT), b).cast(DATE)
    type = common_type(a.type, b.type)
    if kind(type) == "decimal" and operator in ("add", "subtract", "multiply"):  # exact in both, up to 38 digits
        return pc.call_function(operator, [a.cast(as_decimal(a.type)), b.cast(as_decimal(b.type))])
    if kind(type) == "decimal":
        raise NotImplementedError("division of decimals: 2.0 is a decimal, where 2 and 2e0 are not")
    if kind(type) not in ("integer", "floating"):
        raise NotImplementedError(f"arithmetic on {type}")
    a, b = alike(a, b)
    if operator == "divide":  # even of integers, the quotient is a double
        return pc.divide_checked(cast(a, DOUBLE), cast(b, DOUBLE))
    if operator == "remainder":  # it has the sign of the dividend, and fails or is null where the quotient does
        missing = pc.divide_checked(a, b).is_null()
        with np.errstate(invalid="ignore"):
            return pc.if_else(missing, None, np.fmod(a.fill_null(0), b.fill_null(1)))
    return pc.call_function(f"{operator}_checked", [a, b])


def rounded(values: pa.Array, mode: str, places: int = 0) -> pa.Array:
    """`floor`, `ceil` and `round`, by Arrow's names for their modes."""
    type = values.type
    match kind(type):
        case "integer":
            return values if mode == HALF_UP else values.cast(LONG)
        case "decimal":
            scale = min(places, type.scale)
            return round_decimal(values, pa.decimal128(type.precision - type.scale + 1 + scale, scale), mode)
        case "floating" if mode == HALF_UP:
            return row_by_row(lambda x: float(half_up(x, places)) if math.isfinite(x) else x, type, values)
        case "floating":
            return pc.round(values, 0, mode).cast(LONG)
    raise NotImplementedError(f"rounding of {type}")


def substring(text: str, position: int, length: int = 2**31 - 1) -> str:
    """Positions count from 1, or from the end if negative. Position 0 is position 1."""
    start = len(text) + position if position < 0 else max(position - 1, 0)
    return text[max(start, 0) : max(start + length, 0)]


def like(text: pa.Array, pattern: str, ignore_case: bool) -> pa.Array:
    if ignore_case:
        return like(row_by_row(str.lower, TEXT, text), pattern.lower(), ignore_case=False)
    if not re.fullmatch(r"([^\\]|\\[\\%_])*", pattern):
        raise InputError(f"{WRONG}in the pattern '{pattern}', a backslash may stand only before %, _ or another")
    parts = re.findall(r"(?s)\\?.", pattern)  # Arrow's own LIKE mistakes some escapes
    wildcards = {"%": ".*", "_": "."}
    regex = "".join(wildcards.get(part) or re.escape(part[-1]) for part in parts)
    return pc.match_substring_regex(text, f"(?s)^{regex}$")


def rlike(text: pa.Array, pattern: str) -> pa.Array:
    unescaped = re.sub(r"\\\W", "_", pattern.removeprefix("(?i)"))
    if re.search(JAVA_ONLY, unescaped):
        raise NotImplementedError("Java's own syntax")
    if pattern.startswith("(?i)") and not pattern.isascii():
        raise NotImplementedError("Java ignores the case of ASCII letters only")
    if pc.match_substring_regex(text, ODD_CHARACTERS).true_count:
        raise NotImplementedError("text with line breaks, a long s or a Kelvin sign")
    pc.match_substring_regex("", pattern)  # an empty array would not check the pattern
    return pc.match_substring_regex(text, pattern)


def array_contains(lists: pa.Array, wanted: pa.Array) -> pa.Array:
    """True if an item matches. Failing that, null if any item is null."""
    items = as_spark_reads(pc.list_flatten(lists))
    if (items.type == TEXT) != (wanted.type == TEXT):
        raise InputError(f"{WRONG}{wanted.type} does not go with {lists.type}")
    rows = np.arange(len(lists))
    owners = pa.array(np.repeat(rows, pc.list_value_length(lists).fill_null(0)))
    matches = compare(pc.equal, items, wanted.take(owners))
    found = pc.is_in(rows, owners.filter(matches))
    holds_null = pc.is_in(rows, owners.filter(matches.is_null()))
    unknown = reduce(pc.or_, [holds_null, lists.is_null(), wanted.is_null()])
    return pc.or_kleene(found, pc.if_else(unknown, None, False))


def size(values: pa.Array) -> pa.Array:
    return row_by_row(len, INT, values) if pa.types.is_map(values.type) else pc.list_value_length(values)


# By sqlglot's name: a function, and the type to which each argument is cast. None leaves an argument as it is.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "eq": (partial(compare, pc.equal), None, None),
    "neq": (partial(compare, pc.not_equal), None, None),
    "lt": (partial(compare, pc.less), None, None),
    "lte": (partial(compare, pc.less_equal), None, None),
    "gt": (partial(compare, pc.greater), None, None),
    "gte": (partial(compare, pc.greater_equal), None, None),
    "nullsafeeq": (same, None, None),
    "nullsafeneq": (lambda a, b: pc.invert(same(a, b)), None, None),
    "add": (partial(arithmetic, "add"), None, None),
    "sub": (partial(arithmetic, "subtract"), None, None),
    "mul": (partial(arithmetic, "multiply"), None, None),
    "div": (partial(arithmetic, "divide"), None, None),
    "mod": (partial(arithmetic, "remainder"), None, None),
    "neg": (pc.negate_checked, None),
    "abs": (pc.abs_checked, None),
    "floor": (partial(rounded, mode="down"), None),
    "ceil": (partial(rounded, mode="up"), None),
    "isnan": (lambda values: pc.is_nan(values).fill_null(False), DOUBLE),
    "lower": (partial(row_by_row, str.lower, TEXT), TEXT),  # Python, like Spark, knows ß and the final sigma
    "upper": (partial(row_by_row, str.upper, TEXT), TEXT),
    "trim": (partial(pc.utf8_trim, characters=" "), TEXT),
    "length": (pc.utf8_length, TEXT),
    "startswith": (partial(row_by_row, str.startswith, BOOL), TEXT, TEXT),
    "endswith": (partial(row_by_row, str.endswith, BOOL), TEXT, TEXT),
    "contains": (partial(row_by_row, str.__contains__, BOOL), TEXT, TEXT),
    "year": (lambda days: pc.year(days).cast(INT), DATE),
    "quarter": (lambda days: pc.quarter(days).cast(INT), DATE),
    "month": (lambda days: pc.month(days).cast(INT), DATE),
    "day": (lambda days: pc.day(days).cast(INT), DATE),
    "dayofmonth": (lambda days: pc.day(days).cast(INT), DATE),
    "tsordstodate": (lambda days: days, DATE),  # to_date
    "tsordsadd DAY": (partial(arithmetic, "add"), DATE, INT),  # date_add and date_sub
    "datediff": (lambda end, start: pc.days_between(start, end).cast(INT), DATE, DATE),
    "arraycontains": (array_contains, None, None),
    "arraysize": (size, None),
}


# The walk over the tree


def as_spark_reads(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_timestamp(values.type):
        return values.cast(UTC if values.type.tz else LOCAL)
    return values.cast(READ_AS[values.type]) if values.type in READ_AS else values


def column(node: exp.Column, batch: pa.RecordBatch) -> pa.Array:
    """Find a column or a member of a struct, whatever its case."""
    values = batch.to_struct_array()
    for part in node.parts:
        if not pa.types.is_struct(values.type):
            raise NotImplementedError("a member of what is no struct")
        names = [field.name for field in values.type]
        found = [place for place, name in enumerate(names) if name.lower() == part.name.lower()]
        if len(found) != 1:
            cause = "is ambiguous." if found else f"is unknown.{suggest(part.name, names)}"
            raise InputError(f"{WRONG}the column {node.sql('spark')} {cause}")
        values = pc.struct_field(values, found)
    return as_spark_reads(values)


def number(text: str) -> pa.Scalar:
    """To Spark, 1 is an integer, 1.0 a decimal and 1e0 a double."""
    if "e" in text.lower():
        return pa.scalar(float(text))
    if not -(2**63) <= Decimal(text) < 2**63:  # Spark holds even a null to be less than such a number
        raise NotImplementedError("a number beyond 64 bits")
    if "." in text:
        return pa.scalar(Decimal(text))
    return pa.scalar(int(text), INT if -(2**31) <= int(text) < 2**31 else LONG)


def named_type(node: exp.DataType) -> pa.DataType:
    if node.is_type("decimal"):
        sizes = [int(size.name) for size in node.expressions]
        return pa.decimal128(*sizes or [10])
    if node.this.value not in TYPES:
        raise NotImplementedError
    return TYPES[node.this.value]


def shifted(times: pa.Array, interval: exp.Interval, sign: int) -> pa.Array:
    """Add an interval. A date stays a date only if the unit is days or weeks."""
    unit = interval.text("unit").lower().removesuffix("s")
    if unit not in ("week", "day", "hour", "minute", "second") or kind(times.type) not in TIMES:
        raise NotImplementedError
    step = sign * timedelta(**{f"{unit}s": int(interval.name)})
    if times.type != DATE:
        return pc.add_checked(times, step)
    later = pc.add_checked(times.cast(UTC), step)
    return later.cast(DATE) if unit in ("week", "day") else later


def truth(values: pa.Array) -> pa.Array:
    if values.type not in (BOOL, pa.null()):
        raise InputError(f"{WRONG}a value of type {values.type} stands where a boolean must")
    return values.cast(BOOL)


def evaluate_where(rows: pa.Array, node: Any, batch: pa.RecordBatch) -> pa.Array:
    """Evaluate only the marked rows, so that one test can guard the next against an error. The others are null."""
    places = pc.subtract(pc.cumulative_sum(rows.cast(LONG)), 1)
    return evaluate(node, batch.filter(rows)).take(pc.if_else(rows, places, None))


def connect(node: exp.Connector, batch: pa.RecordBatch) -> pa.Array:
    """AND goes on with the rows that are not yet false, and OR with those not yet true."""
    neutral = isinstance(node, exp.And)
    kernel = pc.and_kleene if neutral else pc.or_kleene
    result = pa.repeat(neutral, len(batch))
    for operand in node.flatten():
        undecided = pc.equal(result, neutral).fill_null(True)
        result = kernel(result, truth(evaluate_where(undecided, operand, batch)))
    return result


def choose(node: exp.Case, batch: pa.RecordBatch) -> pa.Array:
    """Each branch of a CASE takes some of the rows that are left, and is null on all others."""
    left = pa.repeat(True, len(batch))
    branches = []
    for when in node.args["ifs"]:
        test = node.this.eq(when.this) if node.this else when.this
        taken = truth(evaluate_where(left, test, batch)).fill_null(False)
        branches.append(evaluate_where(taken, when.args["true"], batch))
        left = pc.and_not(left, taken)
    branches.append(evaluate_where(left, node.args.get("default") or exp.null(), batch))
    return pc.coalesce(*alike(*branches))


def interpret(node: Any, batch: pa.RecordBatch) -> pa.Array:
    """Leaves, and nodes that choose how their operands are evaluated. All others go to `call`."""
    match node:
        case exp.Column():
            return column(node, batch)
        case exp.Literal() | exp.Neg(this=exp.Literal()) if node.is_number:
            return pa.repeat(number(node.sql(comments=False)), len(batch))
        case exp.Literal() | exp.RawString() | exp.Boolean() | exp.Null():
            return pa.repeat(node.this, len(batch))
        case exp.And() | exp.Or():
            return connect(node, batch)
        case exp.Case():
            return choose(node, batch)
        case exp.If() if node.args.get("false"):
            return choose(exp.case().when(node.this, node.args["true"]).else_(node.args["false"].copy()), batch)
        case exp.Between() if not node.args.get("symmetric"):
            return evaluate(exp.and_(node.this >= node.args["low"], node.this <= node.args["high"]), batch)
        case exp.Add(right=exp.Interval()) | exp.Sub(right=exp.Interval()):
            return shifted(evaluate(node.left, batch), node.expression, 1 if isinstance(node, exp.Add) else -1)
        case exp.Func() | exp.Binary() | exp.Unary() | exp.In():
            parts = [part for part in node.iter_expressions() if not isinstance(part, exp.Var | exp.DataType)]
            return call(node, [evaluate(part, batch) for part in parts])
    raise NotImplementedError


def call(node: Any, arguments: list[pa.Array]) -> pa.Array:
    """Apply an operator or a function to the values of its arguments."""
    variant = node.text("unit") or node.args.get("position")  # so that ltrim is not taken for trim
    name = f"{node.key} {variant}" if variant else node.key
    match name, arguments:
        case "paren", [values]:
            return values
        case "not", [values]:
            return pc.invert(truth(values))
        case "is", [values, other]:
            return values.is_null() if other.type == pa.null() else same(truth(values), other)
        case "in", _ if node.expressions:
            return is_in(*arguments)
        case "coalesce", _:
            return pc.coalesce(*alike(*arguments))
        case "cast" | "trycast", [values]:  # sqlglot calls both "trycast", and marks the real one as safe
            return cast(values, named_type(node.to), lenient=bool(node.args.get("safe")))
        case "round", [values, *_] if (places := str(node.args.get("decimals") or 0)).isdigit():
            return rounded(values, HALF_UP, int(places))
        case "concat" | "dpipe", _ if node.args.get("safe"):  # not 'it''s', which Spark's versions read differently
            return pc.binary_join_element_wise(*(cast(values, TEXT) for values in arguments), "")
        case "substring", [text, *bounds] if bounds:
            return row_by_row(substring, TEXT, cast(text, TEXT), *(cast(bound, INT) for bound in bounds))
        case "like" | "ilike", [text, _] if node.right.is_string:
            matches = like(cast(text, TEXT), node.right.name, ignore_case=name == "ilike")
            return pc.invert(matches) if node.args.get("negate") else matches
        case "regexplike", [text, _] if node.right.key in ("literal", "rawstring"):
            return rlike(cast(text, TEXT), node.right.name)
    if name not in FUNCTIONS:
        raise NotImplementedError
    function, *types = FUNCTIONS[name]
    if len(types) != len(arguments):  # such as to_date with a format
        raise NotImplementedError
    return function(*(cast(values, to) if to else values for values, to in zip(arguments, types, strict=True)))


def evaluate(node: Any, batch: pa.RecordBatch) -> pa.Array:
    """The value of a node of sqlglot's tree, for each row of the batch."""
    try:
        return interpret(node, batch)
    except InputError:
        raise
    except (NotImplementedError, ValueError, ArithmeticError, pa.ArrowException) as error:
        construct = node.sql("spark", comments=False)
        if str(error) in ("overflow", "divide by zero"):  # Spark fails on these too
            raise InputError(f"edge_where failed: {error} in {construct}") from None
        raise InputError(REFUSED.format(f"{construct} ({error})" if str(error) else construct)) from None


def parse(condition: str) -> Any:
    try:
        tree = sqlglot.parse_one(condition, "spark", into=exp.Condition)
    except sqlglot.errors.SqlglotError as error:
        raise InputError(WRONG + str(error.__cause__ or error).splitlines()[0]) from None
    # The tree omits a semicolon, and a leading +, with which Spark turns text into a number.
    tokens = [token.token_type.name for token in sqlglot.tokenize(condition, "spark")]
    if "SEMICOLON" in tokens:
        raise InputError(REFUSED.format("several statements"))
    if tokens.count("PLUS") > len(list(tree.find_all(exp.Add))):
        raise InputError(REFUSED.format("a leading +"))
    now = exp.Literal.string(datetime.now(timezone.utc).isoformat())  # read once, so that all batches agree
    for clock in list(tree.find_all(exp.CurrentDate, exp.CurrentTimestamp)):
        clock.replace(exp.cast(now, "date" if isinstance(clock, exp.CurrentDate) else "timestamptz"))
    return tree


def row_filter(condition: str, schema: pa.Schema) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """Check a condition against the schema, and return a function that keeps the rows of a batch that meet it."""
    tree = parse(condition)
    tests = list(tree.flatten()) if isinstance(tree, exp.And) else [tree]

    def keep(batch: pa.RecordBatch) -> pa.RecordBatch:
        for test in tests:  # as on Spark, a row that fails one, even with a null, never meets an error in the next
            batch = batch.filter(truth(evaluate(test, batch)))
        return batch

    keep(pa.RecordBatch.from_pylist([], schema))
    return keep
