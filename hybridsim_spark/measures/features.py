"""Any form of set, vector or text content, as dense vectors or as bags of weighted tokens."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Literal

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hybridsim_spark.columns import steady
from hybridsim_spark.errors import InputError
from hybridsim_spark.kernels.bags import Bags
from hybridsim_spark.measures.base import (
    NOT_FINITE,
    NULL_UNDER_DISTANCE,
    Corpus,
    Fitted,
    Form,
    Measure,
    Survey,
    flatten,
    not_finite,
    rectangle,
)
from hybridsim_spark.measures.scorer import Content, Scorer
from hybridsim_spark.measures.text import Tokeniser, language_of, stop_words_of
from hybridsim_spark.settings import setting

TF = {"raw": "f", "log": "1 + ln(f)", "sqrt": "sqrt(f)", "binary": "1D"}
IDF = {
    "none": "1D",
    "log": "ln(n / holders)",
    "bm25": "greatest(0D, ln((n - holders + 0.5D) / (holders + 0.5D)))",
}


@dataclass(frozen=True)
class Features:
    """Content as `weights`, and as `tokens` unless it is dense. Tokens without weights count 1 each."""

    survey: Survey

    @property
    def frame(self) -> DataFrame:
        return self.survey.frame

    @property
    def dense(self) -> bool:
        return "tokens" not in self.frame.columns

    @property
    def width(self) -> int:
        """The length of the vectors, or 0 if the content is no vector."""
        return self.survey.found.longest.width if self.survey.found.longest else 0

    @property
    def signed(self) -> bool:
        return bool(self.survey.found.signed)

    @property
    def entries(self) -> int:
        return self.survey.found.entries

    def replaced(self, frame: DataFrame, **found: Any) -> "Features":
        row = T.Row(**(self.survey.found.asDict() | found))
        return Features(replace(self.survey, frame=frame, found=row))

    def as_bags(self) -> "Features":
        """A dense vector's tokens are its positions."""
        return self.replaced(self.frame.withColumn("tokens", F.expr(_POSITIONS))) if self.dense else self

    def fitted(self, scorer: Scorer, *, as_sets: bool = False, unit: bool = False) -> Fitted:
        packer = Packer(self.width, as_sets, unit)
        return self.survey.packed_by(
            packer, scorer, *(name for name in ("tokens", "weights") if name in self.frame.columns)
        )


_POSITIONS = "if(size(weights) > 0, sequence(0L, size(weights) - 1L), array())"


@dataclass(frozen=True)
class Packer:
    width: int
    as_sets: bool = False
    unit: bool = False

    def __call__(self, batch: pa.RecordBatch) -> Content:
        if "tokens" not in batch.schema.names:
            vectors = rectangle(batch["weights"], self.width)
            return unit_rows(vectors) if self.unit else vectors
        weights = flatten(batch["weights"])[1] if "weights" in batch.schema.names else None
        bags = Bags.build(*flatten(batch["tokens"]), weights, as_sets=self.as_sets)
        return bags.unit() if self.unit else bags


def unit_rows(vectors: Content) -> Content:
    lengths = (vectors**2).sum(axis=1, keepdims=True) ** 0.5
    return vectors / (lengths + (lengths == 0))


