"""Any form of set, vector or text content, as dense vectors or as bags of weighted tokens."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, offsets, positions_in
from hybridsim_spark.core.arrow import NUMBER, entries_of, flatten, lists
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.hashing import hashed
from hybridsim_spark.core.settings import setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures import vocabulary
from hybridsim_spark.measures.base import Cells, Encoder, Form, Measure, Parsed, Source, Statistics, Survey
from hybridsim_spark.measures.integers import Expectation, meaning_of_lists
from hybridsim_spark.measures.products import as_columns, rectangle
from hybridsim_spark.measures.scorer import Space
from hybridsim_spark.measures.text import Tokeniser, language_of, stop_words_of
from hybridsim_spark.runtime.storage import Part, StoredTable

TEXT_OPTIONS = ("separator", "shingles", "ngrams", "fold_accents", "stop_words")
PRINTED_VECTOR = rf"^\s*([\w.]*[(\[{{<]+\s*)?{NUMBER}([,;|\s]+{NUMBER})+\s*([)\]}}>][^\n]{{0,30}})?\s*$"

TF: dict[str, Callable[[Floats], Floats]] = {
    "raw": lambda f: f,
    "log": lambda f: 1 + np.log(f),
    "sqrt": np.sqrt,
    "binary": np.ones_like,
}
IDF = {
    "none": lambda n, holders: np.ones(len(holders)),
    "log": lambda n, holders: np.log(n / np.minimum(holders, n)),
    "bm25": lambda n, holders: np.log(np.maximum(1, (n - holders + 0.5) / (holders + 0.5))),
}


class Entries(NamedTuple):
    """Rows of content, with repeats and zeros."""

    bounds: Ints
    terms: pa.Array | None  # what the tokens stand for; None for the positions of a vector
    weights: Floats | None
    widths: Ints | None = None  # of vectors

    @property
    def tokens(self) -> Ints:
        if self.terms is None:
            return np.arange(self.bounds[-1]) - np.repeat(self.bounds[:-1], np.diff(self.bounds))
        return self.terms.to_numpy().astype(np.int64) if pa.types.is_integer(self.terms.type) else hashed(self.terms)


@dataclass(frozen=True)
class TokenMeasure(Measure):
    """A measure of sets or vectors."""

    lists: Literal["auto", "tokens", "vector"] = setting("auto", "what a list of integers is")
    separator: str | None = setting(None, "split text at this, rather than into words")
    shingles: int = setting(1, "take runs of this many words as tokens", within=(1, 32))
    ngrams: int | None = setting(None, "take runs of this many characters as tokens", within=(1, 32))
    fold_accents: bool = setting(False, "take café as cafe")
    stop_words: str | None = setting(None, "drop the commonest words of this language")
    # Settled:
    stop_list: tuple[str, ...] = setting((), "")
    dense: bool = setting(False, "")

    forms = frozenset(Form) - {Form.NONE, Form.RECORD, Form.OTHER}
    takes_dense: ClassVar[bool] = True  # or is a vector a bag of its positions?
    takes_weights: ClassVar[bool] = True
    tf, idf, standardize = "raw", "none", False  # unless a subclass makes them options

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stop_words:
            language_of(self.stop_words)
        self._tokeniser()

    def reads_as_text(self, column: str) -> bool:
        return any(getattr(self, option) != getattr(TokenMeasure, option) for option in TEXT_OPTIONS)

    @property
    def expects(self) -> Expectation:
        """What choosing this measure says of a list of integers."""
        return "vector" if self.distance else "either" if self.takes_weights and self.idf == "none" else "tokens"

    def settled(self, source: Source, corpus: Corpus) -> "TokenMeasure":
        form = source.form
        if form not in (Form.TEXT, Form.TEXTS) and (self._tokeniser() != Tokeniser() or self.stop_words):
            raise InputError(
                f"separator, shingles, ngrams, fold_accents and stop_words work on text, and {source.title} "
                f"is {form.value}."
            )
        meaning = self.lists
        if form is Form.INTEGERS and meaning == "auto":
            meaning = meaning_of_lists(corpus, source.names[0], self.expects)
        dense = form in (Form.VECTOR, Form.NUMBERS) or (form is Form.INTEGERS and meaning == "vector")
        if form is Form.ML_VECTOR:
            look = partial(_all_dense, corpus.vertices.alias_of(source.names[0]))
            dense = all(corpus.runner.map("look for sparse vectors", look, corpus.vertices.rows.parts))
        stop_list = tuple(sorted(stop_words_of(self.stop_words))) if self.stop_words else ()
        return replace(self, lists=meaning, dense=dense and self.takes_dense, stop_list=stop_list)

    def parse(self, cells: Cells) -> Parsed:
        """Return `weights` and, unless they are dense, the ascending 64-bit `tokens`. Repeats are added up."""
        entries = self.entries(cells)
        bounds, _, weights, widths = entries
        if weights is not None:
            cells.require_finite(bounds, weights)
        if self.dense and not self.reweighs:
            assert widths is not None
            rows = pa.record_batch({"weights": lists(bounds, weights)})
            filled = np.zeros(len(rows), bool)
            filled[widths > 0] = np.logical_or.reduceat(weights != 0, bounds[:-1][widths > 0])
            return Parsed(rows, widths * filled, widths=widths)

        columns, tokens = pd.factorize(entries.tokens, sort=True)
        values: Floats = np.ones(len(columns)) if weights is None else weights.astype(np.float64)
        counts = sparse.csr_array(
            (values, columns.astype(np.int32), bounds.astype(np.int32)), (len(cells.ids), len(tokens))
        )
        counts.sum_duplicates()
        counts.eliminate_zeros()
        if self.tf in ("log", "sqrt"):
            fault = "has a negative weight, which has no log or root. Use tf=raw"
            cells.refuse_entries(counts.indptr, counts.data < 0, fault)
        values = TF[self.tf](counts.data)
        found = {"tokens": tokens[counts.indices]} | ({"weights": values} if self.takes_weights else {})
        return Parsed(
            pa.record_batch({name: lists(counts.indptr, column) for name, column in found.items()}),
            np.diff(counts.indptr),
            12 if self.takes_weights else 4,
            widths,
            vocabulary.tally(tokens, counts.indices, values if self.standardize else None),
            {"negative": int((values < 0).sum()), "printed": self._printed_vectors(cells)},
        )

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        if survey.sums.get("printed", 0) > (survey.size - survey.empty) / 2:
            raise InputError(
                f"{survey.source.title} is text that holds lists of numbers, which would be compared as words. "
                "Store it as an array of floats, or if they are tags, give the option separator."
            )
        counted = survey.size - int(survey.sums.get("blank", 0) if self.standardize else 0)
        values = {
            "vertices": earlier.values["vertices"] if earlier else counted,
            "width": survey.width if self.dense or survey.vocabulary is None else len(survey.vocabulary),
            "entries": survey.entries / survey.size,
            "longest": survey.longest,
            "signed": bool(survey.sums.get("negative")),
        }
        tables = {} if survey.vocabulary is None else {"vocabulary": survey.vocabulary}
        if earlier and self.reweighs:
            known = Weighting(self, earlier), Weighting(self, Statistics(values, tables))
            kept = corpus.runner.call("keep the weights", _with_kept_factors, *known)
            tables = {"vocabulary": StoredTable.of([kept])}
        return Statistics(values, tables)

    def encoder(self, statistics: Statistics) -> Encoder | None:
        return Weighting(self, statistics) if statistics.tables else None

    def space(self, statistics: Statistics) -> Space:
        width, entries = statistics.values["width"], statistics.values["entries"]
        if self.dense:
            return Space("points", width, width)
        return Space("tokens" if self.takes_weights else "sets", width, entries, statistics.tables["vocabulary"])

    def shared(self, pair: Cells, statistics: Statistics) -> dict[str, float]:
        entries = self.entries(pair)
        if entries.terms is None or entries.widths is not None:
            return {}
        weighting = Weighting(self, statistics)
        rows = weighting.matrix(self.parse(pair).rows)
        both = rows[[0]].multiply(rows[[1]]).tocoo()
        terms = dict(zip(entries.tokens.tolist(), entries.terms.to_pylist(), strict=True))
        return {str(terms[token]): float(x) for token, x in zip(weighting.tokens[both.col], both.data, strict=True)}

    @property
    def reweighs(self) -> bool:
        return self.tf != "raw" or self.idf != "none" or self.standardize

    def factors(self, vertices: int, tokens: pa.RecordBatch) -> Floats:
        """What each token's weight is multiplied by, from its tally."""
        holders = tokens["holders"].to_numpy()
        factors = IDF[self.idf](vertices, holders)
        if not self.standardize:
            return factors
        # The variance over all vertices, from that over the holders: the others have a 0 there.
        others = holders * np.maximum(0, 1 - holders / vertices) * tokens["mean"].to_numpy() ** 2
        deviations = np.sqrt((tokens["spread"].to_numpy() + others) / vertices)
        varies = (deviations > 1e-14 * abs(tokens["mean"].to_numpy())) & (factors > 0)
        return np.divide(1, deviations, out=np.zeros(len(holders)), where=varies)

    def _printed_vectors(self, cells: Cells) -> int:
        """Count the texts that are a vector, printed in any way. Whole, positive numbers may be ids."""
        if cells.source.form not in (Form.TEXT, Form.TEXTS) or self.separator or self.ngrams:
            return 0
        lists = (text.filter(pc.match_substring_regex(text, PRINTED_VECTOR)) for text in map(_text, cells.columns))
        return max(pc.match_substring_regex(found, r"\d\.|\.\d|(^|[^\d])-\d").true_count for found in lists)

    def _tokeniser(self) -> Tokeniser:
        return Tokeniser(self.separator, self.shingles, frozenset(self.stop_list), self.ngrams, self.fold_accents)

    def entries(self, cells: Cells) -> Entries:
        form, column = cells.source.form, cells.columns[0]
        if form in (Form.TEXT, Form.TEXTS):
            column = self._tokeniser().tokens(joined_text(cells.columns, self.separator or " "))
        elif form is Form.NUMBERS:
            column = as_vectors(cells.columns)
        if self.is_distance:
            cells.refuse_nulls(column.is_null())
        if form is Form.MAP:
            pairs = entries_of(column)
            keys, weights = pairs.flatten().flatten()
            return Entries(_bounds(pairs), keys, _floats(weights))
        if form is Form.ML_VECTOR:
            entries = _ml_entries(column)
            # After a refresh, there may be sparse ones among vectors that were settled as dense.
            if not self.dense or np.all(entries.widths == np.diff(entries.bounds)):
                return entries
            column, form = ml_as_lists(column), Form.VECTOR
        bounds, values = _bounds(column), column.flatten()
        if form in (Form.VECTOR, Form.NUMBERS) or (form is Form.INTEGERS and self.lists == "vector"):
            return Entries(bounds, None, _floats(values), np.diff(bounds))
        if form is Form.INTEGERS and pa.types.is_floating(values.type):  # only a query's can be
            fault = "has a number that is not whole, and the index takes its integers as tokens. Give whole numbers"
            cells.refuse(np.diff(bounds) > 0, f"{fault}, or make the index with the option lists=vector")
        if values.null_count:
            bounds, values = offsets(np.asarray(values.is_valid()))[bounds], values.drop_null()
        return Entries(bounds, values, None)


