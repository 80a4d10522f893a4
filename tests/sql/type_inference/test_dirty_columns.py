"""Text cells are parsed to typed values, and unparseable cells become findings."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist import RowdistError, RowdistWarning
from support.tables import read_typed_cells


@pytest.fixture
def write_column(tmp_path):
    def write_column(values, name="x", file_name="t.csv", separator=";", **other_columns):
        frame = pd.DataFrame({name: values, "other": "a", **other_columns})
        frame.to_csv(tmp_path / file_name, index=False, sep=separator)
        return tmp_path / file_name

    return write_column


def read_column(path, name="x"):
    return read_typed_cells(rowdist.table(path))[name]


def to_seconds(*texts):
    return [pd.Timestamp(text, tz="UTC").timestamp() for text in texts]


def find_flagged_rows(data):
    findings = rowdist.mistakes(data).to_frame()
    return set(findings.query("column == 'x' and confidence >= 0.5").row)


RNG = np.random.default_rng(3)
WEIGHTS = [f"{value:.2f}" for value in RNG.normal(70, 4, 300)]
COUNTS = [str(value) for value in RNG.integers(100, 900, 300)]
DATES = list(pd.date_range("2023-01-01", periods=300).strftime("%Y-%m-%d"))


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    ("valid", "invalid"),
    [
        (WEIGHTS, [f"ask {first}{second}" for first in "bdfghjklmnpr" for second in "aeiouAEIOU"]),
        (COUNTS, [f"{n % 12} st {n % 5} lb" for n in range(12)] * 4),
        (DATES, ["soon", "2023-02-30"] * 30),
        (WEIGHTS, [f"{weight}%" for weight in WEIGHTS[:90]]),
        ([f"${weight}" for weight in WEIGHTS], [f"£{weight}" for weight in WEIGHTS[:60]]),
    ],
    ids=["words", "units", "dates", "percentages", "currencies"],
)
def test_minority_of_unparseable_cells_are_findings(write_column, as_frame, valid, invalid):
    path = write_column(invalid + valid[len(invalid) :])
    data = pd.read_csv(path, sep=";", dtype=str) if as_frame else path
    assert find_flagged_rows(data) == set(range(len(invalid)))


@pytest.mark.parametrize("as_frame", [False, True])
def test_frequent_marker_is_listed_but_is_not_a_likely_error(write_column, as_frame):
    path = write_column(["pending"] * 120 + WEIGHTS[120:])
    data = pd.read_csv(path, sep=";", dtype=str) if as_frame else path
    findings = rowdist.mistakes(data).to_frame().query("check == 'type'")
    assert set(findings.row) == set(range(120))
    assert (findings.confidence < 0.5).all()


def test_batch_with_minority_in_another_unit_has_findings(write_column):
    model = rowdist.mistakes(write_column([f"${weight}" for weight in WEIGHTS]))
    batch = write_column(["€70.10"] * 4 + ["$70.20"] * 6, file_name="batch.csv")
    assert set(model.apply(batch).to_frame().query("confidence > 0.5").row) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    "values",
    [
        COUNTS + ["V57", "V45", "E888"] * 10,
        COUNTS + [f"{prefix} {n}" for prefix in ("PC", "CA", "A/5") for n in COUNTS[:20]],
        ["1", "2", "3", "4 or more"] * 20,
        WEIGHTS[:40] + ["pending"] * 40,
        ["$1", "£2", "€3"] * 10,
        [f"612 {n} {n}" for n in COUNTS],
    ],
    ids=["diagnoses", "tickets", "scale", "half", "currencies", "telephones"],
)
def test_codes_and_columns_without_majority_stay_categorical(write_column, values):
    path = write_column(values)
    assert read_column(path) == ("text", values)
    with pytest.warns(RowdistWarning, match="'x' is categorical"):
        rowdist.fit(path, categorical="x")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1 234,50", "12,25", "-2 000 000"], [1234.5, 12.25, -2e6]),
        (["1\xa0234 €", "1\u202f000 €", "5\u2009000 €"], [1234, 1000, 5000]),
        (["1'234.567", "2\u2019000"], [1234.567, 2000]),
        (["1 234,567", "1,250"], [1234.567, 1.25]),
        (["12,34,567.5", "1,000"], [1234567.5, 1000]),
    ],
)
def test_numbers_with_thousands_separators_are_parsed(write_column, texts, expected):
    assert read_column(write_column(texts, separator=",")) == ("number", expected)


@pytest.mark.parametrize(
    "texts",
    [
        ["1er février 2024", "15 août 2024"],
        ["1 févr. 2024", "15-AOUT-24"],
        ["1. Februar 2024", "15. Aug. 2024"],
        ["1 de febrero de 2024", "15 ago 2024"],
        ["1 lutego 2024 r.", "15 sierpnia 2024"],
        ["1 февраля 2024", "15 августа 2024 00:00"],
        ["1. helmikuuta 2024", "15. elokuuta 2024"],
        ["2024. február 1.", "2024. augusztus 15."],
        ["febbraio 1, 2024", "agosto 15, 2024"],
    ],
)
@pytest.mark.slow
def test_dates_with_localized_month_names_are_parsed(write_column, texts):
    assert read_column(write_column(texts)) == ("date", to_seconds("2024-02-01", "2024-08-15"))
    metric = rowdist.fit(pd.DataFrame({"x": texts * 2}), numeric="x")
    assert metric.encoder.columns[0].type == "timestamp"


def test_localized_month_without_day_is_parsed_as_its_first_day(write_column):
    path = write_column(["März 2024", "Dez 2023"])
    assert read_column(path) == ("date", to_seconds("2024-03-01", "2023-12-01"))


@pytest.mark.slow
def test_english_dates_load_no_locale_data(write_column):
    path = write_column(["4 March 2024", "5 Jan 2024", "6 May 2024"])
    code = "import rowdist, sys; rowdist.fit(sys.argv[1], 'gower'); print('babel' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, check=True)
    assert result.stdout.strip() == b"False"


@pytest.mark.parametrize(
    ("time_text", "expected", "zone"),
    [
        ("3:04:05 PM GMT+2", "13:04:05", "+02:00"),
        ("12:04:05 AM GMT-10", "10:04:05", "-10:00"),
        ("3:04:05\u202fpm GMT+5:30", "09:34:05", "+05:30"),
        ("3:04:05 PM EST", "20:04:05", "-05:00"),
        ("3:04:05 PM +01:00", "14:04:05", "+01:00"),
        ("15:04:05 GMT", "15:04:05", "UTC"),
    ],
)
@pytest.mark.slow
def test_timestamps_of_form_exports_are_parsed_with_their_time_zone(
    write_column, time_text, expected, zone
):
    path = write_column([f"2024/01/{day} {time_text}" for day in (30, 31)])
    instants = to_seconds(f"2024-01-30 {expected}", f"2024-01-31 {expected}")
    assert read_column(path) == ("date", instants)
    with rowdist.table(path).open_snapshot() as table:
        assert table.infer_types(["x"]).fields["x"].time_zone == zone
    frame_metric = rowdist.fit(pd.read_csv(path, sep=";"), numeric="x")
    assert frame_metric.encoder.columns[0].type == "timestamp"


def test_spreadsheet_serials_among_dates_are_parsed_as_dates(write_column):
    path = write_column(["25/01/2024", "45292", "45293.75", "45294"])
    expected = to_seconds("2024-01-25", "2024-01-01", "2024-01-02 18:00", "2024-01-03")
    assert read_column(path) == ("date", expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("OrderDate", "date"), ("created_at", "date"), ("pay", "number"), ("pay to date", "number")],
)
@pytest.mark.slow
def test_column_of_serials_is_parsed_as_dates_only_with_a_date_name(write_column, name, expected):
    path = write_column([45292, 45300, 45350], name)
    column_type, values = read_column(path, name)
    assert (column_type, values[0]) == (
        expected,
        to_seconds("2024-01-01")[0] if column_type == "date" else 45292,
    )
    metric = rowdist.fit(path, numeric=name)
    np.testing.assert_array_equal(
        metric.pairwise(pd.read_csv(path, sep=";"), path), metric.pairwise(path)
    )


def test_number_pairs_are_not_decimals(write_column):
    ranges = [f"{n % 5},{20 + n}" for n in range(12)]
    for pairs in (ranges, ["1.5,9", "3,9.5", *["4,2"] * 40]):
        path = write_column(pairs, separator=",", ratio="0.25")
        assert read_column(path) == ("text", pairs)
    assert read_column(write_column(ranges, ratio="0,25"))[0] == "number"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (["1.5", "2.25"], ["3,5", "4,75"], [1.5, 2.25, 3.5, 4.75]),
        (
            ["2024-03-01", "2024-03-02"],
            ["04/03/2024", "25/03/2024"],
            to_seconds("2024-03-01", "2024-03-02", "2024-03-04", "2024-03-25"),
        ),
    ],
)
def test_parts_in_different_notations_are_each_read(write_column, first, second, expected):
    write_column(first, file_name="a.csv")
    assert read_column(write_column(second, file_name="b.csv").parent)[1] == expected


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (["25/03/2024"] * 99, ["03/04/2024", "03/25/2024"], "date order"),
        (["25/03/2024"], ["03/04/2024", "03/25/2024"], "date order"),
        (["1,234.5"] * 99, ["1.234", "2,5"], "decimal mark"),
        (["$5"] * 99, ["€5", "€6"], "another unit"),
        (["0.5"] * 99, ["50%", "60%"], "another unit"),
    ],
)
def test_error_for_ambiguous_notation_names_both_part_files(write_column, first, second, message):
    write_column(first, file_name="a.csv")
    directory = write_column(second, file_name="b.csv").parent
    with pytest.raises(RowdistError, match=message) as error:
        rowdist.fit(directory)
    assert all(name in str(error.value) for name in ("a.csv", "b.csv"))


def test_mixed_date_orders_in_one_file_have_a_note(write_column):
    with pytest.warns(RowdistWarning, match="mixes date orders"):
        rowdist.fit(write_column(["25/03/2024", "26/03/2024", "03/04/2024", "03/27/2024"] * 5))
