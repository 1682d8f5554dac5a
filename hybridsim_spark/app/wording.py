"""The lines that both the command and a notebook show of a table."""

from collections.abc import Iterator
from typing import Any

WIDEST = 48  # characters of an id or a title


def concentration(
    commonest_dst: list[dict[str, Any]], isolated_share_of_places: float, isolated_share_of_vertices: float
) -> Iterator[str]:
    if commonest_dst:
        listed = (f"{str(dst['id'])[:WIDEST]} ({dst['share_of_lists']:.1%})" for dst in commonest_dst[:3])
        yield f"  In the most lists: {', '.join(listed)}"
    if commonest_dst and isolated_share_of_vertices:
        yield (
            f"  Isolated vertices are {isolated_share_of_vertices:.1%} of the graph, "
            f"and hold {isolated_share_of_places:.1%} of the places."
        )
