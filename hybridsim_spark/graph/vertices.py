"""Numbering the vertices, and going between ids and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hybridsim_spark.columns import find, quoted
from hybridsim_spark.errors import InputError
from hybridsim_spark.spark.stages import Stages

MOST_VERTICES = 2**31 - 1
BROADCAST_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Vertices:
    frame: DataFrame  # number, id, and the user's columns as c0, c1, ...
    names: tuple[str, ...]  # the user's names for c0, c1, ...
    size: int
    id_bytes: int  # all ids together, as text
    dotted_ids: bool  # is any id a text such as "7.0"?

    @property
    def id_type(self) -> T.DataType:
        return self.frame.schema["id"].dataType

    def alias_of(self, name: str) -> str:
        """The name in `frame` of a user's column."""
        return f"c{self.names.index(find(name, self.names, 'The vertex table'))}"

    def with_numbers(self, frame: DataFrame, *ends: str) -> DataFrame:
        """For each id column x in `ends`, add x_number, which is null where no vertex has that id."""
        for end in ends:
            known = self.frame.select(F.col("id").alias("known"), F.col("number").alias(f"{end}_number"))
            key = self._as_id(end, frame.schema[end].dataType)
            frame = frame.join(self._hinted(known), key == F.col("known"), "left").drop("known")
        return frame

    def with_ids(self, frame: DataFrame, *ends: str, show: Sequence[str] = ()) -> DataFrame:
        """For each x in `ends`, turn x_number into the id x, and add x_c0 and so on for the `show` columns."""
        for end in ends:
            shown = [F.col(self.alias_of(name)).alias(f"{end}_{self.alias_of(name)}") for name in show]
            known = self.frame.select(F.col("number").alias(f"{end}_number"), F.col("id").alias(end), *shown)
            frame = frame.join(known.hint("merge") if show else self._hinted(known), f"{end}_number", "inner")
        return frame

    def require_known(self, numbered: DataFrame, table: str, *ends: str) -> int:
        """Count the rows of a `with_numbers` table, and refuse it if it names an id that no vertex has."""
        unknown = [F.min(F.when(F.col(f"{end}_number").isNull(), _shown(end))) for end in ends]
        rows, *strangers = numbered.agg(F.count("*"), *unknown).collect()[0]
        for stranger in filter(None, strangers):
            raise InputError(f"{table} names the id {stranger}, which no vertex has. Correct or remove it.")
        return rows

    def _hinted(self, known: DataFrame) -> DataFrame:
        # Always hinted: Spark takes a Python stage's output to be as small as its input, and would broadcast it.
        allowed = self.frame.sparkSession.conf.get("spark.sql.autoBroadcastJoinThreshold") != "-1"
        return known.hint("broadcast" if allowed and self.id_bytes + 16 * self.size <= BROADCAST_BYTES else "merge")

    def _as_id(self, name: str, given: T.DataType) -> Column:
        """Read a column as ids of the vertices' type. Left to itself, Spark would find '007' equal to 7."""
        wanted = self.id_type
        if isinstance(wanted, T.IntegralType) and isinstance(given, T.IntegralType):
            return F.col(name)
        if not isinstance(wanted, T.IntegralType | T.StringType):
            return F.expr(f"try_cast({name} as {wanted.simpleString()})")
        text = f"cast({name} as string)"
        if isinstance(given, T.FloatType | T.DoubleType):
            text = f"if({name} = rint({name}), cast(try_cast({name} as bigint) as string), {text})"
        elif isinstance(wanted, T.IntegralType) or not self.dotted_ids:
            # pandas saves an integer column that has a gap as 7.0.
            text = f"if(endswith({text}, '0'), regexp_replace({text}, '^(-?[0-9]+)[.]0+$', '$1'), {text})"
        if isinstance(wanted, T.StringType):
            return F.expr(text)
        return F.expr(f"try_cast({text} as bigint)")


def rounded_id(name: str, kind: T.DataType) -> Column:
    """A floating-point id that is too large to have kept its last digits, or null."""
    if not isinstance(kind, T.FloatType | T.DoubleType):
        return F.lit(None).cast("double")
    exact_below = 2.0 ** (24 if isinstance(kind, T.FloatType) else 53)
    return F.when(~F.isnan(name) & (F.abs(F.col(name)) >= exact_below), F.col(name).cast("double"))


def _shown(name: str) -> Column:
    return F.coalesce(F.concat(F.lit('"'), F.col(name).cast("string"), F.lit('"')), F.lit("null"))


def number_vertices(table: DataFrame, id: str, columns: Sequence[str], stages: Stages) -> Vertices:
    """Number by id, so that the numbers depend on nothing but the ids themselves."""
    id, *found = (find(name, table.columns, "The vertex table") for name in (id, *columns))
    names = tuple(dict.fromkeys(found))
    kind = table.schema[id].dataType
    if not isinstance(kind, T.AtomicType):
        raise InputError(f'The id column "{id}" holds {kind.simpleString()}. Ids must be integers or text.')
    chosen = table.select(quoted(id).alias("id"), *(quoted(name).alias(f"c{i}") for i, name in enumerate(names)))
    ordered = stages.keep(chosen.orderBy("id").withColumn("place", F.monotonically_increasing_id()))

    # A place is a partition's number in the upper 31 bits, and a position within it in the lower 33.
    text = "cast(id as string)"
    missing = "id is null" + (" or isnan(id)" if isinstance(kind, T.FractionalType) else "")
    parts = (
        ordered.groupBy(F.expr("shiftright(place, 33) as part"))
        .agg(
            F.expr("count(*) as size"),
            F.expr(f"count_if({missing}) as missing"),
            F.expr("count(distinct id) as ids"),
            F.expr(f"sum(octet_length({text})) as bytes"),
            F.expr(f"bool_or({text} rlike '^-?[0-9]+[.]0+$') as dotted"),
        )
        .collect()
    )
    size = sum(part.size for part in parts)
    if not 0 < size <= MOST_VERTICES:
        raise InputError(f"The vertex table has {size:,} rows. It needs between 1 and {MOST_VERTICES:,}.")
    if nulls := sum(part.missing for part in parts):
        row = ordered.where(missing).drop("id", "place").first()
        sample = str(dict(zip(names, row or (), strict=False)))[:200]
        raise InputError(
            f'The id column "{id}" is null in {nulls:,} of the vertex rows, such as {sample}. Give each an id.'
        )
    if any(part.ids < part.size for part in parts):
        repeated, count = ordered.groupBy("id").count().where("count > 1").orderBy("id").take(1)[0]
        raise InputError(f'The id "{repeated}" is in {count} rows of the vertex table. Keep one row for each id.')

    sizes = {part.part: part.size for part in parts}
    starts = ",".join(map(str, accumulate((sizes.get(part, 0) for part in range(max(sizes))), initial=0)))
    number = F.expr(f"cast(array({starts})[cast(shiftright(place, 33) as int)] + (place & {2**33 - 1}) as int)")
    numbered = ordered.withColumn("number", number).drop("place")
    return Vertices(numbered, names, size, sum(part.bytes for part in parts), any(part.dotted for part in parts))
