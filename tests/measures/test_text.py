import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.measures.text import LANGUAGES, Tokeniser, normalized, stop_words_of

ENGLAND = "🏴\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f"


def tokens_of(text, **options):
    return Tokeniser(**options).tokens(pa.array([text]))[0].as_py()


@pytest.mark.parametrize(
    ("options", "text", "tokens"),
    [
        ({}, "Ｆｉｎｅ, ﬁne; CAFE\u0301_42", ["fine", "fine", "café", "42"]),
        ({}, "हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ({}, "東京タワーis 高", ["東京", "京タ", "タワ", "ワー", "is", "高"]),
        ({}, "❤️☠️pizza🍕🍕", ["❤", "☠", "pizza", "🍕", "🍕"]),
        ({}, f"🇫🇷🇩🇪 👩\u200d🔬👍🏽{ENGLAND}", ["🇫🇷", "🇩🇪", "👩\u200d🔬", "👍🏽", ENGLAND]),
        ({}, "C, C++, C#; F#. g++11 A+", ["c", "c++", "c#", "f#", "g++", "11", "a+"]),
        ({}, "a+b #tag bug#12 page#top 1+2 ++", ["a", "b", "tag", "bug", "12", "page", "top", "1", "2"]),
        ({}, "1½ m²", ["1", "1", "2", "m2"]),
        ({}, "one\u200btwo\u00a0three", ["one", "two", "three"]),
        ({}, " ... \ufe0f \u0301 ©", []),
        ({"separator": "|"}, "Jazz| hip hop ||Straße™|\ufe0f", ["jazz", "hip hop", "strasse"]),
        ({"separator": "X"}, "axbXc", ["axb", "c"]),
        ({"shingles": 2}, "a b c", ["a b", "b c"]),
        ({"shingles": 3}, "a b", ["a b"]),
        ({"stop_words": frozenset({"the", "daß"})}, "The end, DASS daß", ["end"]),
        ({"stop_words": frozenset({"été"}), "fold_accents": True}, "ete Été x", ["x"]),
        ({"ngrams": 3}, "Zoë,  Li", ["zoë", "oë ", "ë l", " li"]),
        ({"ngrams": 3}, "Li", ["li"]),
        ({"ngrams": 3}, "東京タワー", ["東京タ", "京タワ", "タワー"]),
        ({"ngrams": 2, "separator": ";"}, "abc; d", ["ab", "bc", "d"]),
        ({"fold_accents": True}, "Café Łódź Ørsted Việt Ελλάς", ["cafe", "lodz", "orsted", "viet", "ελλασ"]),
        ({"fold_accents": True}, "हिन्दी が 한국", ["हिन्दी", "が", "한국"]),
    ],
)
def test_tokens(options, text, tokens):
    assert tokens_of(text, **options) == tokens


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("STRASSE", "Straße"),
        ("İzmir", "izmir"),
        ("DİYARBAKIR", "Diyarbakır"),
        ("ΟΔΟΣ", "οδος"),
        ("Zorbo™ Acme® Fix℠", "Zorbo Acme Fix"),
        ("❤️", "❤"),
        ("Ｃ＋＋", "c++"),
        ("co\u00adop\u200derate\u200f", "cooperate"),
        ("葛\U000e0100城", "葛城"),
        ("ｶﾞｲﾄﾞ", "ガイド"),
    ],
)
def test_two_spellings_give_the_same_tokens(one, other):
    assert tokens_of(one) == tokens_of(other) != []


TEXTS = st.lists(st.none() | st.text("aBc1 ,+#|é\u0301ß東京❤\ufe0f\n", max_size=12), max_size=6)


@settings(derandomize=True, deadline=None)
@given(TEXTS)
def test_the_ascii_path_agrees_with_unicodes_rules(texts):
    tokeniser = Tokeniser()
    found = tokeniser.tokens(pa.array(["cut off", *texts])[1:]).to_pylist()
    assert found == [None if text is None else tokeniser._split(text) for text in texts]


@pytest.mark.parametrize("options", [{"shingles": 2}, {"ngrams": 3}, {"ngrams": 2, "separator": "|"}])
@settings(derandomize=True, deadline=None, max_examples=30)
@given(TEXTS)
def test_a_texts_tokens_do_not_depend_on_its_batch(options, texts):
    found = Tokeniser(**options).tokens(pa.chunked_array([texts[:2], texts[2:]], pa.large_string())).to_pylist()
    assert found == [tokens_of(text, **options) for text in texts]


def test_shingles_and_ngrams_exclude_each_other():
    with pytest.raises(InputError, match="Give one"):
        Tokeniser(shingles=2, ngrams=3)


def test_the_stop_words_are_sparks(spark):
    from pyspark.ml.feature import StopWordsRemover

    sparks = {language: set(StopWordsRemover.loadDefaultStopWords(language)) for language in LANGUAGES.values()}
    assert {language: stop_words_of(language) for language in sparks} == sparks


def test_normalized_composes_and_nothing_more():
    texts = pa.array([unicodedata.normalize("NFD", "Café 한"), "ﬁ", "", None])
    assert normalized(texts).to_pylist() == ["Café 한", "ﬁ", "", None]
