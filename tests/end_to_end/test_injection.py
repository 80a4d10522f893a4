"""Names and values that look like SQL, HTML or formulas stay text in every database and file."""

import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest

import rowdist
from support.servers import quote_name

NAMES = [
    'it\'s "so" `quoted`',
    "x; DROP TABLE bystander; --",
    "select",
    "100% %s %(a)s :b ? $1",
    "<script>alert(1)</script>",
    "{cell} CELL \\ a.b",
    "naïve 😀",
]
VALUES = [*NAMES, "'); DELETE FROM bystander; --", "\\'", "line\nbreak", "=1+1"]
ROWS = [[VALUES[i], VALUES[i % 3], i * i] for i in range(len(VALUES))]


def compute_expected_scores():
    frame = pd.DataFrame(ROWS, columns=["k", "a", "b"])
    return dict(zip(VALUES, rowdist.outliers(rowdist.table(frame, key="k"), 2).scores, strict=True))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_special_characters_round_trip_through_database(database, name):
    if database.system == "mariadb":
        name = name.replace("😀", "☃")  # its identifiers are limited to U+FFFF
    key, word, number, output = (quote_name(name + suffix) for suffix in ("", "1", "2", " out"))
    database.create("bystander", "n INTEGER", [[1]])
    database.create(name, f"{key} VARCHAR(50) PRIMARY KEY, {word} TEXT, {number} INTEGER", ROWS)
    table = rowdist.table(database.source, name)
    assert (table.provenance.columns, table.provenance.key) == (
        (name, name + "1", name + "2"),
        (name,),
    )

    result = rowdist.outliers(table, 2)
    result.write(name=name + " out")
    result.write(name=name + " out", replace=True)
    written_rows = database.run(f"SELECT {key}, score FROM {key} JOIN {output} USING ({key})")
    assert dict(written_rows) == pytest.approx(compute_expected_scores(), rel=1e-5)

    database.run(f"CREATE VIEW seen AS SELECT * FROM {key}")
    for fitted in (result, rowdist.outliers(rowdist.table(database.source, "seen", key=name), 2)):
        with pytest.raises(rowdist.RowdistError, match="source"):
            fitted.write(name=name, replace=True)
    assert database.list_tables() == sorted(["bystander", name, name + " out"])
    assert database.run("SELECT * FROM bystander") == [(1,)]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.usefixtures("short_or_long")
@pytest.mark.slow
def test_special_characters_round_trip_through_file(tmp_path, name, suffix):
    header = [name, name + "1", name + "2"]
    frame, path = pd.DataFrame(ROWS, columns=header), tmp_path / (name.replace("/", "") + suffix)
    if suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in [header, *ROWS]:
            workbook.active.append(row)
        workbook.active.cell(len(ROWS) + 1, 1).data_type = "s"  # text, not a formula
        workbook.save(path)
    elif suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        path.write_bytes(frame.to_parquet())
    rowdist.outliers(rowdist.table(path, key=name), 2).write(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        written_rows = list(csv.DictReader(file))
    assert [row[name] for row in written_rows] == [*VALUES[:-1], "'=1+1"]
    scores = [float(row["score"]) for row in written_rows]
    np.testing.assert_allclose(scores, list(compute_expected_scores().values()), rtol=1e-5)
