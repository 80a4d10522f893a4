"""`mistakes` end to end: errors are detected, repaired and explained; valid cells are not."""

import sqlite3

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist import sampling
from rowdist.cli import main
from support.evidence import assert_evidence_matches
from support.tables import append_unseen_rows, make_ledger, make_random_table, make_sales

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RESULT_COLUMNS = ["row", "column", "value", "suggestion", "confidence", "evidence", "check"]
# For each type: the column, a function that corrupts its cell, and whether a repair is expected.
ERROR_TYPES = {
    "other category": ("region", lambda cell: "west" if cell != "west" else "east", True),
    "typo": ("item", lambda cell: cell[:2] + "x" + cell[3:], True),
    "letter case": ("status", str.upper, True),
    "price for its product": ("price", lambda cell: cell + 3, True),
    "total": ("total", lambda cell: round(cell * 1.37, 2), True),
    "scale error": ("weight", lambda cell: cell * 100, True),
    "late date": ("sent", lambda cell: cell + pd.Timedelta(days=90), False),
    "end before start": ("sent", lambda cell: cell - pd.Timedelta(days=14), False),
    "pattern": ("shelf", lambda cell: "see note!", False),
    "mojibake": ("shelf", lambda cell: cell + "\ufffd", False),
    "missing total": ("total", lambda cell: np.nan, True),
    "missing fee": ("fee", lambda cell: np.nan, True),
}


@pytest.fixture(scope="module")
def clean_sales():
    frame = make_sales()
    return frame.sort_values("status", ascending=False, kind="stable", ignore_index=True)


@pytest.fixture(scope="module")
def fitted_result(clean_sales):
    return rowdist.mistakes(clean_sales)


