"""The command's settings, and reading them from TOML."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings, Table, setting
from hybridsim_spark.io.secrets import has_password

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PATH_OPTIONS = ("table", "examples", "model", "matrix")


@dataclass(frozen=True)
class CommandSettings(Settings):
    """What to compute, from which files and into which folder."""

    vertices: str | None = setting(None, "a file, folder, glob or table:NAME", path=True)
    edges: str | None = setting(None, "a file, folder, glob or table:NAME", path=True)
    pairs: str | None = setting(None, "score just these src, dst pairs", path=True)
    sources: str | None = setting(None, "only these ids as src", path=True)
    targets: str | None = setting(None, "only these ids as dst", path=True)
    similarities: str | None = setting(
        None, "a table that is already computed, to cluster in place of the graph", path=True
    )
    tables: tuple[Table, ...] = setting(("combined",), "any of combined, profile, contextual, neighbor, content")
    pair: Any = setting(None, "the two vertex ids to explain")
    output: str | None = setting(None, "the folder to write to", path=True)
    overwrite: bool = setting(False, "replace an earlier result")
    index: bool = setting(False, "also write an index, for refreshes and queries")
    previous: str | None = setting(
        None, "an earlier indexed result, perhaps the output itself: compute only what differs", path=True
    )
    encoding: str = setting("utf-8", "of text files")
    master: str | None = setting(None, "Spark's master (else Spark's own, or all local cores)")
    spark: dict[str, Any] = setting({}, "a Spark setting; repeat it for more")
    jars: tuple[str, ...] = setting((), "the GraphFrames JARs on disk (else fetched from Maven Central)", path=True)
    verbose: bool = setting(False, "show Spark's own warnings and errors")

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f'There is no text encoding "{self.encoding}". Try utf-8, cp1252 or utf-16.') from None
        if not self.tables:
            raise InputError("tables is empty. Name any of combined, profile, contextual, neighbor, content.")
        paths = {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.metadata["path"]}
        paths |= {name: value for name, value in self.options.items() if name.rpartition(".")[2] in PATH_OPTIONS}
        for name, path in paths.items():
            if path == "":
                raise InputError(f"{name} is empty. Give a path.")
            if isinstance(path, str) and has_password(path):
                raise InputError(
                    f"The URL of {name} holds a password, which Spark would show. Give credentials as Spark settings."
                )
        if self.pairs:
            self.refuse_selection_beside_pairs(sources=bool(self.sources), targets=bool(self.targets))


def read_toml(path: Path) -> dict[str, Any]:
    """Return a file's settings, with ${NAME} filled in and relative paths starting at the file's folder."""
    try:
        values = _expanded(tomllib.loads(path.read_text("utf-8-sig")), path)
    except (OSError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        reason = "It must be saved as UTF-8" if isinstance(error, UnicodeError) else getattr(error, "strerror", error)
        raise InputError(f"{path} cannot be read as TOML settings: {reason}.") from None
    values = {name.replace("-", "_"): value for name, value in values.items()}
    folder = path.absolute().parent
    for spec in fields(CommandSettings):
        if spec.metadata["path"] and spec.name in values:
            values[spec.name] = _anchored(values[spec.name], folder)
    content = values.get("content")
    tabled = [field for field in content.values() if isinstance(field, dict)] if isinstance(content, dict) else []
    for owner in (values, *tabled):
        if isinstance(options := owner.get("options"), dict):
            options |= {key: _anchored(value, folder) for key, value in options.items() if _is_path(key, value, folder)}
    if isinstance(values.get("spark"), dict):
        values["spark"] = dict(_flattened(values["spark"]))
    if ":" in f"{values.get('measure')}{content}":
        sys.path.append(str(folder))  # a measure's module may lie beside the file
    return values


def _is_path(option: str, value: Any, folder: Path) -> bool:
    """A matrix may also be a published one's name."""
    name = option.rpartition(".")[2]
    return name in PATH_OPTIONS and (name != "matrix" or (folder / str(value)).exists())


def _expanded(value: Any, path: Path) -> Any:
    def variable(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise InputError(f"{path} uses ${{{found[1]}}}, and that environment variable is not set. Set it.")
        return os.environ[found[1]]

    if isinstance(value, dict):
        return {name: _expanded(item, path) for name, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, path) for item in value]
    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    if not isinstance(value, str) or not value or re.match(r"table:|[A-Za-z][\w+.-]*:/", value):
        return value
    return os.path.normpath(folder / Path(value).expanduser())


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """To TOML, an unquoted spark.driver.memory is three nested tables."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            key = prefix + name
            yield (
                key if key.startswith("spark.") else f"spark.{key}",
                str(value).lower() if isinstance(value, bool) else str(value),
            )
