"""Sheet selection, cell types, date systems, error cells and merged ranges in workbooks."""

import datetime as dt

import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from openpyxl.worksheet.cell_range import CellRange

import rowdist
from rowdist import RowdistError
from support.tables import get_snapshot, read_keys, read_typed_cells

HOUR, DAY = 3600, 86400
CLEAN_CELLS = {"A1": "city", "B1": "price", "A2": "Oslo", "B2": 0.1, "A4": "Rome", "B4": 7}
EXPECTED = {"city": ("text", ["Oslo", "Rome"]), "price": ("number", [0.1, 7])}
SALES_HEADER = ["city", "price", "day", "paid", "zip"]
SALES_ROWS = [
    ["Oslo", 12.5, dt.date(2024, 1, 5), True, "00123"],
    ["New York, NY", 1300.25, dt.date(2024, 2, 17), False, "10001"],
    ["Zürich", 7.125, dt.date(2024, 3, 9), True, "08001"],
    ["Oslo", -4.0, dt.date(2024, 11, 30), False, "00123"],
]
EXPECTED_SALES = read_typed_cells(rowdist.table(pd.DataFrame(SALES_ROWS, columns=SALES_HEADER)))


def save_cells(path, *, is_1904=False, hidden=(), **sheets):
    """Save `sheets`, each {address: value}, where a value may be (number, number format)."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    if is_1904:
        workbook.epoch = CALENDAR_MAC_1904
    for name, values in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for address, value in values.items():
            cell = sheet[address]
            if isinstance(value, tuple):
                value, cell.number_format = value
            cell.value = value
            if str(value).startswith("#"):
                cell.data_type = "e"
    workbook.save(path)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.dat"


def make_column(values):
    return {f"A{row}": value for row, value in enumerate(["x", *values], 1)}


@pytest.mark.parametrize("is_1904", [False, True])
class TestDateSystems:
    @pytest.mark.parametrize(
        "hours", [[30, 48], [5, 30], [5, 24], [-30, -24, -0.5, 0, 5], [1000.25, 1.5 / HOUR]]
    )
    def test_durations_keep_sign_and_magnitude(self, path, is_1904, hours):
        save_cells(path, is_1904=is_1904, s=make_column((hour / 24, "[h]:mm:ss") for hour in hours))
        seconds = [hour * HOUR for hour in hours]
        assert read_typed_cells(rowdist.table(path)) == {"x": ("interval", seconds)}

    @pytest.mark.parametrize(
        ("expected_type", "hours"), [("time", [0, 9.5, 23]), ("interval", [-6, 2])]
    )
    def test_times_are_durations_only_if_one_is_negative(self, path, is_1904, expected_type, hours):
        save_cells(path, is_1904=is_1904, s=make_column((hour / 24, "h:mm:ss") for hour in hours))
        seconds = [hour * HOUR for hour in hours]
        assert read_typed_cells(rowdist.table(path)) == {"x": (expected_type, seconds)}

    def test_dates_are_relative_to_workbook_epoch(self, path, is_1904):
        timestamps = ["2024-02-29", "2024-02-29 09:30:00", "1999-12-31 23:59:59.250"]
        epoch = dt.datetime(1904, 1, 1) if is_1904 else dt.datetime(1899, 12, 30)
        days = [
            (dt.datetime.fromisoformat(text) - epoch).total_seconds() / DAY for text in timestamps
        ]
        save_cells(path, is_1904=is_1904, s=make_column((day, "mm-dd-yy") for day in days))
        assert read_keys(rowdist.table(path, key="x", header=True)) == {"x": timestamps}


def test_overflowing_duration_is_rejected(path):
    with pytest.raises(RowdistError, match=r"Cannot read 'book\.dat' as a workbook"):
        rowdist.table(save_cells(path, s=make_column([(1e12, "[h]:mm:ss")])))


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#SPILL!", "#CALC!", "#NEXT_YEAR!"])
def test_error_cell_is_missing(path, error):
    table = rowdist.table(save_cells(path, s=make_column([1, error, 3])))
    assert read_typed_cells(table) == {"x": ("number", [1, None, 3])}


@pytest.mark.parametrize("address", ["A1048576", "XFD1", "F9"])
@pytest.mark.slow
def test_distant_whitespace_cell_is_ignored(path, address):
    source = rowdist.table(save_cells(path, s=CLEAN_CELLS | {address: " "}))
    assert read_typed_cells(source) == EXPECTED


def test_sheet_with_excessive_dimensions_is_rejected(path):
    save_cells(path, s=CLEAN_CELLS, old=CLEAN_CELLS | {"XFD1048576": " "}, hidden=["old"])
    assert read_typed_cells(rowdist.table(path)) == EXPECTED
    with pytest.raises(RowdistError, match="Delete any stray cells"):
        rowdist.table(path, "old")


def save_merged_sheet(path, rows, ranges, offset=0):
    """Save `rows`, moved down and right by `offset`, with the A1-style `ranges` merged."""
    workbook = openpyxl.Workbook()
    for row_number, row in enumerate(rows, 1 + offset):
        for column_number, value in enumerate(row, 1 + offset):
            if value is not None:
                workbook.active.cell(row_number, column_number, value)
    for address in ranges:
        cell_range = CellRange(address)
        cell_range.shift(offset, offset)
        workbook.active.merge_cells(cell_range.coord)
    workbook.save(path)
    return path


def read_values(path, **options):
    cells = read_typed_cells(rowdist.table(path, **options))
    return {name: values for name, (_, values) in cells.items()}


@pytest.mark.parametrize("offset", [0, 2])
def test_merged_value_fills_its_range(path, offset):
    rows = [
        ["Rota"],
        ["team", "early", "late", "hours"],
        ["red", "open", "shut", 4],
        [None, "closed", None, 0],
        [None, None, None, 1],
        ["Weekend"],
        ["blue", "open", None, 8],
        [None, "open", "open", 9],
    ]
    save_merged_sheet(path, rows, ["A1:D1", "A3:A5", "B4:C5", "A6:D6", "A7:A12"], offset)
    assert read_values(path) == {
        "team": ["red", "red", "red", "blue", "blue"],
        "early": ["open", "closed", "closed", "open", "open"],
        "late": ["shut", "closed", "closed", None, "open"],
        "hours": [4, 0, 1, 8, 9],
    }
    assert "all columns: 'Weekend'" in " ".join(get_snapshot(rowdist.table(path)).notes)


@pytest.mark.parametrize("options", [{}, {"header": 2}])
def test_merged_header_rows_are_joined(path, options):
    rows = [
        ["Survey"],
        ["Id", "Likes", None, "Age"],
        [None, "Soup", "Pie"],
        *([i, "yes", "no", 20 + i] for i in range(5)),
    ]
    save_merged_sheet(path, rows, ["A1:D1", "A2:A3", "B2:C2", "D2:D3"])
    values = read_values(path, **options)
    assert list(values) == ["Id", "Likes: Soup", "Likes: Pie", "Age"]
    assert values["Age"] == [20, 21, 22, 23, 24]


def test_merged_header_names_only_columns_with_data(path):
    rows = [["skill", None, "pay"], ["saw", "weld", 5], ["lift", "drive", 6]]
    save_merged_sheet(path, rows, ["A1:B1", "C1:D1", "C2:D2", "C3:D3"])
    assert read_values(path) == {
        "skill": ["saw", "lift"],
        "skill_1": ["weld", "drive"],
        "pay": [5, 6],
    }


def test_total_with_merged_label_is_removed(path):
    rows = [["shop", "item", "n"], ["mall", "tea", 2], ["pier", "mug", 3], ["Total", None, 5]]
    assert read_values(save_merged_sheet(path, rows, ["A4:B4"]))["n"] == [2, 3]


def test_repeated_page_header_is_removed(path):
    page = [["Stock list"], ["item", "shop", "n"], ["tea", "mall", 2], ["mug", "pier", 3]]
    save_merged_sheet(path, page * 2, ["A1:C1", "A5:C5"])
    assert read_values(path)["n"] == [2, 3, 2, 3]


def save_rows(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_sheet_preserves_precision_and_reports_late_unparseable_cells(tmp_path):
    rows = [
        ["small", "at", "late"],
        *[[1.25e-12, dt.time(9, 30), 1]] * 1500,
        ["#DIV/0!", None, "x"],
    ]
    table = rowdist.table(save_rows(tmp_path / "book.xlsx", sales=rows))
    assert read_typed_cells(table)["small"] == ("number", [1.25e-12] * 1500 + [None])
    assert read_typed_cells(table)["at"] == ("time", [34200] * 1500 + [None])
    assert "'x' in data row 1,501" in get_snapshot(table).fields["late"].note
    assert "read as missing in 'small'" in get_snapshot(table).notes[0]


def test_sheet_numbers_are_unambiguous_but_text_can_be_ambiguous(tmp_path):
    rows = [["real", "typed", "lead", "id"], [1.234, "2.500", "0,5", 10**14 + 1]]
    table = rowdist.table(save_rows(tmp_path / "book.xlsx", sales=rows), key="id")
    assert (read_typed_cells(table)["real"][1], read_keys(table)["id"]) == ([1.234], [10**14 + 1])
    assert "ambiguous" in get_snapshot(table).fields["typed"].error_message


def test_sheet_gives_same_table_as_csv(tmp_path):
    rows = [[], ["Report"], [], SALES_HEADER, *SALES_ROWS[:2], [], *SALES_ROWS[2:]]
    path = save_rows(tmp_path / "book.dat", sales=[[None, *row] for row in rows])
    assert read_typed_cells(rowdist.table(path)) == EXPECTED_SALES
    assert read_typed_cells(rowdist.table(path, decimal=",")) == EXPECTED_SALES


def test_workbook_with_several_sheets_requires_name(tmp_path):
    path = save_rows(
        tmp_path / "book.xlsx", sales=[SALES_HEADER, *SALES_ROWS], notes=[["a"], ["b"]]
    )
    assert read_typed_cells(rowdist.table(path, "sales")) == EXPECTED_SALES
    with pytest.raises(RowdistError, match="Name one of 'sales', 'notes'"):
        rowdist.table(path)
    with pytest.raises(RowdistError, match="Did you mean 'sales'"):
        rowdist.table(path, "sale")