def inject_errors(frame, rows_per_error=20, seed=0):
    """Return a copy with errors of every type, and the set of their (row, column) pairs."""
    frame, rng, injected_cells = frame.copy(), np.random.default_rng(seed), set()
    for i, row in enumerate(rng.choice(len(frame), len(frame) // rows_per_error, replace=False)):
        name, corrupt_cell, _ = list(ERROR_TYPES.values())[i % len(ERROR_TYPES)]
        if pd.notna(frame.loc[row, name]):
            frame.loc[row, name] = corrupt_cell(frame.loc[row, name])
            injected_cells.add((row, name))
    return frame, injected_cells


@pytest.mark.parametrize("error_type", ERROR_TYPES)
def test_injected_error_ranks_first_in_fit_and_apply(error_type, clean_sales, fitted_result):
    name, corrupt_cell, is_repairable = ERROR_TYPES[error_type]
    frame = clean_sales.copy()
    frame.loc[5, name] = corrupt_cell(clean_sales.loc[5, name])
    for result, fitted_frame in [
        (rowdist.mistakes(frame), frame),
        (fitted_result.apply(frame[:9]), clean_sales),
    ]:
        first = result.to_frame().iloc[0]
        assert (first.row, first.column) == (5, name)
        assert first.confidence > 0.4
        assert_evidence_matches(first.evidence, fitted_frame)
        if is_repairable:
            expected = clean_sales.loc[5, name]
            assert first.suggestion == (expected if isinstance(expected, str) else f"{expected:g}")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_clean_table_has_few_findings_and_none_confident(seed):
    result = rowdist.mistakes(make_sales(seed=seed))
    for findings in (result.to_frame(), result.apply(make_sales(seed=seed + 9)).to_frame()):
        assert list(findings) == RESULT_COLUMNS
        assert len(findings) <= 3
        assert not (findings.confidence > 0.5).any()


def test_dates_after_the_fitted_range_are_not_errors(fitted_result):
    later = make_sales(seed=1)
    later[["sold", "sent"]] += pd.Timedelta(days=800)
    assert len(fitted_result.apply(later).to_frame()) <= 3


@pytest.mark.parametrize("rows_per_error", [100, 10])
@pytest.mark.slow
def test_confidence_is_calibrated(clean_sales, rows_per_error):
    frame, injected_cells = inject_errors(clean_sales, rows_per_error)
    findings = rowdist.mistakes(frame).to_frame()
    is_error = pd.Series(
        [cell in injected_cells for cell in zip(findings.row, findings.column, strict=True)]
    )
    assert findings.groupby(findings.check == "missing").confidence.is_monotonic_decreasing.all()
    assert findings.confidence.between(0.05, 1).all()
    assert is_error[findings.confidence >= 0.9].mean() >= 0.9
    assert is_error[findings.confidence >= 0.5].sum() >= 0.8 * len(injected_cells)
    assert findings.confidence.sum() == pytest.approx(is_error.sum(), rel=0.25)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.slow
def test_evidence_counts_match_pandas(seed, is_sampled, monkeypatch):
    if is_sampled:
        monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", 1000)
        monkeypatch.setattr(sampling, "SAMPLE_SIZE", 1000)
    rng, frame = np.random.default_rng(seed), inject_errors(make_sales(seed=seed), 8, seed)[0]
    frame["age"] = rng.normal(40, 9, len(frame))
    frame["band"] = np.where(
        frame.age + (rng.random(len(frame)) < 0.01) * 50 > 45, "senior", "junior"
    )
    frame["refund"] = np.where(
        rng.random(len(frame)) < 0.9, 0, rng.normal(30, 3, len(frame)).round(2)
    )
    frame.loc[:3, "refund"] = [3010, 2900, 31.2345, 0.3]
    frame.loc[4:5, "weight"] = -9999
    findings = rowdist.mistakes(frame).to_frame()
    assert findings.evidence.nunique() > 100
    for evidence in findings.evidence.unique():
        assert_evidence_matches(evidence, frame)


def test_error_is_attributed_to_corrupted_cell_not_its_dependents(clean_sales):
    frame = clean_sales.copy()
    frame.loc[5, "quantity"] += 4
    frame.loc[9, "price"] *= 10
    findings = rowdist.mistakes(frame).to_frame()
    assert findings[findings.row == 9].column.tolist() == ["price"]
    row_findings = findings[findings.row == 5]
    assert "quantity" in row_findings.column.tolist()
    assert row_findings.confidence.sum() <= 1.05


@pytest.mark.slow
def test_high_cardinality_column_is_used_as_predictor():
    rng = np.random.default_rng(0)
    customer = rng.permutation(np.arange(60_000) % 12_000)
    frame = pd.DataFrame({"customer": customer, "team": rng.integers(40, size=12_000)[customer]})
    frame = frame.astype(str).radd("n")
    expected, frame.loc[0, "team"] = frame.team[0], frame.team[frame.team != frame.team[0]].iloc[0]
    first = rowdist.mistakes(frame).to_frame().iloc[0]
    assert (first.row, first.column, first.suggestion) == (0, "team", expected)
    assert (
        first.evidence == f"4 of the 5 rows with customer {frame.customer[0]} have team {expected}"
    )


def test_duplicates_in_nearly_unique_column_are_detected():
    phones = np.random.default_rng(0).choice(10**7, 4000, replace=False) + 10**7
    frame = make_sales(4000)[["town", "item"]].assign(phone=[f"+{n}" for n in phones])
    frame.loc[:299, "phone"] = [f"+{n}" for n in phones[:5]] * 60
    findings = rowdist.mistakes(frame, rowdist.fit(frame, categorical="phone")).to_frame()
    assert set(findings.row[findings.confidence > 0.5]) == set(range(300))
    assert_evidence_matches(findings.evidence[0], frame)


@pytest.mark.slow
def test_value_and_suggestion_use_the_format_of_the_source_file(clean_sales, tmp_path):
    frame = clean_sales.assign(
        due=clean_sales.sold + pd.Timedelta(days=30), total=clean_sales.total * 100
    )
    expected = frame.copy()
    frame.loc[1, "total"] *= 3
    frame.loc[2, "due"] += pd.Timedelta(days=200)
    for table in (frame, expected):
        table["total"] = (
            table.total.map("{:_.2f} €".format).str.replace(".", ",").str.replace("_", ".")
        )
        table["price"] = table.price.map("{:.2f}".format).str.replace(".", ",")
        table["due"] = table.due.dt.strftime("%d.%m.%Y")
    frame.loc[3, "price"] = "1O,5"
    frame.to_csv(path := tmp_path / "sales.csv", sep=";", decimal=",", index=False)
    original_bytes = path.read_bytes()
    findings = rowdist.mistakes(path).to_frame().set_index(["row", "column"])
    for cell in [(1, "total"), (2, "due"), (3, "price")]:
        assert findings.loc[cell, ["value", "suggestion"]].tolist() == [
            frame.loc[cell],
            expected.loc[cell],
        ]
    assert path.read_bytes() == original_bytes


@pytest.mark.slow
def test_result_round_trips_through_write_save_and_apply(clean_sales, tmp_path):
    frame = inject_errors(clean_sales)[0].assign(value=lambda rows: [f"k{n}" for n in rows.index])
    result = rowdist.mistakes(rowdist.table(frame, key="value"))
    findings = result.to_frame()
    assert list(findings) == ["value_key", *RESULT_COLUMNS[1:]]
    for _ in range(2):  # the second replaces the first
        result.write(tmp_path / "wrong.parquet")
        result.write(tmp_path / "audit.sqlite", "wrong", replace=True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "wrong.parquet"), findings)
    with sqlite3.connect(tmp_path / "audit.sqlite") as database:
        pd.testing.assert_frame_equal(pd.read_sql("SELECT * FROM wrong", database), findings)
    result.save(tmp_path / "wrong.rowdist")
    loaded = rowdist.load(tmp_path / "wrong.rowdist")
    assert repr(loaded) == repr(result)
    pd.testing.assert_frame_equal(
        loaded.apply(rowdist.table(frame, key="value")).to_frame(), findings
    )
    empty_result = loaded.apply(clean_sales[:0])
    empty_result.write(tmp_path / "none.csv")
    assert list(pd.read_csv(tmp_path / "none.csv")) == RESULT_COLUMNS
    assert repr(empty_result) == "0 cells in 0 rows may be wrong"


@pytest.mark.slow
def test_findings_are_invariant_to_row_and_column_order():
    frame = inject_errors(make_sales(6000))[0].assign(id=lambda rows: rows.index)
    forward, backward = (
        rowdist.mistakes(rowdist.table(rows, key="id"))
        .to_frame()
        .sort_values(["id", "column"], ignore_index=True)
        for rows in (frame, frame.iloc[::-1, ::-1])
    )
    pd.testing.assert_frame_equal(forward, backward)


def test_metric_of_another_table_supplies_columns_but_not_counts(clean_sales):
    other = clean_sales.assign(
        town=clean_sales.town + " Green", region=clean_sales.region.str.title()
    )
    other.loc[5, "region"] = "Nowhere"
    metric = rowdist.fit(clean_sales, weights={"shelf": 0})
    findings = rowdist.mistakes(other.assign(shelf=["?", *other.shelf[1:]]), metric).to_frame()
    assert findings[["row", "column", "suggestion"]].to_numpy().tolist() == [
        [5, "region", clean_sales.region[5].title()]
    ]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_random_table_yields_well_formed_findings(seed):
    frame = make_random_table(seed) if seed else make_ledger(500)
    result = rowdist.mistakes(frame)
    for findings in (
        result.to_frame(),
        result.apply(append_unseen_rows(frame) if seed else frame).to_frame(),
    ):
        assert findings.confidence.between(0.05, 1).all()
        assert findings.evidence.str.match(r"[\d,]+ of the [\d,]+ row").all()
        assert not findings.duplicated(["row", "column"]).any()


@pytest.mark.slow
def test_command_groups_cells_with_the_same_evidence(clean_sales, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = clean_sales.copy()
    frame.loc[frame.index[frame.town == "Dover"][:5], "town"] = "Dove\x1b"
    frame.to_csv("sales.csv", index=False)
    assert main(["mistakes", "sales.csv", "--output", "wrong.csv", "--save", "wrong.rowdist"]) == 0
    output = capsys.readouterr().out
    assert all(phrase in output for phrase in ("5 cells in 3,000 rows", "Dove\\x1b", "4 more rows"))
    assert pd.read_csv("wrong.csv").suggestion.tolist() == ["Dover"] * 5
    assert main(["mistakes", "sales.csv", "--against", "wrong.rowdist"]) == 0
    assert "5 cells in 3,000 rows" in capsys.readouterr().out
    assert main(["mistakes", "sales.csv", "--output", "sales.csv"]) == 1


def find_top_error(frame):
    """Return the top finding's row, column and suggestion, and whether it is confident."""
    first = rowdist.mistakes(frame).to_frame().iloc[0]
    return first.row, first.column, first.suggestion, first.confidence > 0.4


def test_product_formula_repairs_total_to_the_cent_with_or_without_discount():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"price": rng.uniform(5, 200, 1000).round(2), "quantity": rng.integers(1, 10, 1000)}
    )
    for discount, factor in [(0, 1.004), (rng.choice([0, 0.1, 0.25], 1000), 2)]:
        expected = (frame.price * frame.quantity * (1 - discount)).round(2)
        rows = frame.assign(
            discount=discount, total=[round(expected[0] * factor, 2), *expected[1:]]
        )
        findings = rowdist.mistakes(rows).to_frame().query("confidence > 0.3").set_index("column")
        assert (set(findings.row), findings.suggestion["total"]) == ({0}, f"{expected[0]:g}")
        assert findings.confidence.sum() > 0.6