def _text(column: pa.Array) -> pa.Array:
    return column.cast(pa.string())


def joined_text(columns: list[pa.Array], separator: str) -> pa.Array:
    """Join text columns row by row, without their nulls. A row of nothing but nulls is null."""
    text, *others = map(_text, columns)
    for other in others:
        text = pc.coalesce(pc.binary_join_element_wise(text, other, separator), text, other)
    return text


def as_vectors(columns: list[pa.Array]) -> pa.ListArray:
    """Put numeric columns side by side, with NaN for null."""
    return as_columns(np.column_stack([_floats(column).astype(np.float64) for column in columns]))["weights"]


def _bounds(column: pa.Array) -> Ints:
    return offsets(column.value_lengths().fill_null(0).to_numpy())


def _floats(values: pa.Array) -> Floats:
    """In float32 where that loses nothing, with NaN for null."""
    narrow = values.type == pa.float32() or (pa.types.is_integer(values.type) and values.type.bit_width <= 16)
    return values.cast(pa.float32() if narrow else pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _ml_entries(column: pa.StructArray) -> Entries:
    kinds, sizes, indices, values = column.flatten()
    entries = Entries(_bounds(values), None, _floats(values.flatten()))
    lengths, is_sparse = np.diff(entries.bounds), np.asarray(pc.equal(kinds, 0).fill_null(False))
    positions = entries.tokens
    positions[np.repeat(is_sparse, lengths)] = flatten(indices.filter(is_sparse))[1]
    return entries._replace(terms=pa.array(positions), widths=np.where(is_sparse, sizes.fill_null(0), lengths))


def ml_as_lists(column: pa.StructArray) -> pa.ListArray:
    """Spark ML vectors, with their zeros written out."""
    entries = _ml_entries(column)
    assert entries.widths is not None
    bounds = offsets(entries.widths)
    values = np.zeros(bounds[-1])
    values[np.repeat(bounds[:-1], np.diff(entries.bounds)) + entries.tokens] = entries.weights
    return pa.ListArray.from_arrays(bounds.astype(np.int32), values, mask=column.is_null())


def _all_dense(alias: str, part: Part) -> bool:
    return not pc.any(pc.equal(part.read()[alias].flatten()[0], 0)).as_py()  # 0 is sparse


@dataclass(frozen=True)
class WeightedMeasure(TokenMeasure):
    """A measure of vectors, in which a token weighs tf × idf."""

    tf: Literal["raw", "log", "sqrt", "binary"] = setting("raw", "the weight of a token that occurs f times")
    idf: Literal["none", "log", "bm25"] = setting("none", "how much more a rare token weighs")


@dataclass(frozen=True)
class Weighting:
    """Numbers the tokens of parsed rows by the vocabulary, and applies their factors."""

    measure: TokenMeasure
    statistics: Statistics

    @cached_property
    def tally(self) -> pa.RecordBatch:
        table = self.statistics.tables["vocabulary"]
        return table.slice(range(len(table)))

    @cached_property
    def tokens(self) -> Ints:
        return self.tally["token"].to_numpy()

    @cached_property
    def factors(self) -> Floats:
        if "factor" in self.tally.schema.names:
            return self.tally["factor"].to_numpy()
        return self.measure.factors(self.statistics.values["vertices"], self.tally)

    def matrix(self, parsed: pa.RecordBatch) -> Matrix:
        """Tokens that the vocabulary lacks get the columns past its end, and these rows are their only holders."""
        width = self.statistics.values["width"]
        if "tokens" not in parsed.schema.names:
            return rectangle(parsed["weights"], width)
        bounds, tokens = flatten(parsed["tokens"])
        codes, found = pd.factorize(tokens, sort=True)
        places = positions_in(self.tokens, found)
        new = places == len(self.tokens)
        places[new] += np.arange(np.count_nonzero(new))
        factors = np.empty(len(found))
        factors[~new] = self.factors[places[~new]]
        values = flatten(parsed["weights"])[1] if self.measure.takes_weights else np.ones(len(codes))
        if new.any():
            unseen = vocabulary.tally(found, codes[new[codes]], values[new[codes]])
            factors[new] = self.measure.factors(self.statistics.values["vertices"], unseen)

        weights = factors[codes] * values
        columns = (found if self.measure.dense else places).astype(np.int32)
        shape = len(parsed), max(width, columns.max(initial=0) + 1)
        rows = sparse.csr_array((weights, columns[codes], bounds.astype(np.int32)), shape)
        if self.measure.dense:
            return rows.toarray()
        rows.eliminate_zeros()
        rows.sort_indices()
        return rows

    def __call__(self, parsed: pa.RecordBatch) -> pa.RecordBatch:
        return as_columns(self.matrix(parsed), weighted=self.measure.takes_weights)


def _with_kept_factors(earlier: Weighting, today: Weighting) -> Part:
    places = positions_in(earlier.tokens, today.tokens)
    factors = np.where(places < len(earlier.tokens), np.append(earlier.factors, 0)[places], today.factors)
    return Part.write(today.tally.append_column("factor", pa.array(factors)))
