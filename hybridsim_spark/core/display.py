"""HTML for notebooks. Every value is escaped here, so users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from numbers import Number
from typing import Any

WIDEST = 80  # characters of a cell
# Notebooks would typeset whatever lies between two dollar signs.
PLAIN = 'class="tex2jax_ignore mathjax_ignore"'


def paragraph(text: str) -> str:
    return f"<p {PLAIN}>{escape(text)}</p>"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A column's heading is aligned as its first cell is."""
    rows = list(rows)
    sides = ["right" if rows and isinstance(rows[0][at], Number) else "left" for at in range(len(header))]

    def line(tag: str, values: Sequence[Any]) -> str:
        cells = zip(sides, map(_text, values), strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table {PLAIN}><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def page(html: str) -> str:
    """A whole page in a frame, which keeps its styles from the notebook."""
    return f'<iframe sandbox srcdoc="{escape(html)}" style="width: 100%; height: 40em; border: 0"></iframe>'


def _text(value: Any) -> str:
    text = "" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
    return escape(text if len(text) <= WIDEST else text[: WIDEST - 1] + "…")
