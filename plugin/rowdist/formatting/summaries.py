"""Summaries of metrics and results, and their rendering as plain text and notebook HTML."""

import html
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from rowdist.formatting.values import escape_unprintable, format_value


class Summary(NamedTuple):
    """A title, a table of unformatted values, and notes to display below the table."""

    title: str
    table: pd.DataFrame
    notes: Sequence[str] = ()

    def format_table(self) -> pd.DataFrame:
        """Return `table` with printable strings as its cells and column names."""
        return self.table.astype(object).map(_format_cell).rename(columns=format_value)


def _format_cell(cell: object) -> str:
    """Format a cell. A string may be a whole sentence, so it is not truncated."""
    return escape_unprintable(cell) if isinstance(cell, str) else format_value(cell)


class Summarizable(ABC):
    """A base class that derives `repr` and the notebook display from `build_summary`."""

    @abstractmethod
    def build_summary(self) -> Summary: ...

    def __repr__(self) -> str:
        summary = self.build_summary()
        cells = summary.format_table()
        rows = [list(cells.columns), *cells.to_numpy().tolist()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table_lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([summary.title, *(table_lines if len(cells) else []), *summary.notes])

    def _repr_html_(self) -> str:
        summary = self.build_summary()
        with pd.option_context("display.max_colwidth", None):
            table = summary.format_table().to_html(index=False, justify="left", border=0)
        table = table.replace("<td>", '<td style="text-align: left">')
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in summary.notes)
        # These classes stop MathJax from typesetting the text between two dollar signs.
        opening_tag = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening_tag}<p><b>{html.escape(summary.title)}</b></p>{table}{notes}</div>"
