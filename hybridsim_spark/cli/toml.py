"""Settings from a TOML file."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from hybridsim_spark.app.config import PATH_OPTIONS, CommandSettings
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.locations import URL

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_toml(path: Path) -> dict[str, Any]:
    """Return a file's settings, with ${NAME} filled in and relative paths starting at the file's folder."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = "It must be saved as UTF-8" if isinstance(error, UnicodeError) else getattr(error, "strerror", error)
        raise InputError(f"{path} cannot be read as TOML settings: {reason}.") from None
    values = {name.replace("-", "_"): value for name, value in _expanded(values, path).items()}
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
    if not isinstance(value, str) or not value or value.startswith("table:") or URL.match(value):
        return value
    return os.path.normpath(folder / Path(value).expanduser())


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """To TOML, an unquoted spark.driver.memory is three nested tables."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            key = "spark." + (prefix + name).removeprefix("spark.")
            yield key, str(value).lower() if isinstance(value, bool) else str(value)
