"""Text into tokens, a whole array at a time.

Plain ASCII words never leave Arrow. Unicode's rules are applied in Python, once to each distinct piece of the rest.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from hybridsim_spark.core.arrays import offsets
from hybridsim_spark.core.errors import InputError, suggest

_UNSPACED = (
    r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}&&[\p{L}\p{M}\p{N}]]"
)
_SPACED = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
_TOKENS = regex.compile(
    rf"""
      (?!\p{{M}}) ({_UNSPACED}+)                                 # a script that is written without spaces
    | ( [a-z] (?: \# | \+(?!\+) ) (?![a-z])                      # C#, A+
      | {_SPACED} [{_SPACED}\p{{M}}]* (?: (?<=[a-z]) (?: \+\+ | \#(?![a-z0-9]) ) )?   # a word; C++
      | (?= [[\p{{Extended_Pictographic}}\p{{Emoji_Presentation}}]--[©®\p{{P}}]] ) \X  # an emoji, with its modifiers
      )""",
    regex.V1 | regex.VERBOSE,
)
# NFKC would spell ™ as two more letters of the word before it, and 1½ as 11/2.
_BREAKS = regex.compile(r"[\u200b®[\p{So}&&\p{dt=Super}]]|(?=\p{dt=Fraction})", regex.V1)
# Joiners and tags tell one emoji from another.
_INVISIBLE = regex.compile(
    r"(?!\u200d[\p{Extended_Pictographic}\p{Emoji_Presentation}])[\p{DI}--[\U000e0020-\U000e007f]]", regex.V1
)
# In other scripts, a mark is a vowel or makes another consonant.
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Hebrew}\p{Arabic}])\p{Mn}+")
# For each byte of UTF-8: capitals become small, and ASCII that is part of no token becomes a space.
_ASCII_FOLDING = re.sub(rb"[^a-z0-9+#\x80-\xff]", b" ", bytes(range(256)).lower())

LANGUAGES = {
    "da": "danish",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "nl": "dutch",
    "no": "norwegian",
    "pt": "portuguese",
    "ru": "russian",
    "sv": "swedish",
    "tr": "turkish",
}


def language_of(name: str) -> str:
    language = LANGUAGES.get(name.lower(), name.lower())
    if language not in LANGUAGES.values():
        known = list(LANGUAGES.values())
        raise InputError(f'stop_words is "{name}".{suggest(name, known)} It can be: {", ".join(known)}.')
    return language


def stop_words_of(name: str) -> frozenset[str]:
    lines = (files(__package__) / "stop_words.txt").read_text("utf-8").splitlines()
    return next(frozenset(line.split()[1:]) for line in lines if line.startswith(f"{language_of(name)}:"))


def normalized(texts: pa.Array) -> pa.Array:
    """Compose the texts (NFC), so that a letter is the same however its accents were typed."""
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return texts
    # Arrow's own utf8_normalize leaves NFC decomposed in some releases.
    return pa.array([text and unicodedata.normalize("NFC", text) for text in texts.to_pylist()], texts.type)


@dataclass(frozen=True)
class Tokeniser:
    """Folds text, and splits it into words and emoji, or at `separator`.

    Scripts without spaces give overlapping pairs of characters. `shingles` then takes runs of words. `ngrams`
    takes runs of characters instead: of the words with a space between them, or of each separated piece.
    What is shorter than a run is one token.
    """

    separator: str | None = None
    shingles: int = 1
    stop_words: frozenset[str] = frozenset()
    ngrams: int | None = None
    fold_accents: bool = False

    def __post_init__(self) -> None:
        if self.ngrams and self.shingles > 1:
            raise InputError("shingles takes runs of words, and ngrams runs of characters. Give one of them.")

    def tokens(self, texts: pa.Array) -> pa.ListArray:
        """Give each text's tokens in order. A null text has a null list."""
        texts = texts.cast(pa.string())
        if isinstance(texts, pa.ChunkedArray):
            texts = texts.combine_chunks()
        filled = texts.fill_null("")
        tokens = self._pieces(filled) if self.separator else self._words(filled)
        if self.stop_words:
            stop_words = pa.array([self._fold(word) for word in self.stop_words])
            tokens = _filter(tokens, pc.invert(pc.is_in(tokens.values, stop_words)))
        if self.ngrams and self.separator:
            runs = _runs(_characters(tokens.values), self.ngrams, "")
            tokens = pa.ListArray.from_arrays(runs.offsets.take(tokens.offsets), runs.values)
        elif self.ngrams:
            tokens = _runs(_characters(pc.binary_join(tokens, " ")), self.ngrams, "")
        elif self.shingles > 1:
            tokens = _runs(tokens, self.shingles, " ")
        return pa.ListArray.from_arrays(tokens.offsets, tokens.values, mask=texts.is_null())

    def _pieces(self, texts: pa.Array) -> pa.ListArray:
        split = pc.split_pattern(texts, self.separator)
        pieces = pc.ascii_lower(pc.utf8_trim_whitespace(split.values))
        lists = pa.ListArray.from_arrays(split.offsets, pieces)
        return _expand(lists, pc.string_is_ascii(pieces), lambda piece: [self._fold(piece).strip()])

    def _words(self, texts: pa.Array) -> pa.ListArray:
        bounds, data = _buffers(texts)
        folded = pa.py_buffer(data.tobytes().translate(_ASCII_FOLDING))
        chunks = pc.ascii_split_whitespace(pa.StringArray.from_buffers(len(texts), pa.py_buffer(bounds), folded))
        return _expand(chunks, pc.ascii_is_alnum(chunks.values), self._split)

    def _split(self, chunk: str) -> list[str]:
        words = []
        for unspaced, word in _TOKENS.findall(self._fold(chunk)):
            if word or self.ngrams:
                words.append(word or unspaced)
            else:
                words += [unspaced[i : i + 2] for i in range(max(1, len(unspaced) - 1))]
        return words

    def _fold(self, text: str) -> str:
        """Unicode's NFKC_Casefold, with one i for Turkish's two, whose capitals depend on the language."""
        text = unicodedata.normalize("NFKD", _INVISIBLE.sub("", _BREAKS.sub(" ", text)))
        text = text.casefold().replace("i\u0307", "i").replace("ı", "i")
        if self.fold_accents:
            text = _ACCENTS.sub("", text).translate(_stroked_letters())
        return unicodedata.normalize("NFKC", text)


@cache
def _stroked_letters() -> dict[int, str]:
    """The plain letters of ø, ł, đ and their like, which Unicode does not decompose."""
    names = {code: unicodedata.name(chr(code)) for code in range(0xC0, 0x250)}
    return {
        code: found[1].lower()
        for code, name in names.items()
        if (found := re.fullmatch(r"LATIN SMALL LETTER (\w) WITH .*", name))
    }


def _expand(lists: pa.ListArray, ready: pa.BooleanArray, split: Callable[[str], list[str]]) -> pa.ListArray:
    """Replace each string that is not `ready` by what `split` makes of it, and drop the empty ones."""
    waiting = ~ready.to_numpy(zero_copy_only=False)
    distinct = lists.values.filter(waiting).dictionary_encode()
    parts = pa.array([split(text) for text in distinct.dictionary.to_pylist()], pa.list_(pa.string()))
    bounds, which = parts.offsets.to_numpy(), distinct.indices.to_numpy()
    starts, counts = np.arange(len(waiting)), np.ones(len(waiting), np.int64)
    starts[waiting], counts[waiting] = len(waiting) + bounds[which], np.diff(bounds)[which]
    places, positions = _ranges(starts, counts)
    values = pa.concat_arrays([lists.values, parts.values]).take(positions)
    expanded = pa.ListArray.from_arrays(places[lists.offsets.to_numpy()], values)
    return _filter(expanded, pc.not_equal(values, ""))


def _filter(lists: pa.ListArray, keep: pa.BooleanArray) -> pa.ListArray:
    if not keep.false_count:
        return lists
    bounds = offsets(keep.to_numpy(zero_copy_only=False))[lists.offsets.to_numpy()]
    return pa.ListArray.from_arrays(bounds, lists.values.filter(keep))


def _runs(lists: pa.ListArray, length: int, joiner: str) -> pa.ListArray:
    """Join every `length` consecutive strings of each list. A shorter list is one run, unless it is empty."""
    bounds = lists.offsets.to_numpy()
    sizes = np.diff(bounds)
    counts = np.maximum(sizes - length + 1, sizes > 0)
    first_runs, starts = _ranges(bounds[:-1], counts)
    run_offsets, positions = _ranges(starts, np.repeat(np.minimum(sizes, length), counts))
    runs = pa.ListArray.from_arrays(run_offsets, lists.values.take(positions))
    return pa.ListArray.from_arrays(first_runs, pc.binary_join(runs, joiner))


def _characters(texts: pa.Array) -> pa.ListArray:
    bounds, data = _buffers(texts)
    starts = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data)).astype(np.int32)  # 10xxxxxx continues one
    characters = pa.StringArray.from_buffers(len(starts) - 1, pa.py_buffer(starts), pa.py_buffer(data))
    return pa.ListArray.from_arrays(np.searchsorted(starts, bounds), characters)


def _buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The texts' offsets, from 0, and their bytes."""
    if not len(texts):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, starts, data = texts.buffers()
    bounds = np.frombuffer(starts, np.int32, len(texts) + 1, 4 * texts.offset)
    return bounds - bounds[0], np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]


def _ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the ranges [start, start + count). Return each one's offset in the result, and the result."""
    bounds = offsets(counts)
    return bounds, np.repeat(starts - bounds[:-1], counts) + np.arange(bounds[-1])