@dataclass(frozen=True)
class TokenMeasure(Measure):
    """A measure of sets or vectors."""

    lists: Literal["tokens", "vector"] = setting("tokens", "what a list of integers is")
    separator: str | None = setting(None, "split text at this, rather than into words")
    shingles: int = setting(1, "take runs of this many words as tokens", within=(1, 32))
    stop_words: str | None = setting(None, "drop the commonest words of this language")

    forms = frozenset(Form) - {Form.NONE, Form.RECORD, Form.OTHER}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stop_words:
            language_of(self.stop_words)

    def reads_as_text(self, column: str) -> bool:
        return bool(self.separator)

    def tokeniser(self) -> Tokeniser:
        return Tokeniser(
            self.separator, self.shingles, stop_words_of(self.stop_words) if self.stop_words else frozenset()
        )

    def features(self, corpus: Corpus, *, positive: bool = False, as_sets: bool = False) -> Features:
        """Read and check the content. With `positive`, a negative weight is a fault."""
        frame = self._read(corpus, corpus.frame)
        weighted = "weights" in frame.columns
        entries = f"greatest(0, size({'weights' if weighted else 'tokens'}))"
        faults = [("missing", NULL_UNDER_DISTANCE)] if self.is_distance else []
        if weighted:
            faults.append((not_finite("weights"), NOT_FINITE))
        if weighted and positive:
            faults.append(("array_min(weights) < 0", "has a negative weight, which has no log or root. Use tf=raw"))
        width = "if(width > 0, struct(width, id), null)" if "width" in frame.columns else "null"
        nonzero = "greatest(0, size(array_remove(weights, 0D)))" if weighted else entries
        survey = corpus.survey(
            frame,
            size=f"16 + {nonzero} * 4" if as_sets else f"16 + {entries} * {12 if 'tokens' in frame.columns else 8}",
            empty=f"{nonzero} = 0",
            faults=faults,
            entries=F.expr(f"sum({nonzero})"),
            signed=F.expr("bool_or(array_min(weights) < 0)" if weighted else "false"),
            shortest=F.expr(f"min({width})"),
            longest=F.expr(f"max({width})"),
            hollow=F.expr("min(if(coalesce(width, 0) <= 0, id, null))" if "width" in frame.columns else "null"),
        )
        require_one_width(survey, corpus, allow_empty=not self.is_distance)
        return Features(survey)

    def shared(self, corpus: Corpus, fitted: Fitted, first: int, second: int) -> dict[str, float]:
        spelled = self._read(corpus, corpus.frame.where(F.col("number") == first))
        if "terms" not in spelled.columns:
            return {}
        tokens, terms = spelled.select("tokens", "terms").collect()[0]
        names = dict(zip(tokens or (), terms or (), strict=True))
        one, other = (
            self._weights(fitted.frame.where(F.col("number") == number).collect()[0]) for number in (first, second)
        )
        return {names[token]: one[token] * other[token] for token in one.keys() & other.keys()}

    def _weights(self, row: T.Row) -> dict[int, float]:
        totals: dict[int, float] = defaultdict(float)
        for token, weight in zip(row.tokens or (), row.asDict().get("weights") or repeat(1.0), strict=False):
            totals[token] += weight
        return {
            token: weight if isinstance(self, WeightedMeasure) else 1.0 for token, weight in totals.items() if weight
        }

    def _read(self, corpus: Corpus, frame: DataFrame) -> DataFrame:
        """Select number, id, `missing`, and whichever of tokens, their terms, weights and width the form has."""
        form, names = corpus.form, corpus.columns
        if form not in (Form.TEXT, Form.TEXTS) and (self.separator or self.shingles > 1 or self.stop_words):
            raise InputError(f"separator, shingles and stop_words work on text, and {corpus.title} is {form.value}.")
        value = names[0]
        if form in (Form.TEXT, Form.TEXTS):
            frame, value = corpus.stages.keep(_tokenised(frame, names, self.tokeniser())), "words"
        elif form is Form.NUMBERS:
            value = f"array({', '.join(f'double({name})' for name in names)})"
        elif form is Form.ML_VECTOR:
            frame = frame.withColumn(value, F.unwrap_udt(F.col(value)))
        columns = _columns(frame, value, Form.VECTOR if form is Form.INTEGERS and self.lists == "vector" else form)
        return frame.selectExpr("number", "id", f"{value} is null as missing", *columns)


def require_one_width(survey: Survey, corpus: Corpus, *, allow_empty: bool) -> None:
    found = survey.found
    if not found.longest:
        return
    width, id = (0, found.hollow) if found.hollow is not None and not allow_empty else found.shortest
    if width != found.longest.width:
        raise InputError(
            f'The vectors in {corpus.title} differ in length: vertex "{id}" has {width} numbers and vertex '
            f'"{found.longest.id}" has {found.longest.width}. Give all the same length.'
        )


