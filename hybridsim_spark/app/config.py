"""The settings of a command or a call, beyond those of the method."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings, Table, setting
from hybridsim_spark.io.secrets import has_password

# The settings that name a table to read, each with its title in messages.
INPUTS = {
    "vertices": "The vertex table",
    "edges": "The edge table",
    "interactions": "The interactions table",
    "other_vertices": "The other vertex table",
    "other_edges": "The other edge table",
    "known": "The known table",
    "truth": "The truth table",
    "pairs": "The pairs table",
    "sources": "The sources table",
    "targets": "The targets table",
    "similarities": "The similarity table",
}
PATH_OPTIONS = ("table", "examples", "model", "matrix")


@dataclass(frozen=True)
class CommandSettings(Settings):
    """What to compute, from which files and into which folder."""

    vertices: str | None = setting(None, "a file, folder, glob or table:NAME", path=True)
    edges: str | None = setting(None, "the same; without edges, every score is the content score", path=True)
    interactions: str | None = setting(None, "which user had which item; the vertices are then the items", path=True)
    user: str = setting("user", "the column of the interactions with a user's id")
    item: str = setting("item", "the column of the interactions with an item's id")
    other_vertices: str | None = setting(None, "the second catalogue, whose ids are apart from the first's", path=True)
    other_edges: str | None = setting(None, "the second catalogue's links", path=True)
    other_id: str | None = setting(None, "its id column (else as id)")
    other_content: tuple[str, ...] = setting((), "its content columns, in the order of content's (else the same names)")
    known: str | None = setting(None, "src, dst pairs that are known to match", path=True)
    truth: str | None = setting(None, "src, dst pairs that are known to be right, used only to judge", path=True)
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
    engine: Literal["auto", "embedded", "spark"] = setting("auto", "auto is embedded, unless something points to Spark")
    master: str | None = setting(None, "Spark's master (else Spark's own, or all local cores)")
    spark: dict[str, Any] = setting({}, "a Spark setting; repeat it for more")
    jars: tuple[str, ...] = setting((), "the GraphFrames JARs on disk (else fetched from Maven Central)", path=True)
    verbose: bool = setting(False, "show Spark's own warnings and errors")
    command: str = setting("run", "")  # as `for_command` sets it

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f'There is no text encoding "{self.encoding}". Try utf-8, cp1252 or utf-16.') from None
        if not self.tables:
            raise InputError("tables is empty. Name any of combined, profile, contextual, neighbor, content.")
        for name, path in self.paths.items():
            if path == "":
                raise InputError(f"{name} is empty. Give a path.")
            if has_password(path):
                raise InputError(
                    f"The URL of {name} holds a password, which Spark would show. Give credentials as Spark settings."
                )
        if self.pairs:
            self.refuse_selection_beside_pairs(sources=bool(self.sources), targets=bool(self.targets))

    def for_command(self, command: str) -> "CommandSettings":
        """`recommend` learns from shared users in its own way, and takes them as content only for want of any."""
        settings = replace(self, command=command, time=self.time if command == "recommend" else None)
        joins = self.interactions and command != "match" and not (settings.lists_for_users and self.content)
        return settings.with_shared_users() if joins else settings

    @property
    def lists_for_users(self) -> bool:
        """Whether the result's `src` is a user."""
        return self.command == "recommend" and bool(self.interactions)

    @property
    def given_table(self) -> Table | None:
        """For a command that chooses the table itself, unless it is told."""
        return self.tables[0] if "tables" in self.given else None

    @property
    def paths(self) -> dict[str, str]:
        """By setting or option, each that names a file or folder."""
        given = {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.metadata["path"]}
        given |= {name: value for name, value in self.options.items() if name.rpartition(".")[2] in PATH_OPTIONS}
        return {name: path for name, path in given.items() if isinstance(path, str)}
