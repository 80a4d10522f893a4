"""Only an empty file or an earlier result is ever replaced."""

import multiprocessing
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa

import rowdist
from rowdist import RowdistError, progress
from rowdist.cli import main
from support.servers import SERVERS, Database, select_databases

REFUSAL_MESSAGE = "never replaced. Choose another name"


@pytest.fixture(scope="module")
def outliers(orders):
    return rowdist.outliers(rowdist.table(orders[:60], key="order_id"))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "query", ["read_parquet('parts')", "'p*/p[0-9].parquet'", "'link.parquet'"]
)
def test_file_read_by_source_query_is_not_replaced(orders, query):
    Path("parts").mkdir()
    orders.to_parquet("parts/p1.parquet")
    Path("link.parquet").symlink_to("parts/p1.parquet")
    expected_files = read_all_files()
    result = rowdist.outliers(duckdb.connect().sql(f"FROM {query}"))
    for target in ("parts/p1.parquet", "link.parquet"):
        with pytest.raises(RowdistError, match=REFUSAL_MESSAGE):
            result.write(target)
    assert read_all_files() == expected_files


@pytest.mark.parametrize(
    "header",
    [
        "order_id,total",
        "order_id,score,reason,checked",
        "order_id",
        "name,score",
        "order_id,reason",
        "score",
        "region,cluster",
        "\xff",
    ],
)
def test_csv_with_other_columns_is_not_replaced(outliers, header):
    Path("out.csv").write_text(f"{header}\n1\n", "latin-1")
    expected_files = read_all_files()
    with pytest.raises(RowdistError, match=REFUSAL_MESSAGE):
        outliers.write("out.csv", replace=True)
    assert read_all_files() == expected_files


def test_source_file_with_result_columns_is_not_replaced():
    pd.DataFrame({"id": range(9), "score": [1.5, 2, 7] * 3}).to_parquet("t.parquet")
    expected_files = read_all_files()
    for source in ("t.parquet", duckdb.connect().sql("FROM 't.parquet'")):
        with pytest.raises(RowdistError, match=REFUSAL_MESSAGE):
            rowdist.outliers(rowdist.table(source, key="id")).write("t.parquet")
    assert read_all_files() == expected_files


def test_applied_result_does_not_replace_fitted_file():
    for day in ("monday", "tuesday"):
        pd.DataFrame({"id": range(9), "score": [1.5, 2, 7] * 3}).to_csv(f"{day}.csv", index=False)
    monday, tuesday = (rowdist.table(f"{day}.csv", key="id") for day in ("monday", "tuesday"))
    with pytest.raises(RowdistError, match=REFUSAL_MESSAGE):
        rowdist.outliers(monday).apply(tuesday).write("monday.csv")


def test_source_table_with_result_columns_is_not_replaced(database):
    database.create("t", "id INTEGER PRIMARY KEY, score REAL", [[i, i * i] for i in range(9)])
    for options in ({"name": "t"}, {"query": "SELECT * FROM t"}):
        result = rowdist.outliers(rowdist.table(database.source, key="id", **options))
        with pytest.raises(RowdistError, match=REFUSAL_MESSAGE):
            result.write(name="t", replace=True)
    assert database.run("SELECT sum(score) FROM t") == [(204,)]


@pytest.mark.parametrize("task", [rowdist.outliers, rowdist.cluster, rowdist.neighbors])
@pytest.mark.parametrize("key", [None, "order_id", "score", "=id", ["order_id", "region"]])
@pytest.mark.slow
def test_repeated_job_replaces_earlier_output(orders, task, key):
    frame = orders.assign(score=orders.order_id, **{"=id": orders.order_id})
    for row_count in (30, 40):
        result = task(rowdist.table(frame[:row_count], key=key), 2)
        for name in ("out.csv", "out.tsv", "out.parquet"):
            result.write(name, replace=name != "out.parquet")
        result.write("out.sqlite", "t", replace=True)
    for path in ("out.csv", "out.tsv", "out.parquet", "out.sqlite"):
        assert len(rowdist.table(path)) == len(result.to_frame())


@pytest.mark.slow
def test_save_and_report_replace_only_files_of_same_format(orders, outliers):
    orders[:60].to_excel("budget.xlsx")
    Path("index.html").write_text("<title>Our shop</title>")
    Path("empty.html").touch()
    outliers.write("scores.csv")
    expected_files = read_all_files()
    for save in (outliers.save, outliers.metric.save):
        for name in ("budget.xlsx", "scores.csv", "index.html"):
            with pytest.raises(
                RowdistError, match=f"not a file that rowdist saved.*{REFUSAL_MESSAGE}"
            ):
                save(name)
    with pytest.raises(RowdistError, match="not a rowdist report"):
        rowdist.report(orders[:60], "index.html")
    assert read_all_files() == expected_files
    outliers.save("model")
    outliers.metric.save("model")
    assert isinstance(rowdist.load("model"), rowdist.Metric)
    for row_count in (50, 60):
        rowdist.report(orders[:row_count][["channel", "total"]], "empty.html")
    assert "60 rows" in Path("empty.html").read_text("utf-8")


