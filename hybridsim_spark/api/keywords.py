"""What makes a function public: a signature and help from the settings, and messages that name keywords."""

import inspect
import re
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.core.errors import InputError, RunError
from hybridsim_spark.core.settings_by_command import KEYWORDS, RENAMED, refusal

P = ParamSpec("P")
R = TypeVar("R")

# A message gives its remedy last. What comes up to the last quote, or in a list of columns, may be the user's text.
_USERS_TEXT = re.compile(r"""(?:.*Its columns: .*|.*["'])?""", re.DOTALL)
_FLAG = re.compile(r"(?<!\S)--([a-z]+(?:-[a-z]+)*)(?![\w/=-])")
_WITH_VALUE = re.compile(
    r"(?<!\S)--(?:(?P<name>tables|method|algorithm|engine) (?P<word>combined|profile|neighbor|lsh|spectral|spark)\b"
    r"(?: --content-weight (?P<weight>[\d.]*\d))?|clusters K\b)"
)


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Spell out a function's `**settings`, and refuse any other keyword.

    Python's own refusal would be a TypeError, with no hint of where the setting belongs.
    """
    taken = KEYWORDS[function.__name__]

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        if "option" in keywords and "options" in taken:  # the flag's own spelling
            keywords["options"] = keywords.pop("option")
        for name in keywords:
            if name not in taken:
                hint = f' In Python it is "{RENAMED[name]}".' if name in RENAMED else ""
                raise InputError(refusal(function.__name__, name, KEYWORDS) + hint)
        try:
            return function(*arguments, **keywords)
        except (InputError, RunError) as error:
            error.args = (in_keywords(str(error)),)
            raise

    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    specs = [spec for spec in fields(CommandSettings) if spec.name in taken and spec.name not in signature.parameters]
    checked.__signature__ = signature.replace(parameters=[*own, *map(_parameter, specs)])  # type: ignore[attr-defined]
    helps = "".join(f"\n    {spec.name}: {spec.metadata['help']}" for spec in specs)
    checked.__doc__ = f"{inspect.getdoc(function)}\n\nSettings:{helps}"
    return checked


def _parameter(spec: Field[Any]) -> inspect.Parameter:
    """Where a command takes a path, a function also takes a table."""
    default, kind = None if spec.default is MISSING else spec.default, Any if spec.metadata["path"] else spec.type
    return inspect.Parameter(spec.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)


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
