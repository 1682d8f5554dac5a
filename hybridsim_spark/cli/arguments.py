"""Flags, made from the fields of the settings."""

import argparse
from collections.abc import Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.cli.toml import read_toml
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings_by_command import SETTINGS, refusal
from hybridsim_spark.core.version import __version__
from hybridsim_spark.io.secrets import Secrets

COMMANDS = {
    "run": "compute similarity tables",
    "estimate": "tell from a sample what a run would make and cost",
    "explain": "show why one pair scores as it does",
    "recommend": "find each vertex's likeliest missing links or, with interactions, each user's items",
    "match": "pair the records of two catalogues one to one",
    "cluster": "group the vertices",
    "classify": "predict the missing labels",
    "evaluate": "find whether the links help, and the best table and content weight",
    "measures": "list the content measures and their options",
}
QUERY = "list the closest vertices to a new item or a stored id, from an index"
SPELLINGS = {"options": "--option", "spark": "--conf"}
# A flag replaces those of the file's settings that cannot stand beside it.
DISPLACES = {
    "top_k": ("all_pairs", "pairs"),
    "threshold": ("all_pairs", "pairs"),
    "all_pairs": ("top_k", "threshold", "pairs"),
    "pairs": ("top_k", "threshold", "all_pairs", "exclude_linked", "sources", "targets", "method"),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def parse(arguments: Sequence[str], secrets: Secrets) -> tuple[str, CommandSettings]:
    """Return the command and its settings. `secrets` learns of credentials before any message can show them."""
    secrets.learn(
        dict(argument.removeprefix("--conf=").partition("=")[::2] for argument in arguments if "=" in argument)
    )
    namespace, unknown = _parser().parse_known_args(arguments)
    flags = vars(namespace)
    command, file = flags.pop("command"), flags.pop("file", None)
    _refuse_spaced_list(arguments, [*unknown[:1], *([file] if file and not Path(file).exists() else [])])
    if unknown:
        flag = unknown[0].partition("=")[0]
        if not flag.startswith("--"):  # not shown, as it may be a secret that has come apart from its key
            raise InputError("A value has no flag before it. Put quotes round spaces, and write KEY=VALUE as one word.")
        taken = {name: [_flag(spec) for spec in _settings_of(name)] for name in COMMANDS}
        raise InputError(f"hybridsim {refusal(command, flag, taken)}")

    values = read_toml(Path(file)) if file else {}
    secrets.learn(values)
    for name in flags:
        for displaced in DISPLACES.get(name, ()) if flags[name] is not False else ():
            values.pop(displaced, None)
    for name, flag in SPELLINGS.items():
        if any("=" not in item for item in flags.get(name, ())):
            raise InputError(f"{flag} takes KEY=VALUE.")
        if isinstance(table := values.get(name, {}), dict):
            flags[name] = table | dict(item.split("=", 1) for item in flags.get(name, ()))
            secrets.learn(flags[name])
    return command, CommandSettings.of(values | flags)


def _refuse_spaced_list(arguments: Sequence[str], strays: list[str]) -> None:
    """In `--content text tags`, argparse takes the last word for the TOML file."""
    lists = [
        _flag(spec) for spec in fields(CommandSettings) if get_origin(spec.type) is tuple or spec.name == "content"
    ]
    for flag, first, second in zip(arguments, arguments[1:], arguments[2:], strict=False):
        if flag in lists and second in strays and not second.startswith("-") and not second.endswith(".toml"):
            raise InputError(f"{flag} takes its values with commas and no spaces: {flag} {first.rstrip(',')},{second}")


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="hybridsim", description="Hybrid similarity of content and links.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, summary in COMMANDS.items():
        own = commands.add_parser(
            command, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        if command == "measures":
            continue
        own.usage = "%(prog)s [FILE.toml] [flags]"
        own.add_argument("file", nargs="?", metavar="FILE.toml", help="settings; flags win over them")
        for spec in _settings_of(command):
            own.add_argument(_flag(spec), dest=spec.name, help=_help(spec), **_shape(spec))
    commands.add_parser("query", help=QUERY)  # listed here, and parsed by `query.py`
    return parser


def _settings_of(command: str) -> list[Field[Any]]:
    specs = [spec for spec in fields(CommandSettings) if spec.name in SETTINGS.get(command, ())]
    return sorted(specs, key=lambda spec: spec.name not in ("vertices", "edges", "output"))


def _flag(spec: Field[Any]) -> str:
    return SPELLINGS.get(spec.name, "--" + spec.name.replace("_", "-"))


def _help(spec: Field[Any]) -> str:
    default = ",".join(spec.default) if isinstance(spec.default, tuple) else spec.default
    shown = isinstance(default, str | int | float) and default != "" and not isinstance(default, bool)
    return spec.metadata["help"] + (f" [{default}]" if shown else "")


def _shape(spec: Field[Any]) -> dict[str, Any]:
    if spec.type is bool:
        return {"action": argparse.BooleanOptionalAction}
    if spec.name in SPELLINGS:
        return {"action": "append", "metavar": "KEY=VALUE"}
    if spec.name == "pair":
        return {"nargs": 2, "metavar": ("A", "B")}
    if get_origin(spec.type) is Literal:
        return {"metavar": "|".join(get_args(spec.type))}
    return {"metavar": "PATH"} if spec.metadata["path"] else {}
