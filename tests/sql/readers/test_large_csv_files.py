"""Block-wise parsing and pattern-based typing give the same results as cell-by-cell reading."""

import csv
import io
import pickle
import random
import tempfile

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rowdist
from rowdist import RowdistError
from rowdist_sql.aggregation.engine import open_engine
from rowdist_sql.readers import csv_blocks, header_detection
from rowdist_sql.schema import spooling
from rowdist_sql.schema import table as tables
from rowdist_sql.type_inference.parsing.notations import NOTATIONS
from rowdist_sql.type_inference.parsing.parse_statistics import bind_cell, compute_parse_statistics
from support.tables import get_snapshot, read_typed_cells

DIALECTS = [(",", '"'), (";", "'"), ("\t", '"'), (" ", '"'), ("|", ""), ("§", "þ"), ("^", "\\")]
LINE_ENDS = ["\n", "\r\n", "\r"]


def generate_csv_text(rng, separator, quote, column_count):
    """Return mostly valid rows with quotes, control characters, blank lines and mixed line ends."""
    characters = [*"abé \t\0\x01\xa0\ufeff\\#", quote]

    def make_cell():
        if quote and rng.random() < 0.4:
            text = "".join(rng.choices([*characters, separator, *LINE_ENDS], k=rng.randrange(5)))
            return " " * rng.randrange(3) + quote + text.replace(quote, 2 * quote) + quote
        text = "".join(rng.choices(characters, k=rng.randrange(4)))
        if separator == " ":
            return "x" + text.replace(" ", "")
        return "x" + text if text.lstrip(" ")[:1] == quote else text

    def make_line():
        if (draw := rng.random()) < 0.15:
            return rng.choice(["", " ", "\t", separator * rng.randrange(6), quote * 2])
        if draw < 0.17:
            return "".join(rng.choices([*characters, separator, quote], k=6))
        return separator.join(make_cell() for _ in range(column_count))

    text = "".join(make_line() + rng.choice(LINE_ENDS) for _ in range(rng.randrange(30)))
    return text.rstrip("\r\n") if rng.random() < 0.3 else text


def parse_with_csv_module(text, separator, quote, column_count):
    """Return the expected data rows and notes, or the prefix of the expected error message."""
    quoting = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True, **quoting)
    rows, line_number = [], 1
    empty_row_count = trimmed_count = 0
    try:
        for row in reader:
            if not "".join(row).strip():
                empty_row_count += column_count in (1, len(row))
            elif len(row) != column_count:
                return (
                    f"Line {line_number} of 't' does not have {column_count} cells but {len(row)}"
                )
            else:
                rows.append([cell.strip() or None for cell in row])
                trimmed_count += sum(cell.strip() not in ("", cell) for cell in row)
            line_number = reader.line_num + 1
    except csv.Error:
        return f"Line {line_number} of 't' has a quote"
    data_rows = [row for row in rows[1:] if column_count == 1 or row != rows[0]]
    notes = {"Repeated header rows left out of 't'": len(rows) - 1 - len(data_rows)}
    notes["Empty rows left out of 't'"] = empty_row_count
    notes["Cells of 't' with spaces trimmed from their ends"] = trimmed_count
    return data_rows, [f"{label}: {count}." for label, count in notes.items() if count]


@pytest.mark.parametrize(("separator", "quote"), DIALECTS)
@pytest.mark.slow
def test_any_block_size_matches_csv_module(tmp_path, monkeypatch, separator, quote):
    rng, path, outcome_types = random.Random(separator), tmp_path / "t", set()
    monkeypatch.setattr(header_detection, "HEAD_ROW_COUNT", 2)
    monkeypatch.setattr(csv_blocks, "BLOCK_LENGTH_PER_COLUMN", 0)
    for _ in range(150):
        monkeypatch.setattr(csv_blocks, "MIN_BLOCK_LENGTH", rng.choice([1, 7, 60, 10_000]))
        column_count, encoding = rng.randint(1, 4), rng.choice(["utf-8", "utf-16"])
        head_text = "".join(separator.join(row[:column_count]) + "\n" for row in ("abcd", "efgh"))
        text = head_text + generate_csv_text(rng, separator, quote, column_count)
        path.write_bytes(text.encode(encoding))
        options = {"header": True, "separator": separator, "quote": quote, "encoding": encoding}
        expected = parse_with_csv_module(text, separator, quote, column_count)
        outcome_types.add(type(expected))
        if isinstance(expected, str):
            with pytest.raises(RowdistError, match=expected):
                rowdist.table(path, **options)
            continue
        with rowdist.table(path, **options).open_snapshot() as table:
            expressions = [field.sql for field in table.fields.values()]
            rows = table.select_expressions(expressions).to_pylist()
            assert ([list(row.values()) for row in rows], list(table.notes)) == expected
    assert outcome_types == {str, tuple}