def test_unexpected_missing_cell_shares_attribution_with_its_predictor(clean_sales):
    findings = rowdist.mistakes(
        clean_sales[["status", "sent"]].mask([[False, row == 0] for row in clean_sales.index])
    ).to_frame()
    assert set(findings.column[(findings.row == 0) & (findings.confidence > 0.25)]) == {
        "status",
        "sent",
    }


@pytest.mark.parametrize("copy_count", [3, 20])
def test_repeated_error_is_not_attributed_to_dependent_numeric_column(clean_sales, copy_count):
    frame = clean_sales[["town", "region", "fee"]].dropna()
    frame.loc[frame.index[frame.town == "Dover"][:copy_count], "region"] = "north"
    findings = rowdist.mistakes(frame).to_frame()
    assert set(findings.column[findings.confidence > 0.3]) <= {"region"}


def test_infinite_negative_and_percent_scaled_values_rank_first():
    rng = np.random.default_rng(0)
    assert find_top_error(pd.DataFrame({"x": [np.inf, *rng.normal(size=999)]}))[::3] == (0, True)
    assert find_top_error(pd.DataFrame({"x": [-2, *rng.integers(50, size=999)]}))[:2] == (0, "x")
    fractions = pd.DataFrame({"x": [15, *rng.choice([0, 0.05, 0.1, 0.2], 999)]})
    assert find_top_error(fractions) == (0, "x", "0.15", True)
    assert find_top_error(fractions.astype("float32"))[2] == "0.15"


