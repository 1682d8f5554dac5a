import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timezone
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import cloudpickle

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.conditions import row_filter
from hybridsim_spark.runtime.spark.datasets import SparkDataset

NAN, INF = float("nan"), float("inf")
MOMENTS = ["2020-01-31 00:00", "2020-02-29 23:59:59.999999", None, "1969-12-31 12:00", "2020-01-31 10:00"] * 2
MOMENTS = [moment and datetime.fromisoformat(moment) for moment in MOMENTS]
PRICES = ["0.10", "2.50", None, "-2.50", "0", "99999999.99", "1.05", "-0.01", "3", "0.33"]
EDGES = pa.record_batch(
    {
        "id": range(10),
        "k": pa.array([1, 2, None, -7, 0, 16777217, 3, 10, 5, -1], pa.int32()),
        "tiny": pa.array([127, -128, None, 0, 1, 2, 3, 4, 5, 6], pa.int8()),
        "big": [2**53 + 1, -(2**63), None, 0, 1, 2**63 - 1, 3, 4, 5, 6],
        "w": [0.1, 2.5, None, -2.5, -0.0, NAN, 1.005, INF, 1e300, 0.285],
        "f": pa.array([0.1, 2.5, None, -0.7, -0.0, 16777216, NAN, 1.005, -INF, 0.3], pa.float32()),
        "price": pa.array([price and Decimal(price) for price in PRICES], pa.decimal128(10, 2)),
        "s": ["cites", "Straße", None, "a\\b", "50%_", " é😀\xa0 ", "", "ΟΔΟΣ İ", "${name}", "it's {0}"],
        "digits": ["1", " 02\t", None, "-7", "+0", "16777217", "3", "10", "9007199254740993", "4"],
        "mixed": ["1.5", "abc", None, "", "1e3", "1_000", "NaN", "-Infinity", " 7 ", "yes"],
        "when_text": [moment and str(moment) for moment in MOMENTS[:7]] + ["2020-01-05", "2020-01-31T10:00:00", None],
        "ok": [True, False, None, True, False] * 2,
        "day": [moment and moment.date() for moment in MOMENTS[:9]] + [date(1500, 3, 1)],
        "ts": [moment and moment.replace(tzinfo=timezone.utc) for moment in MOMENTS],
        "local": MOMENTS[::-1],
        "raw": [b"a", b"\xff", None, b"", b"a"] * 2,
        "tags": [["a", "b"], [], None, ["b", None], ["a", None]] * 2,
        "reals": pa.array([[0.1, 2.5], [NAN], None, [-0.0], [1, None]] * 2, pa.list_(pa.float32())),
        "extra": pa.array([{"a": 1}, {}, None, {"a": 2, "b": 3}, {}] * 2, pa.map_(pa.string(), pa.int32())),
        "meta": [{"Kind": "x", "in": {"n": 1}}, {"Kind": "y", "in": None}, None, {"Kind": None}, {}] * 2,
        "a.b": range(10),
        "odd \"'` name": range(10),
    }
)
# Two spaces part the conditions on a line.
SAME = r"""
ok  NOT ok  !ok  true  ok = true  ok IS TRUE  ok IS NOT FALSE  ok = 'yes'  ok AND k > 0  ok OR k > 0  ok OR NULL
k = - -1  k = 1  k == 1  k != 1  k <> 1  k <=> NULL  k <=> tiny  k = NULL  k IS NULL  K IS NOT NULL
k IS DISTINCT FROM 1  NOT k = 1 AND ok OR w > 1  k = 1 IS NULL  k IN (1, 2)  k NOT IN (1, NULL)  k IN ('1', 2)
k IN (1.0, 2.5)  s IN ('cites', "")  w IN (0, 0.1)  f IN (0.1, 2.5)  k BETWEEN 1 AND 3  w NOT BETWEEN 0 AND 1
digits BETWEEN 1 AND '5'  w = 0.1  w = 0  w > 1e308  w = w  w <=> f  w = 'NaN'  f = 0.1  f > 0.1  f <= 0.3  f = 0.1F
f = '0.1'  f = k  f = price  big = 9007199254740992.0  big = 9007199254740992D  big = -9223372036854775808  big > 1L
price = 0.1  price > 1.049  price = w  price = '0.1'  price < big  price = .33  raw = raw  raw IS NULL  digits = 2
digits > 2.5  digits = k  digits > '2'  digits = 9007199254740992  k = '1'  k < ' 3 '  w > '1.5'  s < 'a'
tiny + 1 > 127  k - 1 < 0  k * 2 = 4  k / 2 = 0.5  k % 3 = -1  1 + k % 2 * 3 = 4  -k > 0  digits + 1 = 3  w % 2 = -0.5
w * 3 = 0.3  f * 10 = 1  f + f = 0.2F  f * f = 0.09F  f / 3 = 0.1  k + 0.1 + 0.2 = 1.3  price * 3 = 0.3
price - 0.005 > 0.095  price * price > 6  big * 1.5 > 3  k <> 0 AND 10 / k > 2  k = 0 OR 10 % k = 0
if(k = 0, 0, 1 / k) > 0.4  if(ok, k, 0.5) = 0.5  coalesce(f, 1) = 0.1  CASE WHEN k > 2 THEN w WHEN ok THEN 1 END >= 1
CASE k WHEN 1 THEN 'a' WHEN '2' THEN 'b' ELSE s END < 'c'  CASE k + 1 WHEN 2 THEN true ELSE ok END  nvl(s, 'x') = 'x'
coalesce(NULL, k, price) = 1  coalesce(digits, 5) = 5  cast(price AS int) = 2  try_cast(w AS int) = -2
try_cast(f AS bigint) = 0  try_cast(k AS tinyint) IS NULL  int(ok) = 1  cast(digits AS long) = 2  digits::double > 2
cast(k AS string) = '-7'  string(ok) = 'true'  cast(w AS boolean)  cast(w AS float) = f  cast(w AS float) > 1e308
cast(k AS float) = f  double(f) = 0.1  cast(day AS string) LIKE '2020%'  w < 9 AND cast(w AS decimal(5,2)) = 1.01
cast(price AS decimal(10,1)) = 1.1  cast(price AS decimal) = 3  float(price) = f  try_cast(mixed AS int) IS NULL
try_cast(mixed AS double) > 1  try_cast(mixed AS float) < 2  try_cast(mixed AS boolean)  try_cast(s AS date) IS NULL
cast(digits AS decimal(20,1)) = 2  abs(f) < 9 AND try_cast(f AS decimal(12,10)) = 0.1000000015  s = "cites"  s = 'a\\b'
s = r'a\b'  s = 'it\'s {0}'  s = "it's {0}"  s = 'Stra\u00dfe'  s = 'c\ites'  s = '\143ites'  s LIKE 'c%'
s NOT LIKE '%e%'  s LIKE '50\%\_'  s LIKE 'a\\\\b'  s LIKE ' ___ '  s LIKE ''  k LIKE '1%'  s ILIKE 'STRA%'
s NOT ILIKE '%É%'  s ILIKE 'οδος%'  s RLIKE '^c.*s$'  s RLIKE '\\d+%'  s RLIKE '\d'  s NOT RLIKE '[a-c]{2}|é'
s RLIKE '(?i)^STRA'  s RLIKE r'a\\b'  s REGEXP '^\\s\\W.[^a]'  s RLIKE '^(?:ci|St)+?\\w*$'  s RLIKE ''
lower(s) = 'οδος i̇'  upper(s) = 'STRASSE'  upper(s) = 'CITES'  length(trim(s)) = 3  length(s) = 5  length(k) = 2
substring(s, 0, 2) = 'ci'  substring(s, 2) = 'ites'  substr(s, -2) = 'ße'  substr(s, -7, 3) = 'St'
substr(s, 2, -1) = ''  substr(s, -7, 4) = ' é'  substring(s FROM 3 FOR 1) = '😀'  substr(s, k, tiny) = ''
substr(s, -9, 2) = ''  substr(s, -9) = s  concat(s, k) = 'cites1'  s || '-' || s IS NULL  startswith(s, 'c')
endswith(s, '_')  contains(s, '\\')  contains(s, '')  abs(k) = 7  abs(w) = 2.5  abs(price) = 2.5  round(w) = -3
round(w, 2) = 1.01  round(w, 2) = 0.29  round(w, 1) = w  round(f, 1) = f  round(f, 2) = 1  round(price) = 3
round(price, 1) = 1.1  round(k, 1) = k  isnan(w)  NOT isnan(f)  isnan(k)  w < 9 AND floor(w) = -3
abs(f) < 9 AND ceil(f) = 0  floor(price) = -1  ceil(k) = k  floor(big) = 9007199254740993  day = '2020-01-31'
day = '2020-01-31 10:00:00'  day >= DATE '2020-02-01'  day = ts  day < local  day BETWEEN '1500-01-01' AND '1970-01-01'
day IN ('2020-01-31')  day = when_text  ts = when_text  local > when_text  ts > '2020-01-31'
ts = '2020-01-31T12:00:00+02:00'  ts = TIMESTAMP '2020-01-31 10:00'  ts < local  date(ts) = day
local = TIMESTAMP_NTZ '2020-01-31 10:00:00'  cast(day AS timestamp) = ts  year(day) = 1500  year(ts) = 1969
month(local) = 2  day(when_text) = 31  dayofmonth(ts) = 29  quarter(day) = 4  to_date(when_text) = day
to_date(ts) = '1969-12-31'  date_add(day, 1) = '2020-03-01'  date_sub(ts, tiny + 1) < '2020-01-01'
datediff(day, '2020-01-01') = 30  datediff(ts, local) = 0  day + INTERVAL 10 HOURS = ts
day + INTERVAL 1 DAY = '2020-02-01 10:00'  day + INTERVAL '1 week' = '2020-02-07 10:00'
local - INTERVAL 90 MINUTES < day  ts + INTERVAL -1 SECOND < day  day < current_date
ts > current_date() - INTERVAL 30 DAYS  cast(k AS decimal(12)) = 1
w < 9 AND try_cast(w / 1e6 AS decimal(7,7)) = 0.0000025  k = 1 /* why */  day + 1 = '2020-02-01'
day > current_date - 30  ts < current_timestamp()  array_contains(tags, 'a')  array_contains(tags, s)
array_contains(reals, 0.1)  array_contains(reals, 0)  array_contains(reals, f)  size(tags) = 2  size(tags) < 1
size(extra) = 1  tags IS NULL  meta IS NULL  meta.kind = 'x'  META.`in`.n IS NULL  `a.b` = 3  k * 0.5 > 1  w * 0.5 > 1
big / 2 >= 0.25  k / 2e0 > 1  k % -3 = 1  f % 2 = 0.5  round(k / 3, 2) = 0.67  ceil(price) = 1
cast(ts AS string) = '2020-01-31 10:00:00'  cast(local AS string) LIKE '%.999999'  cast(price AS string) = '0.10'
cast(price AS boolean)  cast(ok AS double) = 1  w < f  w <> w  f = 16777217  k + NULL IS NULL  price = 99999999.99D
day - INTERVAL 24 HOURS = ts  ts = '2020-01-31T10:00:00Z'  try_cast(big AS int) IS NULL  try_cast(price AS tinyint) = 2
s LIKE '%.%'  s LIKE '$_n%'  s LIKE 'it_s {0}'  CASE WHEN k = 0 THEN false WHEN 10 / k > 2 THEN true END
"""
CONDITIONS = [condition for line in SAME.strip().splitlines() for condition in line.split("  ")]