# Each "#" stands for a random digit, except in #DIV/0!.
CELL_PATTERNS = [
    *("#", "##", "-###", "######", "#.#", "#.###", "-##.###", "####.###", ".##", "#,#", "#,##"),
    *("#,###", "#.###,##", "#,###.##", "#.#e-##", "$#,###", "(#.#)", "##%", "€#", "# kg"),
    *("###################", "####-##-##", "####-0#-1#", "20##-1#-##T##:##:##"),
    *("2024-0#-1# 2#:##:##.###", "2024-01-0# 24:0#:00", "2024/#/## #:##:##+0#:#0", "##.0#.##"),
    *("#/#/##", "1#/##/20## #:## PM", "# Jan ##", "####-0#", "20##Q#", "q# 19##", "May ####"),
    *("##:##", "24:0#:0#", "###:##:##.#", "# days", "A-###", "0000-00-0#", "0000-00-00 00:00:0#"),
    *("#DIV/0!", "TRUE", "NA", "-inf", "é#"),
]
# The missing markers that CELL_PATTERNS can produce.
PATTERN_MISSING_MARKERS = ("NA", "#DIV/0!", "0000-00-00", "0000-00-00 00:00:00")


def is_code(cell):
    """Return whether `cell` is all digits, but has a leading zero or may overflow 64 bits."""
    has_leading_zero = len(cell) > 1 and cell.startswith("0")
    return cell.isdigit() and (len(cell) > 18 or has_leading_zero)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_pattern_statistics_match_per_cell_evaluation(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(tables, "BATCH_ROW_COUNT", 70)

    def fill_digits(pattern):
        digits = (
            rng.choice("00123456789") if character == "#" else character for character in pattern
        )
        return pattern if pattern == "#DIV/0!" else "".join(digits)

    columns = {pattern: [fill_digits(pattern) for _ in range(200)] for pattern in CELL_PATTERNS}
    columns["all"] = [fill_digits(rng.choice(CELL_PATTERNS)) if i % 9 else None for i in range(200)]
    with rowdist.table(pa.table(columns)).open_snapshot() as table:
        statistics = compute_parse_statistics(table, list(columns), NOTATIONS)

    rows = pa.table({"name": list(columns), "cells": list(columns.values())})
    counts = ", ".join(
        f"count(*) FILTER ({bind_cell('cell', notation.match_sql)})" for notation in NOTATIONS
    )
    query = f"SELECT name, {counts} FROM (SELECT name, unnest(cells) AS cell FROM rows) GROUP BY 1"
    for name, *expected in duckdb.connect().register("rows", rows).sql(query).fetchall():
        nonempty_cells = [cell for cell in columns[name] if cell]
        markers = [cell for cell in nonempty_cells if cell in PATTERN_MISSING_MARKERS]
        codes = [cell for cell in nonempty_cells if is_code(cell)]
        assert list(statistics[name].parseable_counts.values()) == expected, name
        assert statistics[name].present_count == len(nonempty_cells) - len(markers)
        assert sorted(statistics[name].missing_markers) == sorted(set(markers))
        assert statistics[name].code_example == min(codes, default=None)


@pytest.fixture
def large_csv(tmp_path, monkeypatch):
    """Return the path and the frame of a file that has many blocks and is spooled to disk."""
    monkeypatch.setattr(csv_blocks, "MIN_BLOCK_LENGTH", 5000)
    monkeypatch.setattr(csv_blocks, "BLOCK_LENGTH_PER_COLUMN", 0)
    monkeypatch.setattr(spooling, "MAX_IN_MEMORY_BYTES", 10_000)
    frame = rowdist.demo.orders(3000)
    frame.to_csv(tmp_path / "orders.csv", index=False)
    return tmp_path / "orders.csv", frame


def test_spooled_rows_survive_file_change_and_pickling(large_csv):
    path, frame = large_csv
    source = rowdist.table(path)
    path.write_text("changed")
    expected = read_typed_cells(rowdist.table(frame))
    assert read_typed_cells(source) == expected
    assert read_typed_cells(pickle.loads(pickle.dumps(source))) == expected


def test_error_names_unusable_temporary_directory(large_csv, monkeypatch):
    path, frame = large_csv
    rowdist.fit(frame)
    monkeypatch.setattr(tempfile, "tempdir", str(path.with_name("absent")))
    with pytest.raises(RowdistError, match=r"temporary directory .*absent"):
        rowdist.fit(path)


def test_error_in_last_block_is_reported_by_lazy_read(large_csv):
    path, _ = large_csv
    valid_bytes = path.read_bytes()
    for last_row, message in [
        (b"1,2\n", "Line 3,002 .* but 2"),
        (b'"1,2\n3\n', "Line 3,002 .* quote"),
        (b"\xe9\n", "name its encoding"),
    ]:
        path.write_bytes(valid_bytes + last_row)
        with pytest.raises(RowdistError, match=message):
            rowdist.fit(path)


@pytest.mark.slow
def test_columns_are_available_before_rows_are_read(tmp_path):
    wide_frame = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (200, 2000))).add_prefix("c")
    (path := tmp_path / "wide.csv").write_text(wide_frame.to_csv())
    metric = rowdist.fit(path, columns=["c1", "c1999"])
    expected = rowdist.fit(wide_frame, columns=["c1", "c1999"])
    np.testing.assert_array_equal(metric.pairwise(wide_frame), expected.pairwise(wide_frame))

    path.write_text(wide_frame.to_csv() + "a row that is too short\n")
    with open_engine(path) as engine:
        assert list(engine.table.fields) == ["column1", *wide_frame]
        with pytest.raises(RowdistError, match="Line 202"):
            engine.count_rows()


def test_unnamed_column_with_first_value_after_head_rows_is_preserved(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,,\n" + "1,,\n" * 1500 + "2,,x\n")
    assert list(get_snapshot(rowdist.table(path)).fields) == ["a", "column3"]
