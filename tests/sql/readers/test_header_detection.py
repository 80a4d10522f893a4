"""Detection of header rows, and the `header` option for files where that is ambiguous."""

from pathlib import Path

import openpyxl
import pytest

import rowdist
from rowdist import RowdistError
from rowdist.cli import main
from support.tables import get_snapshot, read_typed_cells

ROWS_BELOW_TEXT_ROW = "".join(f"Oslo,{20 + i},{1.5 * i}\n" for i in range(30))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, text):
    Path(name).write_bytes(text.encode())
    return name


def test_single_column_with_spaces_is_not_split():
    assert len(rowdist.table(write_file("t", "name\nNew York City\nRio de Janeiro\n"))) == 2
    assert len(rowdist.table(write_file("t", "made at\n2024-01-01 10:00\n2024-01-02 11:00\n"))) == 2


@pytest.mark.parametrize("titles", [[], [["Survey"], []], [["Exported", "2024-05-01"]]])
@pytest.mark.parametrize("as_sheet", [False, True])
def test_multiple_header_rows_are_joined(titles, as_sheet):
    header = [["Id", "Likes", "", "", "Age"], ["", "Soup", "Pie", "Stew", "Age"]]
    rows = [*titles, *header, *([i, "yes", "no", "yes", 20 + i] for i in range(9))]
    write_file("t", "".join(",".join(map(str, row)) + "\n" for row in rows))
    if as_sheet:
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save("t")
    cells = read_typed_cells(rowdist.table("t", header=2))
    assert list(cells) == ["Id", "Likes: Soup", "Likes: Pie", "Likes: Stew", "Age"]
    assert cells["Age"] == ("number", list(range(20, 29)))
    assert main(["fit", "t", "--header-rows", "2", "--output", "m"]) == 0
    assert "Likes: Pie" in rowdist.load("m").names
    with pytest.raises(RowdistError, match="header rows must be"):
        rowdist.table("t", header=-1)


def test_units_row_with_dashes_is_second_header_row():
    path = write_file("t.csv", "number,town,price\n-,,$\n1,Leeds,2.5\n2,York,3.5\n")
    with pytest.raises(RowdistError, match="more than one row of header"):
        rowdist.table(path)
    assert rowdist.table(path, header=2).provenance.columns == ("number", "town", "price: $")


def test_recurring_first_row_of_text_is_removed_only_if_it_differs_from_data():
    with pytest.raises(RowdistError, match="header or a row of data"):
        rowdist.table(write_file("t", "Oslo,Norway\nLima,Peru\nRome,Italy\n" * 5))
    export = "town,size\nOslo,big\nOslo,small\nLima,big\nLima,small\n"
    assert len(rowdist.table(write_file("t", export * 5))) == 20


@pytest.mark.parametrize("first_row", ["unknown,unknown,unknown", "Oslo,unknown,unknown"])
def test_error_for_text_row_below_header_names_option_that_preserves_it(first_row):
    path = write_file("t.csv", f"town,age,pay\n{first_row}\n{ROWS_BELOW_TEXT_ROW}")
    with pytest.raises(RowdistError, match=r"'unknown' has text in .* is data, pass header=True"):
        rowdist.table(path)
    cells = read_typed_cells(rowdist.table(path, header=True))
    assert cells["age"] == ("number", [None, *range(20, 50)])


def test_note_for_text_row_read_as_header_names_option_that_preserves_it():
    path = write_file("t.csv", f"unknown,unknown,unknown\n{ROWS_BELOW_TEXT_ROW}")
    assert "is data, pass header=False" in get_snapshot(rowdist.table(path)).notes[0]
    assert len(rowdist.table(path, header=False)) == 31