def kept(condition, batch=EDGES):
    return row_filter(condition, batch.schema)(batch)["id"].to_pylist()


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("ok", [0, 3, 5, 8]),
        ("false", []),
        ("K BETWEEN 1 AND 3 AND meta.kind IS NOT NULL", [0, 1, 6]),
        ("`a.b` = 1 OR `odd \"'`` name` = 2", [1, 2]),
        ("s = '${name}'", [8]),
        ("s = \"'; --\" OR s = '{0}'", []),
        (r"s LIKE '50\%\_'", [4]),
        ("f = 0.1", []),
        ("digits = 2", [1]),
        ("try_cast(w AS int) = 2", [1]),
        ("k / 4 = 0.5", [1]),
        ("upper(s) = 'STRASSE'", [1]),
        ("k <> 0 AND 10 / k > 4", [0, 1]),
        ("k <> 0 AND 1 / coalesce(k, 0) = 1", [0]),
        ("ts >= '2020-01-31T11:00:00+01:00'", [1, 4, 6, 9]),
    ],
)
def test_rows(condition, rows):
    assert kept(condition) == rows


def test_the_filter_travels_and_leaves_the_columns_alone():
    keep = pickle.loads(cloudpickle.dumps(row_filter("lower(s) = 'straße'", EDGES.schema)))
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(keep, [EDGES, EDGES[1:], EDGES[:2], EDGES[1:2]]))
    assert {str(batch.to_pylist()) for batch in batches} == {str(EDGES[1:2].to_pylist())}  # as text, for the NaN
    assert keep(EDGES[:0]).schema == EDGES.schema


