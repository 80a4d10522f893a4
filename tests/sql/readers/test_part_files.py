"""Tables in several part files, compressed files and standard input, and unsupported files."""

import gzip
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rowdist
from rowdist import RowdistError
from rowdist.cli import main
from rowdist_sql.type_inference.parsing import column_types
from support.tables import get_snapshot, read_typed_cells

FRAME = pd.DataFrame(
    {
        "town": ["Oslo", "Zürich", None] * 8,
        "price": np.arange(24) * 1.25,
        "day": pd.date_range("2024-01-01", periods=24).date,
        "zip": ["007", "10001"] * 12,
    }
)
EXPECTED = read_typed_cells(rowdist.table(FRAME))


def format_json_lines(frame):
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return "".join(json.dumps(row, default=str) + "\n" for row in rows)


def make_compressed_serializer(codec):
    return lambda frame: pa.compress(frame.to_csv(index=False).encode(), codec, asbytes=True)


SERIALIZERS = {
    "parquet": lambda frame: frame.to_parquet(),
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "csv.gz": make_compressed_serializer("gzip"),
    "csv.zst": make_compressed_serializer("zstd"),
    "jsonl": lambda frame: format_json_lines(frame).encode(),
    "jsonl.gz": lambda frame: gzip.compress(format_json_lines(frame).encode()),
    "json": lambda frame: f"[\n{','.join(format_json_lines(frame).splitlines())}]".encode(),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run in a directory whose name resembles both a Hive partition and a glob pattern."""
    (tmp_path / "a=b [1]" / "sales").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a=b [1]")


def write_file(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize("suffix", SERIALIZERS)
@pytest.mark.slow
def test_file_directory_and_glob_give_same_table(suffix):
    unknown_suffix_path = write_file("whole.dat", SERIALIZERS[suffix](FRAME))
    assert read_typed_cells(rowdist.table(unknown_suffix_path)) == EXPECTED
    for i in range(12):
        part = FRAME[2 * i : 2 * i + 2]
        write_file(
            f"sales/part-{i}.{suffix}", SERIALIZERS[suffix](part.iloc[:, ::-1] if i == 5 else part)
        )
    for name, content in [("_SUCCESS", "done"), (".part-0.crc", "1"), (f"part-99.{suffix}", "")]:
        write_file(f"sales/{name}", content)
    for source in ("sales", f"sales/*.{suffix}", "**/part-*"):
        assert read_typed_cells(rowdist.table(source)) == EXPECTED


def test_partition_columns_are_read_and_part_types_widen():
    FRAME.to_parquet("sales", partition_cols=["day"], index=False)
    assert read_typed_cells(rowdist.table("sales")) == EXPECTED
    pd.DataFrame({"n": [1, 2]}).to_parquet("a.parquet")
    pd.DataFrame({"n": [2.5]}).to_parquet("b.parquet")
    assert read_typed_cells(rowdist.table("?.parquet")) == {"n": ("number", [1, 2, 2.5])}


def test_titles_and_totals_are_removed_from_each_part():
    for i in (1, 2):
        write_file(f"sales/{i}.csv", f"Month {i}\n\nitem,n\ntea,{i}\nlamp,7\nTotal,{i + 7}\n")
    assert read_typed_cells(rowdist.table("sales"))["n"] == ("number", [1, 7, 2, 7])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.slow
def test_output_into_source_directory_and_mismatched_parts_are_rejected(suffix):
    write_file(f"sales/1.{suffix}", SERIALIZERS[suffix](FRAME))
    for source in ("sales", f"sales/*.{suffix}"):
        with pytest.raises(RowdistError, match="would be read as a part"):
            rowdist.outliers(source).write(f"sales/scores.{suffix}")
    write_file(f"sales/2.{suffix}", SERIALIZERS[suffix](FRAME.assign(extra=1)))
    with pytest.raises(RowdistError, match=f"'2.{suffix}' differ in columns 'extra'"):
        rowdist.table("sales")


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl"])
@pytest.mark.slow
def test_standard_input_gives_same_scores_as_file(suffix):
    command = [sys.executable, "-m", "rowdist", "outliers", "-", "--output", "out.csv"]
    subprocess.run(command, input=SERIALIZERS[suffix](FRAME), check=True, capture_output=True)
    expected = rowdist.outliers(write_file("whole", SERIALIZERS[suffix](FRAME))).scores
    np.testing.assert_allclose(pd.read_csv("out.csv")["score"], expected)


def test_json_keys_and_values_are_preserved():
    rows = [{"a/b": "01/02/2024", "A": 1, "a": True, "*": 3}, {"late": "x'", "A": "2.5", "": 1}]
    table = rowdist.table(write_file("t", "\n".join(map(json.dumps, rows))), day_first=True)
    cells = read_typed_cells(table)
    assert list(cells) == ["a/b", "A", "a", "*", "late", ""]
    assert cells["*"][1] == [3, None]
    nested_source = rowdist.table(write_file("u", '{"a": {"b": 1}}'))
    assert get_snapshot(nested_source).fields["a"].type == "nested"
    assert cells["a/b"][1] == [pd.Timestamp("2024-02-01").timestamp(), None]
    assert (cells["A"][1], cells["late"][1]) == ([1, 2.5], [None, "x'"])


def make_zip_archive():
    with zipfile.ZipFile("made", "w") as archive:
        archive.writestr("sales.csv", "a,b\n1,2\n")
    return Path("made").read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n<html>\n<table><tr><td>1</td></tr></table>", "is a web page"),
        ('<?xml version="1.0"?>\n<Workbook/>', "is a web page or XML"),
        (make_zip_archive, "zip archive of 'sales.csv'"),
        ("1 2.5 x\n3  4.5 y\n", "3 parts between ' '.* separator"),
        ("x y\n1 2.5\n3 4.5\n", "2 parts between ' '.* separator"),
        ('"a,b,c"\n"1,2,3"\n', "Remove the quotes around each line"),
        (SERIALIZERS["csv.gz"](FRAME)[:-20], "Cannot unpack"),
        (gzip.compress(FRAME.to_parquet()), "neither CSV nor JSON"),
        ('{"a": 1}\n{"a": \n', "Cannot read 'sales.xls'.*Malformed JSON"),
        ("id,age,pay\nWho?,How old?,How much?\n1,30,5\n2,40,6\n", "header=2"),
        ("item,price\n,EUR\ntea,3\nlamp,40\n", "header=2"),
    ],
    ids=range(11),
)
def test_unreadable_file_error_names_cause(content, cause):
    with pytest.raises(RowdistError, match=cause):
        rowdist.table(write_file("sales.xls", content() if callable(content) else content))


def test_empty_and_mixed_format_directories_are_rejected():
    for source in ("sales", "sales/*.csv"):
        with pytest.raises(RowdistError, match="No file"):
            rowdist.table(source)
    write_file("sales/1.csv", SERIALIZERS["csv"](FRAME))
    write_file("sales/2.csv", FRAME.to_csv(index=False).encode("cp1252"))
    with pytest.raises(RowdistError, match=r"Cannot read '2\.csv' as utf-8"):
        rowdist.table("sales")
    write_file("sales/3.parquet", SERIALIZERS["parquet"](FRAME))
    with pytest.raises(RowdistError, match="all Parquet, all CSV or all JSON"):
        rowdist.table("sales")


@pytest.mark.parametrize(
    ("answers", "expected_type"),
    [
        (["1", "4", "1,3", "2,5"], "text"),
        (["1", "3", "3,1", "1,3", "NA"], "text"),
        (["1", "2"] * 30 + ["1,2,12", "1,2"], "text"),
        (["1", "1,5", "2,5", "4"], "number"),
        (["1,0", "1,3", "2,7"], "number"),
        (["1,3", "2,2", "2,7"], "number"),
        (["1,25", "2,75"], "number"),
    ],
)
@pytest.mark.parametrize("separator", ",;")
@pytest.mark.slow
def test_multiple_choice_answers_are_not_decimal_commas(answers, expected_type, separator):
    pd.DataFrame({"q": answers * 8, "other": "a"}).to_csv("t", sep=separator, index=False)
    assert read_typed_cells(rowdist.table("t", header=True))["q"][0] == expected_type


@pytest.mark.parametrize("task", ["fit", "outliers", "mistakes", "cluster", "neighbors", "report"])
@pytest.mark.slow
def test_column_limit_is_checked_before_rows_are_read(task, capsys):
    wide_frame = pd.DataFrame(np.ones((2000, 600), int)).add_prefix("c")
    path = write_file("t.csv", wide_frame.to_csv(index=False) + "a broken last row\n")
    assert main([task, str(path)]) == 1
    assert "600 columns are more than the limit" in capsys.readouterr().err
    with pytest.raises(RowdistError, match="600 columns are more than the limit"):
        getattr(rowdist, task)(*([path, "page.html"] if task == "report" else [path]))


def test_types_are_inferred_only_for_selected_columns(monkeypatch):
    typed_names = []
    compute_statistics = column_types.compute_parse_statistics

    def record_names(table, names, *arguments):
        typed_names.extend(names)
        return compute_statistics(table, names, *arguments)

    monkeypatch.setattr(column_types, "compute_parse_statistics", record_names)
    wide_frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 600))).add_prefix("c")
    source = rowdist.table(write_file("t", wide_frame.to_csv(index=False)))
    with pytest.raises(RowdistError, match="600 columns are more than the limit"):
        rowdist.outliers(source)
    assert typed_names == []
    metric = rowdist.fit(source, columns=["c1", "c2"])
    scores = [rowdist.outliers(table, metric=metric).scores for table in (source, wide_frame)]
    np.testing.assert_array_equal(*scores)
    rowdist.mistakes(source, metric)
    assert typed_names == ["c1", "c2"]


def test_unselected_column_resolves_ambiguous_decimal_mark():
    source = write_file("t", "a;b\n1.234;0,5\n2.000;7\n")
    metric = rowdist.fit(source, "gower", columns="a")
    assert metric.encoder.features[0].quantiles.tolist() == [1234, 2000]


@pytest.mark.parametrize("source", ["sales", "sales/*.gz", "sales/1.csv.gz"])
@pytest.mark.slow
def test_sql_dialect_defaults_to_duckdb_for_parts_and_compressed_files(source, capsys):
    write_file("sales/1.csv.gz", SERIALIZERS["csv.gz"](FRAME))
    outputs = []
    for dialect in ([], ["duckdb"]):
        assert main(["cluster", source, "-k", "2", "--sql", *dialect]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
    assert outputs[0].startswith("SELECT")


def test_results_are_written_before_summary_is_built(monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(rowdist.Outliers, "build_summary", raise_interrupt)
    source = write_file("t", SERIALIZERS["csv"](FRAME))
    assert main(["outliers", source, "--output", "out.csv", "--save", "outliers"]) == 130
    assert len(pd.read_csv("out.csv")) == len(rowdist.load("outliers").scores) == len(FRAME)


def test_repeated_column_names_match_across_parts_and_batches():
    write_file("sales/1.csv", "n,tag,tag\n1,a,x\n2,b,y\n")
    write_file("sales/2.csv", "tag,tag,n\na,y,3\ntag,tag,n\nb,x,4\n")
    assert read_typed_cells(rowdist.table("sales"))["tag_1"] == ("text", ["x", "y", "y", "x"])
    with pytest.warns(rowdist.RowdistWarning, match="'tag_1'"):
        metric = rowdist.fit("sales")
    np.testing.assert_array_equal(metric.pairwise("sales/2.csv"), metric.pairwise("sales")[2:, 2:])


@pytest.mark.parametrize(
    ("table_format", "marker"),
    [
        ("Delta Lake", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_versioned_table_directory_is_rejected(table_format, marker):
    part_path, marker_path = Path("sales/t/data/1.parquet"), Path("sales/t", marker)
    for path, content in [(part_path, SERIALIZERS["parquet"](FRAME)), (marker_path, "{}")]:
        path.parent.mkdir(parents=True)
        write_file(path, content)
    for source in ("sales", "sales/t", "sales/t/data", "sales/t/data/*.parquet", "**/*.parquet"):
        with pytest.raises(RowdistError, match=f"t' is an? {table_format} table"):
            rowdist.table(source)
    assert len(rowdist.table(part_path)) == len(FRAME)


@pytest.mark.parametrize("pattern", ["sales/**.csv", "sales/**", "**.csv", "sal**/**/*.csv"])
def test_double_star_matches_subdirectories(pattern):
    Path("sales/later").mkdir()
    write_file("sales/1.csv", SERIALIZERS["csv"](FRAME[:12]))
    write_file("sales/later/2.csv", SERIALIZERS["csv"](FRAME[12:]))
    assert read_typed_cells(rowdist.table(pattern)) == EXPECTED


@pytest.mark.parametrize(
    ("second_part", "message"),
    [
        ('{"files": 1}', "differ in columns 'a', 'b', 'files'"),
        ('{"a": 1, "b": 2, "c": 3}', "'1.json' and '2.json' differ in columns 'c'"),
        ('{"a": 1}', "differ in columns 'b'"),
        ("a,b\n1,2\n", "'1.json' is JSON but '2.json' is not"),
    ],
)
def test_json_parts_with_different_keys_are_rejected(second_part, message):
    write_file("sales/1.json", '{"a": 1, "b": 2}\n{"a": 3, "b": null}\n')
    write_file("sales/2.json", second_part)
    with pytest.raises(RowdistError, match=message):
        rowdist.table("sales")


def test_json_part_may_omit_optional_key():
    for index, text in enumerate(['{"a": 1, "b": 2}\n{"a": 3}', "[]", '{"a": 4}']):
        write_file(f"sales/{index}.json", text)
    table = rowdist.table("sales")
    assert read_typed_cells(table) == {"a": ("number", [1, 3, 4]), "b": ("number", [2, None, None])}
    assert "never have 'b'" in get_snapshot(table).notes[0]


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
@pytest.mark.parametrize(
    ("file_encoding", "encoding"),
    [("utf-8-sig", None), ("utf-8-sig", "utf-8"), ("utf-16", "utf-16"), ("cp1252", "cp1252")],
)
def test_json_file_is_decoded_from_its_text_encoding(suffix, file_encoding, encoding):
    text = SERIALIZERS[suffix](FRAME).decode().replace(r"\u00fc", "ü")
    table = rowdist.table(write_file("t", text.encode(file_encoding)), encoding=encoding)
    assert read_typed_cells(table) == EXPECTED


@pytest.mark.parametrize("name", ["t.json.gz", "t.jsonl.zst"])
def test_json_compression_does_not_depend_on_file_name(name):
    assert read_typed_cells(rowdist.table(write_file(name, format_json_lines(FRAME)))) == EXPECTED


def test_decimal_option_applies_only_to_json_strings():
    rows = [{"number": 1.234, "text": "1.234", "both": 2.5}, {"number": 2, "both": "2,75"}]
    assert read_typed_cells(rowdist.table(write_file("t", json.dumps(rows)), decimal=",")) == {
        "number": ("number", [1.234, 2]),
        "text": ("number", [1234, None]),
        "both": ("number", [2.5, 2.75]),
    }