@pytest.mark.slow
def test_timestamp_is_formatted_in_the_time_zone_of_its_column(clean_sales, tmp_path):
    start = (clean_sales.sold + pd.Timedelta(hours=9)).dt.tz_localize("Asia/Tokyo")
    frame = pd.DataFrame({"start": start, "end": start + pd.Timedelta(hours=8)})
    frame.loc[0, "end"] -= pd.Timedelta(days=2)
    frame.to_csv(tmp_path / "shifts.csv", index=False)
    for source in (frame, tmp_path / "shifts.csv"):
        findings = rowdist.mistakes(source).to_frame().set_index("column")
        expected = [str(frame.end[0]), str(start[0] + pd.Timedelta(hours=8))]
        assert findings.loc["end", ["value", "suggestion"]].tolist() == expected


def test_identifier_format_violations_are_detected(clean_sales, tmp_path):
    rows = clean_sales.index
    frame = clean_sales[["town", "region"]].assign(
        invoice=[f"INV-{n:06}" for n in rows],
        email=[f"{'a.b' if n % 3 else 'c'}{n}@shop.example" for n in rows],
        title=[f"{'A note' if n % 50 else 'Memo'}{' again' * (n % 3)}-{n}"[:99] for n in rows],
    )
    injected_cells = {
        (3, "invoice"): "INV10",
        (4, "invoice"): "INV-12",
        (5, "email"): "c.shop.example",
        (6, "email"): None,
    }
    for cell, text in injected_cells.items():
        frame.loc[cell] = text
    result = rowdist.mistakes(rowdist.table(frame, key="invoice"))
    result.save(tmp_path / "found")
    findings = rowdist.load(tmp_path / "found").apply(frame).to_frame()
    assert set(zip(findings.row, findings.column, strict=True)) == injected_cells.keys()
    assert findings.evidence.tolist() == result.to_frame().evidence.tolist()
    assert (findings.confidence > 0.9).all()
    for evidence in findings.evidence:
        assert_evidence_matches(evidence, frame)
    assert result.apply(frame[["town", "region"]]).to_frame().empty


def test_negative_tail_of_normal_distribution_is_not_an_error():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"balance": rng.normal(250, 100, 20_000), "age": rng.normal(40, 5, 20_000)}
    )
    assert not (rowdist.mistakes(frame).to_frame().confidence > 0.9).any()


def make_shipments(order_count=600):
    """Return three rows per order, with the same dates."""
    rng = np.random.default_rng(0)
    ordered = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, order_count), "D")
    delays = pd.to_timedelta(rng.integers(0, 8, order_count), "D")
    order_ids = [f"order {n}" for n in range(order_count)]
    frame = pd.DataFrame({"order": order_ids, "ordered": ordered, "shipped": ordered + delays})
    return frame.loc[frame.index.repeat(3)].reset_index(drop=True)


def test_error_in_group_of_three_does_not_flag_the_other_two_rows():
    frame = make_shipments()
    frame.loc[301, "shipped"] += pd.Timedelta(days=150)
    assert set(rowdist.mistakes(frame).to_frame()["row"]) == {301}
