"""Text into tokens."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import regex

from hybridsim_spark.errors import InputError, suggest

_WORD = r"[\p{L}\p{M}\p{N}]"
_UNSPACED = "".join(rf"\p{{scx={script}}}" for script in ("Han", "Hiragana", "Katakana")) + "".join(
    rf"\p{{sc={script}}}" for script in ("Thai", "Lao", "Khmer", "Myanmar")
)
# A mark stays with the letter before it, so only a letter or digit can start an unspaced run.
_RUNS = regex.compile(
    rf"([[\p{{L}}\p{{N}}]&&[{_UNSPACED}]][{_WORD}&&[{_UNSPACED}]]*)|([\p{{M}}[{_WORD}--[{_UNSPACED}]]]+)",
    regex.V1,
)

LANGUAGES = {
    "da": "danish", "de": "german", "en": "english", "es": "spanish", "fi": "finnish", "fr": "french",
    "hu": "hungarian", "it": "italian", "nl": "dutch", "no": "norwegian", "pt": "portuguese",
    "ru": "russian", "sv": "swedish", "tr": "turkish",
}  # fmt: skip


def language_of(name: str) -> str:
    language = LANGUAGES.get(name.lower(), name.lower())
    if language not in LANGUAGES.values():
        known = list(LANGUAGES.values())
        raise InputError(f'stop_words is "{name}".{suggest(name, known)} It can be: {", ".join(known)}.')
    return language


def stop_words_of(name: str) -> frozenset[str]:
    """Spark's own list for a language. It needs a running session."""
    from pyspark.ml.feature import StopWordsRemover

    return frozenset(StopWordsRemover.loadDefaultStopWords(language_of(name)))


@dataclass(frozen=True)
class Tokeniser:
    separator: str | None = None
    shingles: int = 1
    stop_words: frozenset[str] = frozenset()

    def __call__(self, text: str) -> list[str]:
        """A text with fewer words than a shingle is one token."""
        pieces = map(str.strip, map(_fold, text.split(self.separator))) if self.separator else _words(_fold(text))
        words = [word for word in pieces if word and word not in self.stop_words]
        if self.shingles == 1 or not words:
            return words
        return [" ".join(words[i : i + self.shingles]) for i in range(max(1, len(words) - self.shingles + 1))]


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _words(text: str) -> Iterator[str]:
    for unspaced, word in _RUNS.findall(text):
        if word:
            yield word
        else:
            yield from (unspaced[i : i + 2] for i in range(max(1, len(unspaced) - 1)))
