"""The daily audit workflow: fit on history, then flag, append and check each batch for drift."""

import threading

import duckdb
import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist import RowdistError
from rowdist.cli import main
from rowdist.outlier_detection import outliers
from support.servers import SERVERS, select_databases
from support.tables import make_sales

TASKS = [rowdist.outliers, rowdist.mistakes, rowdist.cluster]


def make_daily_batch(number, row_count=200, key="id"):
    frame = make_sales(row_count, seed=number)
    frame[["sold", "sent"]] += pd.Timedelta(days=400)
    ids = [f"{number}/{index}" for index in range(row_count)]
    return rowdist.table(frame.assign(id=ids, line=1), key=key)


@pytest.fixture(scope="module")
def model():
    return rowdist.outliers(make_sales(), flag=0.02)


@pytest.mark.slow
def test_threshold_flags_requested_fraction_and_survives_save(model, tmp_path):
    assert model.flags.sum() == 60
    assert list(model.to_frame()) == ["row", "score", "flag"]
    model.save(tmp_path / "model")
    batch = rowdist.load(tmp_path / "model").apply(make_daily_batch(1, 3000))
    assert batch.threshold == model.threshold
    np.testing.assert_array_equal(batch.flags, batch.scores > model.threshold)
    assert 0.01 < batch.flags.mean() < 0.04
    assert f"Flagged: {batch.flags.sum()} rows" in repr(batch)


@pytest.mark.slow
def test_every_flagged_row_is_written_with_its_reason(model, tmp_path, monkeypatch):
    monkeypatch.setattr(outliers, "WRITTEN_REASON_COUNT", 7)
    model.apply(make_daily_batch(1, 2000)).save(tmp_path / "day")
    for _ in range(2):
        rowdist.load(tmp_path / "day").write(tmp_path / "day.parquet")
    written = pd.read_parquet(tmp_path / "day.parquet")
    assert written.flag.sum() > 14
    assert written.flag.equals(written.reason.notna())


@pytest.mark.parametrize("flag", [0, 1, 5, -0.1, True, "1%", np.nan])
def test_flag_must_be_fraction_between_0_and_1(flag):
    with pytest.raises(RowdistError, match=r"flag=0\.01"):
        rowdist.outliers(make_sales(50), flag=flag)


def test_tied_threshold_is_noted_and_flags_require_threshold():
    frame = pd.DataFrame({"a": ["x"] * 90 + ["y"] * 10})
    assert "10 rows tie" in rowdist.outliers(frame, flag=0.02).notes[0]
    with pytest.raises(RowdistError, match="no threshold"):
        _ = rowdist.outliers(frame).flags


@pytest.mark.parametrize("key", ["id", ["id", "line"]])
@pytest.mark.slow
def test_repeated_append_replaces_rows_with_same_keys(model, database, key):
    model.apply(make_daily_batch(1, key=key)).write(database.source, "scores")
    for number in (2, 3, 2):
        model.apply(make_daily_batch(number, key=key)).write(database.source, "scores", append=True)
    stored = pd.DataFrame(
        database.run("SELECT id, score, flag, CAST(run_at AS CHAR(40)) FROM scores")
    )
    expected = pd.concat(model.apply(make_daily_batch(number)).to_frame() for number in (1, 2, 3))
    assert sorted(stored.iloc[:, :3].itertuples(index=False)) == sorted(
        expected.itertuples(index=False)
    )
    run_times = stored.groupby(stored[0].str[0])[3].unique().str[0]
    assert pd.isna(run_times["1"])
    assert run_times["2"] > run_times["3"]
    assert database.list_tables() == ["scores"]


@pytest.mark.slow
def test_append_deletes_mistakes_of_corrected_rows(database):
    mistakes = rowdist.mistakes(make_sales())
    frame = make_sales(9, seed=1).assign(id=range(9))
    for typos, expected in [([1, 2], [(1,), (2,)]), ([2], [(2,)]), ([], [])]:
        rows = frame.assign(region=frame.region.mask(frame.id.isin(typos), "nowhere"))
        mistakes.apply(rowdist.table(rows, key="id")).write(database.source, "wrong", append=True)
        assert database.run("SELECT id FROM wrong ORDER BY id") == expected


@pytest.mark.slow
def test_invalid_append_is_refused_without_changes(model, database, tmp_path):
    model.apply(make_daily_batch(1)).write(database.source, "scores", append=True)
    database.create("orders", "id INTEGER, total INTEGER", [[1, 2]])
    for message, result, name, options in [
        ("no key", model.apply(make_sales(9)), "scores", {}),
        ("has columns", rowdist.outliers(make_daily_batch(2)), "scores", {}),
        ("kind 'outliers'", rowdist.cluster(make_daily_batch(2), 2), "scores", {}),
        ("never replaced", model.apply(make_daily_batch(2)), "orders", {}),
        ("either", model.apply(make_daily_batch(2)), "scores", {"replace": True}),
    ]:
        with pytest.raises(RowdistError, match=message):
            result.write(database.source, name, append=True, **options)
    with pytest.raises(RowdistError, match="requires a database table"):
        model.apply(make_daily_batch(2)).write(tmp_path / "scores.csv", append=True)
    assert database.run("SELECT count(*) FROM scores") == [(200,)]


