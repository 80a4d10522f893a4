"""Every kind of table that a release without markers appended to accepts further appends."""

import pandas as pd
import pytest

import rowdist
from support.writers import make_frame

# The column types and layouts are those of tables that the release created on each system.
RELEASED_TYPES = {
    "duckdb": {
        "int64": "BIGINT",
        "int32": "INTEGER",
        "float64": "DOUBLE",
        "float32": "FLOAT",
        "boolean": "BOOLEAN",
        "text": "VARCHAR",
        "timestamp": "TIMESTAMP WITH TIME ZONE",
    },
    "sqlite": {
        "int64": "INTEGER",
        "int32": "INTEGER",
        "float64": "REAL",
        "float32": "REAL",
        "boolean": "BOOLEAN",
        "text": "TEXT",
        "timestamp": "TIMESTAMP",
    },
    "postgresql": {
        "int64": "BIGINT",
        "int32": "BIGINT",
        "float64": "DOUBLE PRECISION",
        "float32": "DOUBLE PRECISION",
        "boolean": "BOOLEAN",
        "text": "TEXT",
        "timestamp": "TIMESTAMP WITH TIME ZONE",
    },
    "mariadb": {
        "int64": "BIGINT",
        "int32": "BIGINT",
        "float64": "DOUBLE",
        "float32": "DOUBLE",
        "boolean": "TINYINT(1)",
        "text": "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        "timestamp": "DATETIME(6)",
    },
}
RELEASED_COLUMNS = {
    "outliers": "score {float64}, reason {text}",
    "flagged_outliers": "score {float64}, flag {boolean}, reason {text}",
    "mistakes": (
        '"column" {text}, "value" {text}, suggestion {text}, confidence {float64}, evidence {text}'
    ),
    "clusters": '"cluster" {int32}',
    "neighbors": 'neighbor_id {int64}, "rank" {int64}, distance {float32}',
}


@pytest.fixture(scope="module")
def results():
    """Return a result of each kind for the keys 0 to 99, of which key 7 has a wrong cell."""
    frame = make_frame(range(100)).assign(city=["Oslo", "Rome"] * 50, country=["NO", "IT"] * 50)
    frame.loc[7, "country"] = "NO"
    source = rowdist.table(frame, key="id")
    return {
        "outliers": rowdist.outliers(source, 2),
        "flagged_outliers": rowdist.outliers(source, 2, flag=0.1),
        "mistakes": rowdist.mistakes(source),
        "clusters": rowdist.cluster(source, 2),
        "neighbors": rowdist.neighbors(source, 2),
    }


@pytest.mark.parametrize("name", RELEASED_COLUMNS)
@pytest.mark.slow
def test_append_to_released_table_replaces_only_rows_with_same_keys(results, database, name):
    columns = f"id {{int64}}, {RELEASED_COLUMNS[name]}, run_at {{timestamp}}"
    database.run(
        f"CREATE TABLE {name} ({columns.format_map(RELEASED_TYPES[database.system])})",
        f"INSERT INTO {name} (id) VALUES (7), (500)",
    )
    appended_keys = sorted(results[name].to_frame()["id"])
    assert 7 in appended_keys
    for _ in range(2):
        results[name].write(database.source, name, append=True)
        rows = database.run(f"SELECT id, run_at IS NOT NULL FROM {name} ORDER BY id")
        assert rows == [*((key, True) for key in appended_keys), (500, False)]


@pytest.mark.parametrize("is_marked", [False, True])
@pytest.mark.slow
def test_append_adds_check_column_to_earlier_findings(results, database, is_marked):
    result = results["mistakes"]
    if is_marked:
        result.write(database.source, "findings", append=True)
        database.run('ALTER TABLE findings DROP COLUMN "check"')
    else:
        columns = f"id {{int64}}, {RELEASED_COLUMNS['mistakes']}, run_at {{timestamp}}"
        database.run(
            f"CREATE TABLE findings ({columns.format_map(RELEASED_TYPES[database.system])})"
        )
    database.run("INSERT INTO findings (id) VALUES (500)")
    result.write(database.source, "findings", append=True)
    expected = {*result.to_frame()[["id", "check"]].itertuples(index=False), (500, None)}
    assert set(database.run('SELECT id, "check" FROM findings')) == expected


@pytest.mark.slow
def test_released_findings_file_is_replaced_on_request(results, tmp_path):
    path = tmp_path / "findings.csv"
    path.write_text("id,column,value,suggestion,confidence,evidence\n")
    with pytest.raises(rowdist.RowdistError, match="replace=True"):
        results["mistakes"].write(path)
    results["mistakes"].write(path, replace=True)
    assert list(pd.read_csv(path)) == list(results["mistakes"].to_frame())
