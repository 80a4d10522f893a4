"""CSV output contains no cell that a spreadsheet would execute."""

import csv

import pandas as pd
import pyarrow as pa
import pytest

from rowdist import RowdistWarning
from support.writers import make_source, write_rows


def test_csv_output_escapes_formulas(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "-1 €+A1", "@SUM(A1)", "\t=1", " =1"]
    non_formulas = ["-1.5", "a=b", "007"]
    text = pa.array(formulas + non_formulas)
    write_rows(tmp_path / "out.csv", rows=pa.table({"=x": text, "y": text.dictionary_encode()}))
    with (tmp_path / "out.csv").open(newline="") as file:
        expected = [f"'{formula}" for formula in formulas] + non_formulas
        assert list(csv.reader(file)) == [["'=x", "y"], *([cell, cell] for cell in expected)]


def test_csv_output_escapes_only_executable_keys(model):
    harmless = ["-Ab_3", "@ann", "+1 (555) 010-9999", "007"]
    executable = ["=1+1", "@SUM(A1)", "-2+cmd|' /C x'!A0"]
    with pytest.warns(RowdistWarning, match="apostrophe"):
        model.apply(make_source(harmless + executable)).write("scores.csv")
    expected = harmless + [f"'{key}" for key in executable]
    assert pd.read_csv("scores.csv")["id"].tolist() == expected