def test_other_encodings_of_a_column():
    text = pa.array(["a", "b", None])
    batch = pa.record_batch(
        {
            "id": pa.array(range(3), pa.uint64()),
            "coded": text.dictionary_encode(),
            "long": text.cast(pa.large_string()),
            "ts": pa.array([0, 10**9, None], pa.timestamp("ns", "Asia/Tokyo")),
        }
    )
    assert kept("id - 2 < 0 AND coded = long AND ts = '1970-01-01 00:00:01'", batch) == [1]


def test_spark_is_not_imported():
    code = "import sys, hybridsim_spark.runtime.conditions; assert 'pyspark' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("kind = 1", "column kind is unknown"),
        ("meta.knd = 1", 'meta.knd is unknown. Did you mean "Kind"'),
        ("w >", ""),
        ("s = 'a", ""),
        ("", ""),
        ("w + 1", "double stands where a boolean must"),
        ("NOT k", "int32 stands where a boolean must"),
        ("day > 1", "int32 does not go with date"),
        ("false AND kind = 1", "column kind is unknown"),
        (r"s LIKE 'a\\b'", "backslash"),
    ],
)
def test_wrong_conditions(condition, cause):
    with pytest.raises(InputError, match=f"^edge_where is no condition on the edge table: .*{cause}.*$"):
        row_filter(condition, EDGES.schema)