@pytest.mark.slow
def test_failed_append_deletes_no_rows(model, database):
    columns = "id VARCHAR(9), score DOUBLE PRECISION CHECK (score < 0), flag BOOLEAN, reason TEXT"
    database.run(
        f"CREATE TABLE scores ({columns}, run_at TIMESTAMP NULL)",
        "INSERT INTO scores (id, score) VALUES ('1/0', -9)",
    )
    with pytest.raises(RowdistError, match=r"(?i)constraint"):
        model.apply(make_daily_batch(1)).write(database.source, "scores", append=True)
    assert database.run("SELECT id, score FROM scores") == [("1/0", -9)]


@select_databases("sqlite", *SERVERS)
@pytest.mark.slow
def test_concurrent_appends_of_same_batch_add_no_duplicates(model, database):
    today = model.apply(make_daily_batch(1))
    model.apply(make_daily_batch(2)).write(database.source, "scores", append=True)
    threads = [
        threading.Thread(
            target=today.write, args=(database.source, "scores"), kwargs={"append": True}
        )
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert database.run("SELECT count(*) FROM scores") == [(400,)]


@select_databases("postgresql")
def test_appended_keys_keep_source_type(database):
    rows = "SELECT gen_random_uuid() AS id, n % 7 AS a, n % 5 AS b FROM generate_series(1, 40) AS n"
    database.run(f"CREATE TABLE orders AS {rows}", "ALTER TABLE orders ADD PRIMARY KEY (id)")
    for _ in range(2):
        rowdist.outliers(rowdist.table(database.source, "orders")).write(name="scores", append=True)
    assert database.run("SELECT count(*) FROM orders JOIN scores USING (id)") == [(40,)]


@pytest.mark.slow
def test_append_does_not_commit_users_transaction(model):
    connection = duckdb.connect()
    model.apply(make_daily_batch(1)).write(connection, "scores", append=True)
    connection.begin()
    model.apply(make_daily_batch(2)).write(connection, "scores", append=True)
    assert len(connection.table("scores")) == 400
    connection.rollback()
    assert len(connection.table("scores")) == 200


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_drift_note_names_changed_columns_and_fractions(task, tmp_path):
    history, batch = make_sales(), make_sales(400, seed=1)
    task(history).save(tmp_path / "fitted")
    fitted = rowdist.load(tmp_path / "fitted")
    batch[["sold", "sent"]] += pd.Timedelta(days=400)
    for rows in (batch, batch[:30], batch[:1], batch[:0], batch[batch.sold.dt.day_of_week == 0]):
        assert fitted.apply(rows).notes == []

    is_changed = batch.index % 4 == 0
    changed = batch.assign(
        weight=batch.weight * 10, town=batch.town.mask(is_changed), status="lost"
    )
    with pytest.warns(rowdist.RowdistWarning, match="differ from the fit"):
        [note] = fitted.apply(changed).notes
    assert "status is new or rare in 100% (was 0%)" in note
    assert "town is missing in 25% (was 0%)" in note
    assert [name for name in batch if f"{name} is" in note] == ["town", "weight", "status"]
    threshold, percentage = note.split("weight is over ")[1].split("%")[0].split(" in ")
    assert (changed.weight > float(threshold)).mean() == pytest.approx(
        int(percentage) / 100, abs=0.006
    )


@pytest.mark.slow
def test_calendar_columns_are_not_reported_as_drift():
    frame = make_sales(8000).sort_values("sold")
    frame = frame.assign(month=frame.sold.dt.month_name(), weekday=frame.sold.dt.day_name())
    fitted = rowdist.outliers(frame)
    assert fitted.apply(frame[frame.sold.dt.month == 3]).notes == []
    assert fitted.apply(frame[frame.sold == frame.sold.iloc[0]]).notes == []


def test_scores_are_invariant_to_row_order():
    frame, order = rowdist.demo.orders(6000), np.random.default_rng(0).permutation(6000)
    shuffled = rowdist.outliers(frame.iloc[order]).scores
    np.testing.assert_allclose(shuffled, rowdist.outliers(frame).scores[order], atol=0.05)


@pytest.mark.slow
def test_command_fits_applies_and_appends(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_sales().assign(id=range(3000)).to_csv("history.csv", index=False)
    make_sales(100, seed=1).assign(id=range(3000, 3100)).to_csv("today.csv", index=False)
    append_options = "--key id --database audit.duckdb --into scores --append"
    assert main(f"outliers history.csv --flag 1% --save model {append_options}".split()) == 0
    assert "Flagged: 30 rows (1.0%)" in capsys.readouterr().out
    for _ in range(2):
        assert main(f"outliers today.csv --against model {append_options}".split()) == 0
    with duckdb.connect("audit.duckdb") as audit:
        assert audit.sql("SELECT count(*), count(DISTINCT run_at) FROM scores").fetchall() == [
            (3100, 2)
        ]
    for invalid_options in (
        "--against model --flag 1%",
        "--flag 5",
        "--append",
        "--database audit.duckdb --into scores --append",
    ):
        assert main(f"outliers today.csv {invalid_options}".split()) == 1
