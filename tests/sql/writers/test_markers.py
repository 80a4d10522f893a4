"""Markers identify earlier results, and tables that predate markers are adopted."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowdist
from rowdist import RowdistError
from rowdist.cli import main
from support.servers import SERVERS, select_databases
from support.writers import (
    append_keys,
    create_released_table,
    make_csv_source,
    make_frame,
    make_source,
)


def make_survey(row_count=12):
    """Return user data that has the columns of an outlier result."""
    scores = [1.5 + index % 5 for index in range(row_count)]
    return pd.DataFrame({"id": range(row_count), "score": scores, "reason": "price"})


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_unmarked_table_with_result_columns_is_refused(model, database, mode):
    database.create("survey", "id INTEGER, score REAL, reason TEXT", [[1, 5, "price"]])
    with pytest.raises(RowdistError, match="not marked"):
        model.apply(make_source([1])).write(database.source, "survey", **{mode: True})
    assert database.run("SELECT * FROM survey") == [(1, 5, "price")]


def test_marked_table_requires_same_kind_key_and_columns(model, database):
    result = model.apply(make_source([1, 2, 3]))
    result.write(database.source, "scores")
    for message, other in [
        ("kind 'outliers'", rowdist.neighbors(make_source([1, 2, 3]), 1, metric=model.metric)),
        ("row numbers", model.apply(make_frame([1]))),
    ]:
        with pytest.raises(RowdistError, match=message):
            other.write(database.source, "scores", replace=True)
    database.run("ALTER TABLE scores ADD verdict TEXT")
    with pytest.raises(RowdistError, match=r"did not write.*verdict"):
        result.write(database.source, "scores", replace=True)
    assert database.run("SELECT count(*), count(verdict) FROM scores") == [(3, 0)]


def test_marked_table_read_by_query_is_preserved(model, database):
    model.apply(make_source(range(9))).write(database.source, "scores")
    source = rowdist.table(database.source, query="SELECT id, score FROM scores", key="id")
    result = rowdist.outliers(source, 2)
    with pytest.raises(RowdistError, match="may be the source"):
        result.write(name="scores", replace=True)
    for _ in range(2):
        result.write(name="second_scores", append=True)
    assert database.run("SELECT count(*) FROM second_scores") == [(9,)]


def test_released_table_is_adopted_and_takes_new_columns(model, flagging_model, database):
    create_released_table(database)
    append_keys(model, database, [2])
    for keys in ([2, 3], [4]):
        append_keys(flagging_model, database, keys)
    query = "SELECT id, count(flag), count(run_at) FROM scores GROUP BY id ORDER BY id"
    assert database.run(query) == [(1, 0, 1), (2, 1, 1), (3, 1, 1), (4, 1, 1)]
    database.run("ALTER TABLE scores DROP COLUMN run_at")  # only the marker identifies it now
    append_keys(flagging_model, database, [5])


@select_databases("duckdb", *SERVERS)
def test_adoption_keeps_table_comment(flagging_model, database):
    create_released_table(database)
    statement = "COMMENT ON TABLE scores IS"
    if database.system == "mariadb":
        statement = "ALTER TABLE scores COMMENT"
    database.run(f"{statement} 'it''s 5% \\ ours'")
    append_keys(flagging_model, database, [2])
    if database.system == "duckdb":
        [(comment,)] = database.run("SELECT comment FROM duckdb_tables()")
    elif database.system == "postgresql":
        [(comment,)] = database.run("SELECT obj_description('scores'::regclass)")
    else:
        comment = database.run("SHOW TABLE STATUS")[0][17]
    assert comment.startswith("it's 5% \\ ours rowdist:outliers:")


@pytest.mark.parametrize("path", ["scores.csv", "scores.parquet"])
def test_unmarked_file_requires_replace_and_same_columns(model, flagging_model, path):
    make_survey().to_csv("scores.csv", index=False)
    make_survey().to_parquet("scores.parquet")
    expected, source = Path(path).read_bytes(), make_source([1, 2])
    with pytest.raises(RowdistError, match="replace=True"):
        model.apply(source).write(path)
    with pytest.raises(RowdistError, match="never replaced"):
        flagging_model.apply(source).write(path, replace=True)
    assert Path(path).read_bytes() == expected
    model.apply(source).write(path, replace=True)
    assert len(rowdist.table(path)) == 2


def test_marked_parquet_is_replaced_unless_user_added_column(model, flagging_model):
    for fitted in (model, flagging_model):
        fitted.apply(make_source([1])).write("scores.parquet")
    edited = pq.read_table("scores.parquet").append_column("verdict", pa.array(["valid"]))
    assert "flag" in edited.column_names
    pq.write_table(edited, "scores.parquet")
    with pytest.raises(RowdistError, match="verdict"):
        model.apply(make_source([1])).write("scores.parquet", replace=True)


def test_command_replaces_file_while_appending_to_table(capsys):
    make_csv_source(range(12))
    arguments = "outliers batch.csv -k 2 --key id --output out.csv --database a.sqlite --into t"
    assert main([*arguments.split(), "--append"]) == 0
    assert main([*arguments.split(), "--append"]) == 1
    assert "--replace" in capsys.readouterr().err
    assert main([*arguments.split(), "--append", "--replace"]) == 0


@pytest.mark.parametrize("task", [rowdist.outliers, rowdist.mistakes, rowdist.cluster])
def test_applied_result_is_not_written_among_fitted_parts(task):
    Path("history").mkdir()
    make_frame(range(40)).to_csv("history/1.csv", index=False)
    metric = rowdist.fit(make_frame(range(40)), columns="weight")
    applied = task("history", metric=metric).apply(make_frame([1, 2]))
    with pytest.raises(RowdistError, match="part of the source"):
        applied.write("history/2.csv")


def test_fitted_file_is_preserved_before_and_after_load():
    make_survey().to_csv("survey.csv", index=False)
    expected, batch = Path("survey.csv").read_bytes(), rowdist.table(make_survey(5), key="id")
    fitted = rowdist.outliers(rowdist.table("survey.csv", key="id"), 2)
    fitted.save("model")
    for result in (
        fitted.apply(batch),
        rowdist.load("model").apply(batch),
        rowdist.outliers(batch, 2, metric=fitted.metric),
    ):
        with pytest.raises(RowdistError, match="the source"):
            result.write("survey.csv", replace=True)
    assert Path("survey.csv").read_bytes() == expected
