"""No output is readable by a user who cannot read the source or the file that it replaces."""

import stat
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import rowdist
from support.writers import ROWS, make_frame, make_source, write_rows


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_replaced_file_keeps_its_mode(tmp_path):
    readers = {"csv": pd.read_csv, "TSV": pd.read_table, "parquet": pd.read_parquet}
    for suffix, read in readers.items():
        path = tmp_path / f"out.{suffix}"
        path.touch(0o600)
        write_rows(path)
        pd.testing.assert_frame_equal(read(path), ROWS.to_pandas())
        assert path.stat().st_mode & 0o777 == 0o600
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("source_mode", [0o600, 0o640, 0o644])
def test_outputs_are_no_more_readable_than_source(model, source_mode):
    make_frame(range(40)).to_csv("source.csv", index=False)
    Path("source.csv").chmod(source_mode)
    source, batch = rowdist.table("source.csv", key="id"), make_source([1, 2])
    fitted = rowdist.outliers(source, 2)
    Path("source.csv").unlink()
    Path("out").mkdir()
    Path("out/empty.sqlite").touch()
    fitted.save("out/model")
    fitted.metric.save("out/metric")
    fitted.write("out/fit.parquet")
    for name in ("new.duckdb", "new.sqlite", "empty.sqlite"):
        fitted.write(f"out/{name}", "scores")
    fitted.apply(batch).write("out/applied.csv")
    model.apply(source).write("out/batch.csv")
    rowdist.load("out/model").apply(batch).write("out/loaded.csv")
    rowdist.load("out/model").metric.save("out/loaded_metric")
    modes = {path.name: get_mode(path) for path in Path("out").iterdir()}
    assert modes == dict.fromkeys(modes, source_mode)


@pytest.mark.slow
def test_report_is_no_more_readable_than_any_part():
    Path("parts").mkdir()
    for index in range(2):
        make_frame(range(30))[["weight"]].to_parquet(f"parts/{index}.parquet")
    Path("parts/1.parquet").chmod(0o600)
    assert get_mode(rowdist.report("parts", "report.html", 2)) == 0o600


def test_output_is_no_more_readable_than_connected_database(model):
    with duckdb.connect("shop.duckdb") as connection:
        Path("shop.duckdb").chmod(0o600)
        connection.execute("CREATE TABLE t AS SELECT 1.5 AS weight")
        model.apply(connection).write("scores.csv")
    assert get_mode("scores.csv") == 0o600


@pytest.mark.parametrize(("source_mode", "target_mode"), [(0o600, 0o644), (0o644, 0o600)])
def test_replaced_file_takes_narrower_mode(model, source_mode, target_mode):
    make_frame([1]).to_csv("source.csv", index=False)
    Path("source.csv").chmod(source_mode)
    Path("scores.csv").touch(target_mode)
    model.apply("source.csv").write("scores.csv")
    assert get_mode("scores.csv") == 0o600
