import pytest

from hybridsim_spark.measures.text import Tokeniser


@pytest.mark.parametrize(
    ("tokeniser", "text", "tokens"),
    [
        (Tokeniser(), "Ｆｉｎｅ, ﬁne; CAFE\u0301_42", ["fine", "fine", "café", "42"]),
        (Tokeniser(), "हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        (Tokeniser(), "東京タワーis 高", ["東京", "京タ", "タワ", "ワー", "is", "高"]),
        (Tokeniser(separator="|"), "Jazz| hip hop ||", ["jazz", "hip hop"]),
        (Tokeniser(shingles=2), "a b c", ["a b", "b c"]),
        (Tokeniser(shingles=3), "a b", ["a b"]),
        (Tokeniser(stop_words=frozenset({"the"})), "The end", ["end"]),
        (Tokeniser(), " ...", []),
    ],
)
def test_tokens(tokeniser, text, tokens):
    assert tokeniser(text) == tokens