def test_names_that_differ_only_in_case_are_ambiguous():
    batch = pa.record_batch({"id": [0], "w": [1], "W": [2]})
    assert kept("id = 0", batch) == [0]
    with pytest.raises(InputError, match="w is ambiguous"):
        kept("w = 1", batch)


@pytest.mark.parametrize(
    ("condition", "named"),
    [
        ("k IN (SELECT 1)", "SELECT 1"),
        ("ok; ok", "several statements"),
        ("hash(s) > 0", "HASH"),
        ("exists(tags, tag -> tag = 'a')", "tag"),
        ("s RLIKE '(?<=c)i'", "RLIKE"),
        ("s RLIKE '[a-z&&[^c]]'", "RLIKE"),
        ("s RLIKE s", "RLIKE"),
        ("s RLIKE 'a*+'", "RLIKE"),
        ("s = 'it''s'", "'it'"),
        ("+digits = '2'", "leading"),
        ("cast(w AS string) = '1.0E300'", "double to string"),
        ("to_date(s, 'dd/MM/yyyy') = day", "TO_DATE"),
        ("big * big * 1.0 * big > 0", r"big \* 1.0 \* big"),
        ("big < 99999999999999999999", "beyond 64 bits"),
        ("tags = tags", "values of type list"),
        ("k / 3.0 > 1", "division of decimals"),
        ("price % 1 = 0", "division of decimals"),
        ("day + INTERVAL 1 MONTH > ts", "MONTH"),
        ("day - INTERVAL '1' YEAR > ts", "YEAR"),
        ("round(w, -1) = 0", "ROUND"),
        ("ltrim(s) = s", "LTRIM"),
        ("datediff(HOUR, ts, local) = 0", "HOUR"),
    ],
)
def test_refusals(condition, named):
    with pytest.raises(InputError, match=f"^.*{named}.*Use --engine spark.$"):
        row_filter(condition, EDGES.schema)


