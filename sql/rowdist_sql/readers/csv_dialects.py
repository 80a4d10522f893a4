"""Detection of a CSV file's separator and quote character from its first lines."""

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from rowdist_sql.errors import RowdistError

SEPARATORS = "\t;|,"  # the first wins a tie, since it is the least likely to occur in a value
RARE_SEPARATORS = "~^\x01 "  # never detected, but suggested in an error message
# An unused separator is reported if it splits this fraction of the lines into equally many parts.
MIN_CONSISTENT_LINE_FRACTION = 0.9
MAX_CELL_LENGTH = 1 << 24  # in characters

_PLAIN_NUMBER = re.compile(r"-?[\d.]+")
_FIELD_SIZE_LIMIT_LOCK = threading.Lock()


class CsvDialect(NamedTuple):
    separator: str
    quote: str
    """Empty if the file has no quoting."""

    def create_reader(self, lines: Iterable[str]) -> Any:
        """Return a strict `csv.reader`, for the first rows and for locating a malformed row."""
        separator, quote = self
        if len(separator) != 1 or len(quote) > 1 or separator in f"\r\n{quote}":
            raise RowdistError(
                "The separator and the quote must be two different single characters, but "
                f"separator={separator!r} and quote={quote!r} (--separator, --quote)."
            )
        return csv.reader(
            lines,
            delimiter=separator,
            quotechar=quote or None,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )


def detect_dialect(head_lines: list[str], separator: str | None, quote: str | None) -> CsvDialect:
    """Return the dialect, detecting `separator` and `quote` from `head_lines` if they are None."""
    if quote is None:
        quote = _detect_quote(head_lines)
    separator = separator or _detect_separator(head_lines, quote)
    return CsvDialect(separator.replace(r"\t", "\t"), quote)


def reject_unsplit_rows(file_name: str, rows: list[list[str]]) -> None:
    """Raise if every row is one cell that some separator would split consistently."""
    if len(rows) < 2 or any(len(row) > 1 for row in rows):
        return
    for separator in (*SEPARATORS, *RARE_SEPARATORS):
        split_rows = [cell.split(None if separator == " " else separator) for [cell] in rows]
        column_count = len(split_rows[0])
        consistent_count = sum(len(row) == column_count for row in split_rows)
        is_consistent = consistent_count >= MIN_CONSISTENT_LINE_FRACTION * len(rows)
        is_numeric = separator == " " and all(map(_PLAIN_NUMBER.fullmatch, split_rows[-1]))
        if is_consistent and (column_count > 2 or (column_count == 2 and is_numeric)):
            if separator in SEPARATORS:
                hint = "Remove the quotes around each line, which hide that separator"
            else:
                hint = f"Pass that separator (separator={separator!r}, --separator)"
            raise RowdistError(
                f"Each line of {file_name!r} is one cell, with {column_count} parts between "
                f"{separator!r}. {hint} or, if the file has one column, pass separator=','."
            )


@contextmanager
def set_field_size_limit() -> Iterator[None]:
    """Raise the csv module's process-wide field size limit, and restore it on exit."""
    with _FIELD_SIZE_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def _detect_quote(head_lines: list[str]) -> str:
    """Return the apostrophe if it encloses a cell in most lines, and else the double quote."""
    separator = f"[{SEPARATORS}]"

    def count_quoted_lines(quote: str) -> int:
        quoted_cell = rf"(^|{separator}) *{quote}[^{quote}]*{quote}({separator}|\s*$)"
        return sum(quote in line and bool(re.search(quoted_cell, line)) for line in head_lines)

    threshold = max(count_quoted_lines('"'), len(head_lines) / 2)
    return "'" if count_quoted_lines("'") > threshold else '"'


def _detect_separator(head_lines: list[str], quote: str) -> str:
    """Return the separator that gives the most rows the same number of cells, or else a comma."""

    def score_separator(separator: str) -> tuple[int, int]:
        """Return the number of rows with the modal width and, to break ties, of split rows."""
        width_counts: Counter[int] = Counter()
        with suppress(csv.Error):
            reader = CsvDialect(separator, quote).create_reader(head_lines)
            width_counts.update(len(row) for row in reader if row)
        modal_width, row_count = width_counts.most_common(1)[0] if width_counts else (0, 0)
        split_row_count = width_counts.total() - width_counts[1]
        return (row_count, split_row_count) if modal_width > 1 else (0, 0)

    scores = {
        separator: score_separator(separator)
        for separator in SEPARATORS
        if any(separator in line for line in head_lines)
    }
    best_separator = max(scores, key=scores.__getitem__, default="")
    return best_separator if best_separator and scores[best_separator][0] else ","
