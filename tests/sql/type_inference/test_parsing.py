"""New files are parsed with the decimal mark, date order, unit and century of the fit."""

import datetime as dt

import pandas as pd
import pytest

import rowdist
from rowdist import RowdistError
from support.tables import read_typed_cells


@pytest.fixture
def open_csv(tmp_path):
    def open_csv(*lines, **options):
        path = tmp_path / "t.csv"
        path.write_text("\n".join(lines) + "\n")
        return rowdist.table(path, **options)

    return open_csv


def to_seconds(text):
    return pd.Timestamp(text, tz="UTC").timestamp()


@pytest.mark.parametrize(
    ("fitted_lines", "new_lines", "expected"),
    [
        (["a;x", "p;1.100,50", "q;7,25", "r;3"], ["a,x", "p,1.230"], 1230),
        (["a,x", "p,1.5", "q,7.25", "r,3"], ["a;x", "p;1.230"], 1.23),
        (["a;x", "0,5;1", "0,7;2", "1,5;3"], ["a;x", "2;1.230"], 1230),
        (["a;x", "0,5;1,5", "0,7;2,5", "1,5;3"], ["a,x", "0.5,1.230"], 1.23),
        (
            ["a,x", "p,25/01/2024", "q,26/03/2024"],
            ["a,x", "p,01/02/2024"],
            to_seconds("2024-02-01"),
        ),
        (
            ["a,x", "p,01/25/2024", "q,03/26/2024"],
            ["a,x", "p,01/02/2024"],
            to_seconds("2024-01-02"),
        ),
        (
            ["a,x", "p,25/01/2024", "q,26/03/2024"],
            ["a,x", "p,01/13/2024"],
            to_seconds("2024-01-13"),
        ),
        (["a,x", "p,0.5", "q,0.525", "r,3"], ["a;x;other", "p;1,230;3,5"], 1.23),
        (
            ["a,x", "p,25/01/2024", "q,26/03/2024"],
            ["a,x,b", "p,02/01/2024,02/25/2024"],
            to_seconds("2024-02-01"),
        ),
        (["a,x", "p,15%", "q,0", "r,20%"], ["a,x", "p,10%"], 0.1),
    ],
)
def test_new_file_is_parsed_with_fitted_convention(
    open_csv, tmp_path, fitted_lines, new_lines, expected
):
    rowdist.fit(open_csv(*fitted_lines), "gower").save(tmp_path / "metric")
    encoder = rowdist.load(tmp_path / "metric").encoder
    assert encoder.encode_rows(open_csv(*new_lines)).cells[0, 1] == expected


def test_decimal_option_overrides_fitted_convention(open_csv):
    metric = rowdist.fit(open_csv("x;a", "1,5;p", "2,5;q", "7;r"))
    assert metric.encoder.encode_rows(open_csv("x;a", "1.230;p", decimal=".")).cells[0, 0] == 1.23


@pytest.mark.parametrize(
    ("fitted_lines", "new_lines", "message"),
    [
        (
            ["15%", "20%", "9%"],
            ["15"],
            "percentages with other numbers, as with '15' in data row 1",
        ),
        (["15", "20", "9"], ["15%"], "was fitted on numbers such as 15"),
        (["$15", "$20", "$9"], ["€15"], "two currencies, as with '€15'"),
    ],
)
def test_unit_change_after_fit_raises_error(open_csv, fitted_lines, new_lines, message):
    with pytest.raises(RowdistError, match=message):
        rowdist.fit(open_csv("x", *fitted_lines)).encoder.encode_rows(open_csv("x", *new_lines))


@pytest.mark.parametrize(
    "year_offsets", [[-69], [-69, -3], range(-97, -20), range(-2, 30), [3, 4, 5], range(-92, -77)]
)
@pytest.mark.slow
def test_two_digit_years_are_contiguous_and_mostly_past(open_csv, year_offsets):
    years = [dt.date.today().year + n for n in year_offsets]
    source = open_csv("x", *(f"25/01/{year % 100:02}" for year in years))
    assert read_typed_cells(source)["x"][1] == [to_seconds(f"{year}-01-25") for year in years]
    metric = rowdist.fit(source, categorical="x")
    rows = metric.encoder.encode_rows(open_csv("x", f"25/01/{years[0] % 100:02}"))
    assert rows.cells[0, 0] >= 0  # a known category


def test_century_window_allows_later_years_in_new_files(open_csv):
    current_year = dt.date.today().year
    metric = rowdist.fit(
        open_csv("x", *(f"25/01/{(current_year + n) % 100}" for n in range(1, 10)))
    )
    rows = metric.encoder.encode_rows(open_csv("x", f"25/01/{(current_year + 13) % 100}"))
    assert rows.cells[0, 0] == to_seconds(f"{current_year + 13}-01-25")


@pytest.mark.slow
def test_workbook_fit_implies_no_decimal_mark_for_new_file(open_csv, tmp_path):
    pd.DataFrame({"x": [1.5, 2.25, 7], "a": "p"}).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(RowdistError, match="ambiguous"):
        rowdist.fit(tmp_path / "t.xlsx").encoder.encode_rows(open_csv("x;a", "1,230;p"))