@pytest.mark.parametrize(
    "command_line",
    [
        "outliers a.csv --output b.csv",
        "cluster a.csv --save b.csv",
        "fit a.csv --output b.csv",
        "report a.csv --output b.html",
        "neighbors a.csv --database b.sqlite --into t --replace",
    ],
)
def test_command_validates_target_before_computing(orders, command_line, capsys, monkeypatch):
    for name in ("a.csv", "b.csv", "b.html"):
        orders.to_csv(name)
    with closing(sqlite3.connect("b.sqlite")) as connection:
        orders.to_sql("t", connection)
    steps, expected_files = [], read_all_files()
    monkeypatch.setattr(
        progress, "report_progress", lambda description, *_: steps.append(description)
    )
    assert main(command_line.split()) == 1
    assert REFUSAL_MESSAGE in capsys.readouterr().err
    assert (steps, read_all_files()) == ([], expected_files)


def test_user_table_is_refused_even_if_empty(database, outliers):
    database.create("mine", "order_id INTEGER, note TEXT", [[1, "keep"]])
    database.run("CREATE TABLE blank (note TEXT)")
    for name in ("mine", "blank"):
        with pytest.raises(RowdistError, match=REFUSAL_MESSAGE):
            outliers.write(database.source, name, replace=True)
    assert database.run("SELECT * FROM mine") == [(1, "keep")]
    assert database.run("SELECT count(note) FROM blank") == [(0,)]


def test_names_differing_in_non_ascii_case_are_distinct_tables(database, outliers):
    outliers.apply(rowdist.demo.orders(7)).write(database.source, "Ärzte")
    for _ in range(2):
        outliers.write(database.source, "ärzte", replace=True)
    assert [len(rowdist.table(database.source, name)) for name in ("Ärzte", "ärzte")] == [7, 60]


@select_databases("postgresql")
def test_new_table_cannot_shadow_table_in_search_path(database, outliers):
    outliers.write(database.source, "scores")
    database.run("CREATE SCHEMA work")
    url = f"{database.source}?options=-csearch_path%3Dwork,public"
    with pytest.raises(RowdistError, match="Give the name with its schema"):
        outliers.write(url, "scores", replace=True)
    for name in ("work.scores", "scores", "public.scores"):
        outliers.write(url, name, replace=True)
    assert database.run("SELECT count(*) FROM work.scores, public.scores") == [(3600,)]


@select_databases(*SERVERS)
def test_table_referenced_by_foreign_key_is_not_replaced(database, outliers):
    outliers.write(database.source, "scores")
    database.run("ALTER TABLE scores ADD PRIMARY KEY (order_id), ADD CHECK (score > -99)")
    # The table's own constraints are not dependents.
    outliers.write(database.source, "scores", replace=True)
    database.run(
        "ALTER TABLE scores ADD PRIMARY KEY (order_id)",
        "CREATE TABLE notes (n BIGINT, FOREIGN KEY (n) REFERENCES scores (order_id))",
    )
    with pytest.raises(RowdistError, match=r"notes.*depends on it"):
        outliers.write(database.source, "scores", replace=True)


def write_after_barrier(result, barrier, path, name):
    barrier.wait()
    try:
        result.write(path, name)
    except RowdistError:
        raise SystemExit(3) from None


@pytest.mark.parametrize("system", ["duckdb", "sqlite"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_concurrent_writers_of_new_database_both_succeed(outliers, system):
    outliers.reasons()
    fork_context = multiprocessing.get_context("fork")
    for trial in range(8):
        barrier, path = fork_context.Barrier(2), f"{trial}.{system}"
        writers = [
            fork_context.Process(target=write_after_barrier, args=(outliers, barrier, path, name))
            for name in "ab"
        ]
        for writer in writers:
            writer.start()
        for writer in writers:
            writer.join()
        assert [writer.exitcode for writer in writers] == [0, 0]
        assert Database(system, path).list_tables() == ["a", "b"]
    assert len(list(Path().iterdir())) == 8


def test_non_ascii_and_tilde_file_names_are_preserved(orders, outliers):
    outliers.write(sa.URL.create("sqlite", database="résultats.sqlite"), "scores")
    outliers.write("~scores.csv")
    outliers.save("~odd")
    assert sorted(map(str, read_all_files())) == ["résultats.sqlite", "~odd", "~scores.csv"]
    assert len(rowdist.table("~scores.csv")) == len(rowdist.load("~odd").scores)