def _columns(frame: DataFrame, value: str, form: Form) -> list[str]:
    match form:
        case Form.TEXT | Form.TEXTS | Form.TOKENS:
            return _terms(f"array_compact({value})", hashed=True)
        case Form.INTEGERS:
            return _terms(f"array_compact({value})", hashed=False)
        case Form.MAP:
            return [
                *_terms(f"map_keys({value})", hashed=True),
                f"cast(map_values({value}) as array<double>) as weights",
            ]
        case Form.ML_VECTOR:
            columns = [f"{value}.values as weights", f"coalesce({value}.size, size({value}.values)) as width"]
            if frame.where(f"{value}.type = 0").isEmpty():  # type 0 is sparse
                return columns
            positions = _POSITIONS.replace("weights", f"{value}.values")
            return [*columns, f"coalesce(cast({value}.indices as array<bigint>), {positions}) as tokens"]
    return [f"cast({value} as array<double>) as weights", f"size({value}) as width"]


def _terms(terms: str, *, hashed: bool) -> list[str]:
    tokens = f"transform({terms}, term -> xxhash64(term))" if hashed else f"cast({terms} as array<bigint>)"
    return [f"{tokens} as tokens", f"cast({terms} as array<string>) as terms"]


def _tokenised(frame: DataFrame, names: list[str], tokeniser: Tokeniser) -> DataFrame:
    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            rows = zip(*(batch[name].to_pylist() for name in names), strict=True)
            texts = ([text for text in row if text is not None] for row in rows)
            words = [tokeniser((tokeniser.separator or " ").join(row)) if row else None for row in texts]
            columns = [batch["number"], batch["id"], pa.array(words, pa.list_(pa.string()))]
            yield pa.RecordBatch.from_arrays(columns, ["number", "id", "words"])

    texts = frame.select("number", "id", *(F.col(name).cast("string") for name in names))
    return texts.mapInArrow(
        run, T.StructType([*texts.schema.fields[:2], T.StructField("words", T.ArrayType(T.StringType()))])
    )


@dataclass(frozen=True)
class WeightedMeasure(TokenMeasure):
    """A measure of vectors, in which a token weighs tf × idf."""

    tf: Literal["raw", "log", "sqrt", "binary"] = setting("raw", "the weight of a token that occurs f times")
    idf: Literal["none", "log", "bm25"] = setting("none", "how much more a rare token weighs")

    def weighted(self, corpus: Corpus, *, standardize: bool = False) -> Features:
        features = self.features(corpus, positive=self.tf in ("log", "sqrt"))
        if self.tf == "raw" and self.idf == "none" and not standardize:
            return features
        frame = corpus.stages.keep(self._reweigh(features.as_bags().frame, corpus.vertices.size, features, standardize))
        # 1 + ln f is negative for a weight under 1/e.
        return features.replaced(
            frame, signed=features.signed or (self.tf == "log" and "weights" in features.frame.columns)
        )

    def _reweigh(self, bags: DataFrame, size: int, features: Features, standardize: bool) -> DataFrame:
        weights = "weights" if "weights" in bags.columns else "array_repeat(1D, size(tokens)) as weights"
        terms = (
            bags.selectExpr("number", "bytes", "tokens", weights)
            .selectExpr("number", "bytes", "inline_outer(arrays_zip(tokens, weights))")
            .groupBy("number", "bytes", F.col("tokens").alias("token"))
            .agg(F.expr("sum(weights) as f"))
            .withColumn("tf", F.expr(f"if(f != 0, {TF[self.tf]}, 0D)"))
        )
        factors = (
            terms.where("f != 0")
            .groupBy("token")
            .agg(
                F.expr("double(count(*)) as holders"),
                F.expr("avg(tf) as mean"),
                F.expr("var_pop(tf) as spread"),
            )
            .withColumn("n", F.lit(float(size)))
            .withColumn("factor", F.expr(IDF[self.idf]))
        )
        if standardize:
            # The variance over all vertices, from that over the holders: the others have a 0 there.
            deviation = F.expr("sqrt(holders / n * (spread + (1 - holders / n) * mean * mean))")
            factors = factors.withColumn("factor", F.when(deviation * F.col("factor") > 0, 1 / steady(deviation)))
        weighed = terms.join(factors.select("token", "factor").hint("merge"), "token", "left")
        entry = "if(token is null, null, struct(token, tf * coalesce(factor, 0D) as weight))"
        rows = weighed.groupBy("number", "bytes").agg(F.expr(f"sort_array(collect_list({entry})) as entries"))
        tokens = [] if features.dense else ["entries.token as tokens"]
        return rows.selectExpr("number", "bytes", "entries.weight as weights", *tokens)