@pytest.mark.parametrize(
    "condition",
    ["s IN (SELECT * FROM read_csv('{}'))", "EXISTS (SELECT * FROM csv.`{}`)", "read_text('{}') IS NULL", "s IN '{}'"],
)
def test_no_file_is_read(condition, tmp_path):
    (tmp_path / "kinds.csv").write_text("kind\ncites\n")
    with pytest.raises(InputError):
        row_filter(condition.format(tmp_path / "kinds.csv"), EDGES.schema)


@pytest.mark.parametrize(
    ("condition", "text", "cause"),
    [
        ("s > 1", "1.5", "cannot read '1.5' as int64"),
        ("1 / cast(s AS double) > 1", "-0.0", "divide by zero"),
        ("cast(s AS int) % 0 = 1", "1", "divide by zero"),
        ("cast(s AS int) = 16", "0x10", "cannot read"),
        ("cast(s AS int) + 1 > length(s)", "2147483647", "overflow"),
        ("try_cast(s AS date) IS NULL", "2020", "'2020'.*--engine spark"),
        ("s > DATE '2020-01-01'", "2020-1-5", "'2020-1-5'.*--engine spark"),
        ("s > TIMESTAMP_NTZ '2020-01-01'", "2020-01-31T10:00:00Z", "--engine spark"),
        ("try_cast(s AS decimal(4,1)) IS NULL", "12345", "DECIMAL.*--engine spark"),
        ("ceil(double(s)) = 0", "NaN", "CEIL.*--engine spark"),
        ("try_cast(s AS double) IS NULL", "1d", "'1d'.*--engine spark"),
        ("s RLIKE 'a$'", "a\n", "line breaks.*--engine spark"),
    ],
)
def test_errors_on_the_data(condition, text, cause):
    batch = pa.record_batch({"s": [text]})
    keep = row_filter(condition, batch.schema)
    with pytest.raises(InputError, match=cause):
        keep(batch)


def test_rows_are_those_of_spark(spark, tmp_path):
    if spark.version.startswith("3."):
        pytest.skip("the embedded engine follows Spark 4's SQL")
    pq.write_table(pa.table(EDGES), tmp_path / "edges.parquet")
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    try:
        rows = spark.read.parquet(str(tmp_path / "edges.parquet")).selectExpr(*CONDITIONS).collect()
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)
    batch = EDGES
    for place in range(len(CONDITIONS)):
        batch = batch.append_column(f"answer{place}", pa.array([row[place] for row in rows], pa.bool_()))
    agreements = [f"({condition}) <=> answer{place}" for place, condition in enumerate(CONDITIONS)]
    # All in one filter, which is quick. Only a failure tries them one by one.
    assert len(kept(" AND ".join(agreements), batch)) == 10, [one for one in agreements if len(kept(one, batch)) < 10]


def test_a_variables_name_stays_text_on_spark(spark):
    table = SparkDataset(spark.sql("select explode(array('', '$' || '{name}')) as k"))

    assert table.where("k = '${name}'").head(9).k.tolist() == ["${name}"]
