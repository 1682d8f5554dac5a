"""Frozen settings, checked before any data is read.

A field is a flag, a TOML key and a Python keyword at once: its annotation says how a value is read,
and its metadata is the help text.
"""

import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args, get_origin

from typing_extensions import Self

from hybridsim_spark.core.errors import InputError, suggest

Table = Literal["combined", "contextual", "neighbor", "content", "profile"]
Algorithm = Literal["auto", "smoothed", "spectral", "power-iteration", "leiden", "components", "label-propagation"]
GRAPH_ALGORITHMS = ("components", "label-propagation")  # those of GraphFrames
Objective = Literal["auto", "knn_accuracy", "precision_at_k", "link_auc", "link_recall_at_k"]


def setting(
    default: Any,
    help: str,
    *,
    within: tuple[float, float] | None = None,
    path: bool = False,
    columns: tuple[str, ...] | None = None,
) -> Any:
    """Declare a setting.

    `within` is its inclusive range. A `path` in a TOML file starts at the file's folder. With
    `columns`, it is a table of pairs that has these columns beside `src` and `dst`.
    """
    metadata = {"help": help, "within": within, "path": path, "columns": columns}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Checked:
    """Settings that convert each value to the type of its field, or refuse it."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            value = spec.default if value is None or value is spec.default else convert(spec.name, value, spec.type)
            limits = spec.metadata.get("within")
            if limits and value is not None and not limits[0] <= value <= limits[1]:
                low, high = limits
                wanted = f"at least {low:,}" if high == math.inf else f"between {low:,} and {high:,}"
                raise InputError(f"{spec.name} is {value}. It must be {wanted}.")
            object.__setattr__(self, spec.name, value)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        known = [spec.name for spec in fields(cls)]
        for name in values:
            if name not in known:
                raise InputError(f'There is no setting "{name}".{suggest(name, known)}')
        return cls(**{name: value for name, value in values.items() if value is not None})


def convert(name: str, value: Any, kind: Any) -> Any:
    """Read a value from a flag, a TOML file or Python as the type `kind`."""
    origin, args = get_origin(kind), get_args(kind)
    if type(None) in args:
        return convert(name, value, args[0])
    if origin is Literal:
        choice = str(value).strip().lower()
        if choice not in args:
            raise InputError(f'{name} is "{value}".{suggest(choice, args)} It can be: {", ".join(args)}.')
        return choice
    if origin is tuple:
        items = [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value
        if not isinstance(items, list | tuple):
            raise InputError(f"{name} is {value!r}. It must be a list, or names with commas between them.")
        return tuple(dict.fromkeys(convert(name, item, args[0]) for item in items))
    if origin is dict:
        if not isinstance(value, Mapping):
            raise InputError(f"{name} must be a table of keys and values.")
        return dict(value)
    if kind not in _READERS:
        return value
    reader, wanted = _READERS[kind]
    try:
        return reader(value)
    except (ValueError, KeyError, OverflowError):
        raise InputError(f"{name} is {value!r}. It must be {wanted}.") from None


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real) or not math.isfinite(float(value)):
        raise ValueError
    return float(value)


def _whole(value: Any) -> int:
    if not _number(value).is_integer():
        raise ValueError
    return int(value) if isinstance(value, numbers.Integral) else int(float(value))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError
    return value


_READERS: Mapping[type, tuple[Callable[[Any], Any], str]] = {
    float: (_number, "a finite number"),
    int: (_whole, "a whole number"),
    bool: (lambda value: {"true": True, "false": False}[str(value).lower()], "true or false"),
    str: (_text, "text"),
}


COLUMNLESS = ("shared_neighbors", "shortest_path", "pagerank", "precomputed")  # measures whose field's name is free
USERS = "shared_users"  # a measure, and the column of each item's users that it reads
USERS_SHARE = 0.75  # of the content score, where it joins the content unasked
_WEIGHTED = re.compile(r"(?P<name>.+?)\s*=\s*(?P<weight>[-+]?[\d.]+(e[-+]?\d+)?)\s*(:\s*(?P<measure>.+))?", re.I)


@dataclass(frozen=True)
class ContentField:
    """One weighted part of the content or, with no weight, all of its columns taken together."""

    names: Sequence[str]
    weight: float | None = None
    measure: Any = None  # None: that of the settings
    typed: str | None = None  # the text that was read as name=weight:measure

    @classmethod
    def weighted(cls, name: str, weight: Any, measure: Any = None, typed: str | None = None) -> "ContentField":
        title = f'The weight of the field "{name}"'
        weight = convert(title, weight, float)
        if weight < 0:
            raise InputError(f"{title} is {weight}. It must be at least 0.")
        return cls((name,), weight, measure, typed)

    @property
    def name(self) -> str:
        return ",".join(self.names)

    @property
    def columns(self) -> tuple[str, ...]:
        measure = str(self.measure).lower()
        return () if measure in COLUMNLESS else (USERS,) if measure == USERS else tuple(self.names)


def _columns_of(parts: Sequence[ContentField]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(column for part in parts for column in part.columns))


def _listed_fields(items: tuple[str, ...]) -> list[ContentField]:
    """Read column names, or items such as text=0.7:tfidf, among which a mere name weighs 1."""
    found = list(map(_WEIGHTED.fullmatch, items))
    if not any(found):
        return [ContentField(items)]
    return [
        ContentField.weighted(match["name"], match["weight"], match["measure"], item)
        if match
        else ContentField((item,), 1.0, None, item)
        for item, match in zip(items, found, strict=True)
    ]


def _tabled_fields(table: Mapping[str, Any]) -> tuple[list[ContentField], dict[str, Any]]:
    """Read a weight, or a table of weight, measure and options, by name. The options come back as name.option."""
    parts, keys = [], ("weight", "measure", "options")
    options: dict[str, Any] = {}
    for name, given in table.items():
        name = convert("A field's name", name, str)
        given = given if isinstance(given, Mapping) else {"weight": given}
        for key in given.keys() - keys:
            raise InputError(
                f'The field "{name}" has no setting "{key}".{suggest(str(key), keys)} It takes: {", ".join(keys)}. '
                'In TOML, a struct\'s member needs quotes, as in "meta.text" = 1.'
            )
        parts.append(ContentField.weighted(name, given.get("weight", 1), given.get("measure")))
        own = convert(f'The options of the field "{name}"', given.get("options") or {}, dict[str, Any])
        options |= {f"{name}.{option}": value for option, value in own.items()}
    return parts or [ContentField(())], options


@dataclass(frozen=True)
class Settings(Checked):
    """What to compute. Where tables come from and go to is not its concern."""

    id: str = setting("id", "the vertex id column")
    src: str = setting("src", "the column with an edge's first end")
    dst: str = setting("dst", "the column with an edge's second end")
    content: tuple[str, ...] = setting((), "the content columns, or weighted fields: text=0.7:tfidf,tags=0.3")
    measure: Any = setting("auto", "a name from `hybridsim measures`, or package.module:name")
    options: dict[str, Any] = setting({}, "an option of the measure; repeat it for more")
    content_fields: Any = setting((), "")  # read from `content`, which keeps just their columns
    content_weight: float = setting(0.5, "the share of content in the combined score", within=(0, 1))
    edge_weight: str | None = setting(None, "an edge column that weighs the neighbourhood means")
    edge_where: str | None = setting(None, "a Spark SQL condition that an edge row must meet")
    direction: Literal["both", "out", "in"] = setting("both", "which edges make a neighbour")
    allow_dangling: bool = setting(False, "go on when most edges or interactions have an end that is no vertex")
    interaction_weight: str | None = setting(None, "a column of the interactions that weighs a row, such as a count")
    time: str | None = setting(None, "a column of the interactions with dates or numbers; the latest are held out")

    top_k: int | None = setting(
        None, "keep the K closest for each vertex (10 if nothing else selects)", within=(1, math.inf)
    )
    threshold: float | None = setting(None, "keep pairs that score at least this (a distance: at most)")
    all_pairs: bool = setting(False, "keep every pair, zeros included")
    exclude_linked: bool = setting(False, "leave out pairs that an edge joins")
    same: tuple[str, ...] = setting((), "vertex columns in which a pair must have the same value")
    different: tuple[str, ...] = setting((), "vertex columns in which a pair must differ")
    show: tuple[str, ...] = setting((), "vertex columns to add as src_<column> and dst_<column>")
    max_rows: int = setting(2_000_000_000, "refuse a table with more rows than this", within=(1, math.inf))

    method: Literal["exact", "lsh"] = setting("exact", "lsh is near-linear and may miss pairs")
    target_recall: float = setting(0.95, "lsh: the recall to aim for", within=(0.01, 1))
    min_recall: float | None = setting(None, "lsh: fail if the measured recall is lower", within=(0, 1))
    bands: int | None = setting(None, "lsh: bands in a round (else derived)", within=(1, 1024))
    rows: int | None = setting(None, "lsh: hashes in a band (else derived)", within=(1, 32))
    max_rounds: int = setting(8, "lsh: the most rounds of search", within=(1, 100))

    label: str | None = setting(None, "the vertex column with known classes")
    clusters: int | None = setting(None, "how many clusters to make (else their number is found)", within=(1, 100_000))
    algorithm: Algorithm = setting("auto", "auto is smoothed or spectral with a number of clusters, and else leiden")
    hops: int | None = setting(None, "smoothed: how far to smooth the content (else chosen)", within=(0, 64))
    resolution: float = setting(1.0, "leiden: a higher one gives more, smaller clusters", within=(1e-6, 1e6))
    objective: Objective = setting("auto", "what to judge by; auto is knn_accuracy with labels, and else link_auc")
    sample: int = setting(5000, "the most vertices to judge on", within=(10, 100_000))

    seed: int = setting(0, "seeds every sample and hash", within=(0, 2**31 - 1))
    task_memory: float = setting(1024.0, "megabytes of data that one task may hold", within=(0.001, 65536))
    work_dir: str | None = setting(None, "a folder for intermediate results, which all executors reach", path=True)
    given: frozenset[str] = setting(frozenset(), "")  # the names that the user has set, even if to their defaults

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        given = frozenset(name for name, value in values.items() if value is not None)
        return super().of({**values, "given": given})

    def __post_init__(self) -> None:
        self._read_content()
        super().__post_init__()
        if self.all_pairs and (self.top_k is not None or self.threshold is not None):
            raise InputError("all_pairs keeps every pair, so it cannot go with top_k or threshold. Drop one.")
        if self.all_pairs and self.method == "lsh":
            raise InputError("all_pairs leaves nothing for lsh to skip. Use the exact method.")

    def _read_content(self) -> None:
        """A copy keeps its fields, unless it was given other content."""
        parts = [ContentField(**part) if isinstance(part, Mapping) else part for part in self.content_fields or ()]
        if isinstance(self.content, Mapping):
            parts, options = _tabled_fields(self.content)
            object.__setattr__(self, "options", options | convert("options", self.options or {}, dict[str, Any]))
        else:
            items = convert("content", () if self.content is None else self.content, tuple[str, ...])
            parts = parts if parts and _columns_of(parts) == items else _listed_fields(items)
        if all(part.weight == 0 for part in parts):
            raise InputError("Every field of the content has the weight 0. Give at least one a weight above 0.")
        object.__setattr__(self, "content_fields", tuple(parts))
        object.__setattr__(self, "content", _columns_of(parts))

    @property
    def typed_content(self) -> tuple[str, ...]:
        """The items that were read as fields, but could also be the names of columns, as size=1 could."""
        return tuple(part.typed for part in self.content_fields if part.typed)

    def as_typed(self) -> Self:
        """Take the content as plain columns after all, for a table that has them under those very names."""
        return replace(self, content=self.typed_content, content_fields=(ContentField(self.typed_content),))

    def with_shared_users(self) -> Self:
        """Let an item's users join its content as a field, unless the fields have weights of their own."""
        first, users = self.content_fields[0], ContentField((USERS,), USERS_SHARE, USERS)
        if first.weight is not None:
            return self
        if (first.names and str(self.measure).lower() != USERS) or str(self.measure).lower() in COLUMNLESS:
            own = ContentField(first.names or (self.measure,), 1 - USERS_SHARE, None if first.names else self.measure)
            return replace(self, content=_columns_of([own, users]), content_fields=(own, users))
        return replace(self, content=(USERS,), content_fields=(replace(users, weight=None),))

    def refuse_selection_beside_pairs(self, *, sources: bool, targets: bool) -> None:
        given = {
            "top_k": self.top_k is not None,
            "threshold": self.threshold is not None,
            "all_pairs": self.all_pairs,
            "exclude_linked": self.exclude_linked,
            "same": bool(self.same),
            "different": bool(self.different),
            "sources": sources,
            "targets": targets,
            "method lsh": self.method == "lsh",
        }
        if others := [name for name, present in given.items() if present]:
            raise InputError(f"pairs scores just the given pairs, so it cannot go with {', '.join(others)}. Drop one.")

    def require_rows_within_limit(self, rows: float, table: str) -> None:
        if rows > self.max_rows:
            raise InputError(
                f"The {table} table would have about {rows:,.0f} rows, and max_rows is {self.max_rows:,}. "
                "Select fewer with --top-k or a stricter --threshold, or raise --max-rows."
            )

    @property
    def columns(self) -> tuple[str, ...]:
        """The vertex columns that a run reads, beside the id."""
        content = (name for name in self.content if name != USERS or not self.shares_users)
        return tuple(dict.fromkeys((*content, *self.show, *self.same, *self.different)))

    @property
    def shares_users(self) -> bool:
        """Whether a field of the content compares the items' users."""
        return any(str(part.measure or self.measure).lower() == USERS for part in self.content_fields)

    @property
    def selects(self) -> bool:
        """Whether the settings say which pairs to keep."""
        return self.top_k is not None or self.threshold is not None or self.all_pairs

    @property
    def k(self) -> int | None:
        """`top_k`, which is 10 when nothing else selects."""
        return self.top_k if self.selects else 10

    @property
    def task_bytes(self) -> int:
        return int(self.task_memory * 2**20)
