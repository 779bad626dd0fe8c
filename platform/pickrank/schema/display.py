"""Small tables for people, as text for a terminal and as HTML for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

_LONGEST_CELL = 60


class Table(NamedTuple):
    """Numbers get three decimals, and a user's text is cut and stays on its line."""

    header: Sequence[str]
    rows: Iterable[Sequence[Any]]

    def text(self) -> str:
        cells = [list(map(cell, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

    def html(self) -> str:
        def row(values: Sequence[Any], tag: str) -> str:
            cells = (f'<{tag} style="text-align:left">{escape(cell(v))}</{tag}>' for v in values)
            return f"<tr>{''.join(cells)}</tr>"

        return f"<table>{row(self.header, 'th')}{''.join(row(r, 'td') for r in self.rows)}</table>"


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}"
    text = "".join(each if each.isprintable() else " " for each in str(value)[: _LONGEST_CELL + 1])
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 1]}…"


def with_interval(rate: float | None, interval: list[float] | None) -> str:
    return f"{cell(rate)} ({' to '.join(map(cell, interval))})" if interval else "-"


def as_text(parts: Iterable[str | Table]) -> str:
    return "\n".join(part if isinstance(part, str) else part.text() for part in parts)


def as_html(parts: Iterable[str | Table]) -> str:
    return "".join(
        f"<p>{escape(part)}</p>" if isinstance(part, str) else part.html() for part in parts
    )
