"""Parquet partition directories, time units, and parts that differ."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowdist
from rowdist import RowdistError
from support.tables import read_typed_cells

pytestmark = pytest.mark.minimum_versions


def write_part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_parquet(path, index=False)
    return path


@pytest.mark.parametrize("pattern", ["", "*/*.parquet"])
def test_directories_above_source_are_ignored(tmp_path, pattern):
    source = tmp_path / "color=red" / "run=7" / "year=1999" / "items"
    write_part(source / "year=2023" / "0.parquet", color=["blue"])
    write_part(source / "year=2024" / "0.parquet", color=["green"])
    expected = {"color": ("text", ["blue", "green"]), "year": ("number", [2023, 2024])}
    assert read_typed_cells(rowdist.table(source / pattern)) == expected
    single_part = rowdist.table(source / "year=2023" / "0.parquet")
    assert read_typed_cells(single_part) == {"color": ("text", ["blue"])}


def test_stored_column_takes_precedence_over_partition(tmp_path):
    for index in (1, 2):
        path = tmp_path / f"size={index}" / "Size=large" / "0.parquet"
        write_part(path, size=[index + 0.5], file_index=[9])
    assert read_typed_cells(rowdist.table(tmp_path)) == {
        "size": ("number", [1.5, 2.5]),
        "file_index": ("number", [9, 9]),
        "Size": ("text", ["large", "large"]),
    }


def test_partition_names_and_values_are_decoded(tmp_path):
    directories = [
        "ship%20to=a%2Fb%27/zip=007/n=1",
        "ship to=c+d/zip=12/n=__HIVE_DEFAULT_PARTITION__",
    ]
    for index, directory in enumerate(directories):
        write_part(tmp_path / str(index) / directory / "0.parquet", x=[index])
    assert read_typed_cells(rowdist.table(tmp_path)) == {
        "x": ("number", [0, 1]),
        "ship to": ("text", ["a/b'", "c+d"]),
        "zip": ("text", ["007", "12"]),
        "n": ("number", [1, None]),
    }


@pytest.mark.parametrize(
    ("directory", "message"),
    [("", "differ in columns 'year'"), ("year=1/year=2", "'year' appears twice")],
)
def test_inconsistent_partitions_are_rejected(tmp_path, directory, message):
    write_part(tmp_path / "year=2024" / "0.parquet", x=[1])
    write_part(tmp_path / directory / "0.parquet", x=[2])
    with pytest.raises(RowdistError, match=message):
        rowdist.table(tmp_path)


def test_each_part_uses_its_own_duration_unit(tmp_path):
    for index, unit in enumerate(["s", "ms", "us", "ns"]):
        durations = pd.to_timedelta([90, -3, None], "s").as_unit(unit)
        write_part(tmp_path / f"{index}.parquet", delay=durations)
    write_part(tmp_path / "4.parquet", delay=[None])
    assert read_typed_cells(rowdist.table(tmp_path)) == {
        "delay": ("interval", [90, -3, None] * 4 + [None])
    }


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-NOV", "M", "2M", "W", "D", "h", "ms"])
def test_periods_are_read_as_their_start(tmp_path, frequency):
    periods = pd.PeriodIndex(["1931-05-06 07:08", None, "2024-02-29 23:59"], freq=frequency)
    expected = [None if period is pd.NaT else period.start_time.timestamp() for period in periods]
    path = write_part(tmp_path / "0.parquet", period=periods)
    assert read_typed_cells(rowdist.table(path)) == {"period": ("date", expected)}


@pytest.mark.slow
def test_periods_are_read_in_a_process_that_never_wrote_them(tmp_path):
    path = write_part(tmp_path / "0.parquet", month=pd.period_range("2024-01", periods=3, freq="M"))
    code = (
        "import sys, rowdist\n"
        "with rowdist.table(sys.argv[1]).open_snapshot() as table:\n"
        "    print(table.fields['month'].type)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "timestamp\n"


def test_metric_of_frame_accepts_its_parquet_file(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "delay": pd.to_timedelta(rng.integers(10**12, size=40), "ns"),
            "month": pd.period_range("2020-01", periods=40, freq="M")[rng.integers(9, size=40)],
        }
    )
    metric, path = rowdist.fit(frame), write_part(tmp_path / "0.parquet", **frame)
    np.testing.assert_array_equal(metric.pairwise(path, frame), metric.pairwise(frame, frame))
    with pytest.raises(RowdistError, match="may have been rounded"):
        rowdist.table(path, key="delay")


@pytest.mark.parametrize(
    ("first_type", "second_type", "message"),
    [
        (pa.duration("s"), pa.int64(), "durations in '0.parquet' but int64 in '1.parquet'"),
        (pa.timestamp("us"), pa.timestamp("us", "UTC"), "but timestamps with a time zone in"),
    ],
)
def test_parts_with_incompatible_time_types_are_rejected(
    tmp_path, first_type, second_type, message
):
    for index, arrow_type in enumerate([first_type, second_type]):
        pq.write_table(pa.table({"at": pa.array([5], arrow_type)}), tmp_path / f"{index}.parquet")
    with pytest.raises(RowdistError, match=f"Column 'at' holds .*{message}"):
        rowdist.table(tmp_path)


def test_parts_are_matched_by_column_name(tmp_path):
    pd.DataFrame({"a": [1], "b": ["x"]}, index=["first"]).to_parquet(tmp_path / "0.parquet")
    write_part(tmp_path / "1.parquet", b=["y"], a=[2])
    assert read_typed_cells(rowdist.table(tmp_path)) == {
        "a": ("number", [1, 2]),
        "b": ("text", ["x", "y"]),
    }


def test_parts_whose_names_differ_only_in_case_keep_their_columns(tmp_path):
    write_part(tmp_path / "0.parquet", a=[1], A=[10])
    write_part(tmp_path / "1.parquet", a=[2], A=[20])
    assert read_typed_cells(rowdist.table(tmp_path)) == {
        "a": ("number", [1, 2]),
        "A": ("number", [10, 20]),
    }
    write_part(tmp_path / "2.parquet", A=[30], a=[3])
    with pytest.raises(RowdistError, match="differ only in case"):
        rowdist.table(tmp_path)
