"""Opening the two catalogues of `match`."""

from collections.abc import Mapping
from dataclasses import replace

from hybridsim_spark import measures
from hybridsim_spark.app.config import INPUTS, CommandSettings
from hybridsim_spark.app.inputs import Request, once
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.matching.catalogues import Catalogue
from hybridsim_spark.matching.matches import MatchInputs
from hybridsim_spark.pipeline import Inputs
from hybridsim_spark.runtime.datasets import Dataset


def match_inputs(request: Request) -> MatchInputs:
    request = Request(settings := replace(request.settings, threshold=None), request.reader)  # it is no content score
    as_text = [measures.reads_as_text(settings, name) for name in settings.content]
    others = replace(
        settings,
        vertices=settings.other_vertices,
        edges=settings.other_edges,
        sources=settings.targets,
        id=settings.other_id or settings.id,
        content=settings.other_content or settings.content,
    )
    columns = list(zip(settings.content, others.content, strict=True))
    with request.runner.step("read"):
        first = _catalogue(request, settings, {plain(other): name for name, other in columns}, as_text)
        other = _catalogue(request, others, {plain(name): other for name, other in columns}, as_text)
        known, truth = (_pairs(request, name) for name in ("known", "truth"))
    shown = set(map(plain, (*first.settings.show, *other.settings.show)))
    for name in (name for name in settings.show if plain(name) not in shown):
        raise InputError(f'Neither catalogue has a column "{name}" to show. Check --show.')
    return MatchInputs(first, other, known, truth)


def _catalogue(
    request: Request, settings: CommandSettings, own_names: Mapping[str, str], as_text: list[bool]
) -> Catalogue:
    """A content column may be named as either catalogue spells it. One to show need be in only one of them."""
    read, content = request.reader.read, set(map(plain, settings.content))

    def spelled(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name if plain(name) in content else own_names.get(plain(name), name) for name in names)

    def vertices_with(*show: str) -> Dataset | None:
        assert settings.vertices
        id, *others = once(settings.id, *replace(settings, show=show).columns)
        typed = {name: own for name, own in zip(settings.content, as_text, strict=True) if name in others}
        try:
            return read(settings.vertices, Wanted("vertices", (id,), tuple(others)), typed)
        except InputError:
            if show:
                return None
            raise

    settings = replace(
        settings, same=spelled(settings.same), different=spelled(settings.different), show=spelled(settings.show)
    )
    if not (vertices := vertices_with(*settings.show)):
        settings = replace(settings, show=tuple(filter(vertices_with, settings.show)))
        vertices = vertices_with(*settings.show)
    assert vertices
    ids = vertices.pick(INPUTS["vertices"], id=settings.id)
    listed = read(settings.sources, Wanted("ids", (settings.id,)), {}, ids) if settings.sources else None
    return Catalogue(Inputs(vertices, request.edges(settings.edges, ids), sources=listed), settings)


def _pairs(request: Request, name: str) -> Dataset | None:
    path = getattr(request.settings, name)
    return path and request.reader.read(path, Wanted("pairs", ("src", "dst")), {})
