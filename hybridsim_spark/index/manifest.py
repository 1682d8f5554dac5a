"""What an index holds, and `manifest.json`, which describes it. All other files are parts of stored tables."""

import base64
import json
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NoReturn

import pyarrow as pa

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.version import __version__
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.measures.base import Form, Source, Statistics
from hybridsim_spark.measures.fitting import Fitted
from hybridsim_spark.measures.names import kind_of, title_of
from hybridsim_spark.runtime.schemas import readable_schema
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.lists import Lists

FORMAT_VERSION = 1
FOLDER, MANIFEST = "index", "manifest.json"

Json = dict[str, Any]


@dataclass(frozen=True)
class IndexContents:
    settings: Json  # those that decide the rows
    columns: pa.Schema  # the id, and the columns that the content and the pair rules read
    turnover: float  # the share of the vertices that has changed since the statistics were fitted
    vertices: StoredTable  # as `differences.summarise` makes it
    edges: Edges
    roles: StoredTable | None  # `Rules.table`
    mean_scales: StoredTable | None  # with a profile table: the `scale` that brings each m(v) to length 1
    fields: tuple[Fitted, ...]
    recalls: dict[str, float]  # under lsh: the least that each table can have had after the last full run
    lists: dict[str, Lists]  # by table


@dataclass(frozen=True)
class Manifest:
    where: str  # for messages
    data: Json

    @classmethod
    def text_of(cls, contents: IndexContents, checksums: Mapping[Part, int]) -> str:
        files = {part.name: {"rows": part.rows, "bytes": part.bytes, "crc32": crc} for part, crc in checksums.items()}
        data = {"format_version": FORMAT_VERSION, "written_by": __version__, **vars(contents), "files": files}
        data = json.loads(json.dumps(data, default=_plain))
        return json.dumps(data | {"crc32": _checksum_of(data)}, indent=1) + "\n"

    @classmethod
    def read(cls, where: str, text: bytes) -> "Manifest":
        try:
            data = json.loads(text)
            version = data["format_version"]
        except (ValueError, KeyError, TypeError):
            refuse_damaged(where, f"{MANIFEST} cannot be read")
        if version != FORMAT_VERSION:
            raise InputError(
                f"The index {where} has the format version {version}, which is newer than this hybridsim "
                f"({__version__}) reads. Use a newer hybridsim, or make the index anew with `hybridsim run --index`."
            )
        if data.pop("crc32", None) != _checksum_of(data):
            refuse_damaged(where, f"{MANIFEST} does not match its checksum")
        return cls(where, data)

    @property
    def settings(self) -> Json:
        return self.data["settings"]

    @cached_property
    def parts(self) -> dict[str, Part]:
        return {name: Part(name, file["rows"], file["bytes"]) for name, file in self.data["files"].items()}

    def verified(self, name: str, content: pa.Buffer) -> pa.Buffer:
        """Refuse a file's bytes unless they are those that were written."""
        if zlib.crc32(content) != self.data["files"][name]["crc32"]:
            refuse_damaged(self.where, f"{name} does not match its checksum")
        return content

    def contents(self, own_measures: Collection[Any], stored: Callable[[Iterable[Part]], StoredTable]) -> IndexContents:
        """A measure of the user's own is code to run, so the index's word for it is not enough: the caller names it."""
        data = self.data

        def table(names: list[str] | None) -> Any:
            return names and stored(self.parts[name] for name in names)

        def field(saved: Json) -> Fitted:
            if (own := saved["options"].get("own")) and own not in own_measures:
                raise InputError(
                    f'The index {self.where} was made with the measure "{own}", which is code to run. '
                    f"If you trust it, name it again: --measure {own}"
                )
            tables = {name: table(names) for name, names in saved["statistics"]["tables"].items()}
            return Fitted(
                measure=kind_of(saved["measure"])(**saved["options"]),
                source=Source(tuple(saved["columns"]), Form[saved["form"].upper()]),
                statistics=Statistics(**saved["statistics"] | {"tables": tables}),
                rows=table(saved["rows"]),
                **{key: saved[key] for key in ("name", "weight", "empty", "width")},
            )

        def lists(saved: Json) -> Lists:
            rows = table(saved["table"])
            return Lists(rows, tuple(rows.blocks), saved["rows"], saved["sources"])

        return IndexContents(
            data["settings"],
            readable_schema(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(data["columns"])))),
            data["turnover"],
            table(data["vertices"]),
            Edges(**data["edges"] | {"table": table(data["edges"]["table"])}),
            table(data["roles"]),
            table(data["mean_scales"]),
            tuple(map(field, data["fields"])),
            data["recalls"],
            {name: lists(saved) for name, saved in data["lists"].items()},
        )


def refuse_damaged(where: str, fault: str) -> NoReturn:
    raise InputError(
        f"The index {where} is damaged: {fault}. Make it anew with `hybridsim run --index`, without --previous."
    ) from None


def _plain(value: Any) -> Any:
    """What the manifest has for a value that JSON has no form for. `Manifest.contents` reads it back."""
    match value:
        case StoredTable():
            return [part.name for part in value.parts]
        case pa.Schema():
            return base64.b64encode(value.serialize()).decode()
        case Edges():
            return {"table": value.table, "count": value.count, "isolated": value.isolated}
        case Lists():
            return {"table": value.table, "rows": value.rows, "sources": value.sources}
        case Fitted():
            return {
                "name": value.name,
                "weight": value.weight,
                "columns": value.source.names,
                "form": value.source.form.name.lower(),
                "measure": title_of(value.measure),
                "options": asdict(value.measure),
                "empty": value.empty,
                "width": value.width,
                "rows": value.rows,
                "statistics": vars(value.statistics),
            }
    return value.item()  # NumPy's numbers, as Python's


def _checksum_of(data: Json) -> int:
    return zlib.crc32(json.dumps(data, sort_keys=True).encode())
