"""What makes a function public: it refuses keywords that it does not use, and its messages name keywords."""

import re
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from hybridsim_spark.core.errors import InputError, RunError
from hybridsim_spark.core.settings_by_command import KEYWORDS, RENAMED, refusal

P = ParamSpec("P")
R = TypeVar("R")

# A message gives its remedy last. What comes up to the last quote, or in a list of columns, may be the user's text.
_USERS_TEXT = re.compile(r"""(?:.*Its columns: .*|.*["'])?""", re.DOTALL)
_FLAG = re.compile(r"(?<!\S)--([a-z]+(?:-[a-z]+)*)(?![\w/=-])")
_WITH_VALUE = re.compile(
    r"(?<!\S)--(?:(?P<name>tables|method|algorithm) (?P<word>combined|profile|neighbor|lsh|spectral)\b"
    r"(?: --content-weight (?P<weight>[\d.]*\d))?|clusters K\b)"
)


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Python's own refusal would be a TypeError, with no hint of where the setting belongs."""

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        if "option" in keywords and "options" in KEYWORDS[function.__name__]:  # the flag's own spelling
            keywords["options"] = keywords.pop("option")
        for name in keywords:
            if name not in KEYWORDS[function.__name__]:
                hint = f' In Python it is "{RENAMED[name]}".' if name in RENAMED else ""
                raise InputError(refusal(function.__name__, name, KEYWORDS) + hint)
        try:
            return function(*arguments, **keywords)
        except (InputError, RunError) as error:
            error.args = (in_keywords(str(error)),)
            raise

    return checked


def in_keywords(message: str) -> str:
    """Write --top-k as top_k, and --method lsh as method="lsh". Spark's own flags stay."""
    remedy = _USERS_TEXT.sub("", message, count=1)
    return message.removesuffix(remedy) + _FLAG.sub(_keyword, _WITH_VALUE.sub(_assignment, remedy))


def _keyword(flag: re.Match[str]) -> str:
    name = flag[1].replace("-", "_")
    name = RENAMED.get(name, name)
    return name if any(name in names for names in KEYWORDS.values()) else flag[0]


def _assignment(flag: re.Match[str]) -> str:
    if not flag["name"]:
        return "clusters=K"
    weight = f", content_weight={flag['weight']}" if flag["weight"] else ""
    return f'{RENAMED.get(flag["name"], flag["name"])}="{flag["word"]}"{weight}'
