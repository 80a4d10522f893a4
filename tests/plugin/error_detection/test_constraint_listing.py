"""The order of the findings, and the list of learned constraints."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.cli import main
from support.paths import SAVED_FIXTURES
from support.tables import make_sales

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sales():
    frame = make_sales()
    frame.loc[:1, "weight"] *= 100
    frame.loc[10:29, "region"] = None
    frame.loc[40, "price"] += 3
    return frame


@pytest.fixture(scope="module")
def result(sales):
    return rowdist.mistakes(sales)


def test_wrong_values_precede_missing_values_and_are_counted_separately(result):
    findings = result.to_frame()
    is_missing = findings.check == "missing"
    assert set(findings.row[is_missing]) == set(range(10, 30))
    assert {0, 1, 40} <= set(findings.row[~is_missing])
    assert is_missing.is_monotonic_increasing
    assert findings.groupby(is_missing).confidence.is_monotonic_decreasing.all()
    title = repr(result).splitlines()[0]
    assert title.startswith(f"{(~is_missing).sum()} cells in 3,000 rows may be wrong")
    assert title.endswith("; 20 values may be missing")


def test_constraints_state_counts_of_the_fitted_table(result, sales):
    constraints = result.list_constraints()
    assert list(constraints) == ["check", "columns", "description", "support", "violation_count"]
    assert (constraints.support > 0).all()
    assert (constraints.support + constraints.violation_count <= len(sales)).all()
    assert set(constraints["columns"].explode()) <= set(sales)
    assert not constraints.duplicated(["check", "columns", "description"]).any()
    is_region = constraints["columns"] == ("region",)
    region = constraints[is_region & (constraints.check == "missing")]
    assert region[["support", "violation_count"]].to_numpy().tolist() == [[2980, 20]]


def test_constraints_are_unchanged_by_apply_and_load(result, sales, tmp_path):
    result.save(tmp_path / "model")
    for other in (result.apply(sales[:5]), rowdist.load(tmp_path / "model")):
        pd.testing.assert_frame_equal(other.list_constraints(), result.list_constraints())


def test_descriptions_are_true_and_not_trivial():
    rng = np.random.default_rng(0)
    office_codes = rng.integers(30, size=1000)
    columns = {
        "parcel": [f"PK-{number:05d}" for number in rng.permutation(1000)],
        "office": [f"office {chr(97 + i % 26)}{chr(97 + i // 26)}" for i in office_codes],
        "floor": np.array(list("ABCDEFGHIJ"))[office_codes // 3],
        "wing": np.array(["east", "west"])[office_codes // 15],
        "country": "Peru",
        "fee": np.append(0.1 + 0.2, rng.uniform(1, 9, 999).round(2)),
        "grade": np.where(rng.random(1000) < 0.92, 10, rng.uniform(6, 9, 1000).round(2)),
        "remark": ["late"] + [None] * 999,
    }
    constraints = rowdist.mistakes(pd.DataFrame(columns)).list_constraints()
    grades = columns["grade"][columns["grade"] < 10]
    assert set(constraints.description) >= {
        'parcel is written in the shape "A-9", of 8 characters (A: capitals, 9: digits)',
        "country is Peru",
        "fee has at most 2 decimals",
        f"fee is from 0.3 to {columns['fee'].max():g}",
        f"grade, unless 10, is from {grades.min():g} to {grades.max():g}",
    }
    assert not constraints.description.str.contains("remark|is a number").any()
    assert constraints.description.str.count("determine").max() == 1


def test_format_2_file_warns_that_constraint_counts_are_unknown():
    loaded = rowdist.load(SAVED_FIXTURES / "2/mistakes.rowdist")
    with pytest.warns(rowdist.RowdistWarning, match="Refit"):
        loaded.list_constraints()


def test_command_lists_constraints_on_request(sales, tmp_path, capsys):
    sales.to_parquet(path := tmp_path / "sales.parquet")
    for options in ([], ["--constraints"]):
        assert main(["mistakes", str(path), *options]) == 0
        assert ("violation_count" in capsys.readouterr().out) == bool(options)
