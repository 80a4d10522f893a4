"""Orders between two columns, rising sequences, and the day and month swaps that they reveal."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.constraints import sequence
from support.evidence import assert_evidence_matches


def make_salary_bands(row_count=1000, seed=0):
    rng = np.random.default_rng(seed)
    floor = rng.integers(200, 900, row_count) * 100
    return pd.DataFrame({"floor": floor, "ceiling": floor + rng.integers(20, 150, row_count) * 100})


def make_parcels(row_count=1500):
    rng = np.random.default_rng(0)
    posted = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(365, size=row_count), "D")
    arrived = posted + pd.to_timedelta(rng.integers(1, 9, row_count), "D")
    return pd.DataFrame({"posted": posted, "arrived": arrived})


def make_odometers(week_count=80):
    distances = np.random.default_rng(0).integers(100, 700, (6, week_count))
    return pd.DataFrame(
        {
            "van": np.repeat(["amber", "birch", "cedar", "delta", "ember", "flint"], week_count),
            "checked": np.tile(pd.date_range("2022-01-03", periods=week_count, freq="7D"), 6),
            "odometer": (distances.cumsum(axis=1) + np.arange(6)[:, None] * 9000).ravel(),
        }
    )


def select_findings(result, min_confidence=0.5):
    findings = result.to_frame()
    return findings[findings.confidence >= min_confidence].sort_values("row")


def list_orders(result):
    return result.list_constraints().query("check == 'order'").description.tolist()


@pytest.mark.parametrize("error_count", [6, 150])
def test_exchanged_bounds_are_found_and_exchanged_back(error_count):
    clean = make_salary_bands()
    frame = clean.copy()
    frame.iloc[:error_count] = clean.iloc[:error_count, ::-1].to_numpy()
    findings = select_findings(rowdist.mistakes(frame))
    assert set(findings.row) <= set(range(error_count))
    assert findings.row.nunique() >= 0.8 * error_count
    for finding in findings.query("check == 'order'").itertuples():
        assert int(finding.suggestion) == clean.loc[finding.row, finding.column]
        assert_evidence_matches(finding.evidence, frame)


def test_scales_and_tendencies_are_not_orders():
    rng = np.random.default_rng(0)
    first = rng.normal(60, 12, 3000)
    frame = pd.DataFrame({"first": first, "second": first + rng.normal(9, 4, 3000)})
    frame["visitors"] = rng.normal(5000, 300, 3000)
    assert list_orders(rowdist.mistakes(frame.round(1))) == []


def test_arrival_just_before_posting_is_found():
    frame = make_parcels()
    frame.loc[11, "arrived"] = frame.posted[11] - pd.Timedelta(days=2)
    [finding] = select_findings(rowdist.mistakes(frame)).itertuples()
    assert (finding.row, finding.column) == (11, "arrived")
    assert_evidence_matches(finding.evidence, frame)


@pytest.mark.parametrize("column", ["posted", "arrived"])
@pytest.mark.parametrize(("month", "day"), [(3, 9), (10, 4)])
def test_swapped_day_and_month_are_swapped_back(column, month, day):
    frame, expected = make_parcels(), pd.Timestamp(2023, month, day)
    frame.loc[0] = expected + pd.to_timedelta([0, 5] if column == "posted" else [-5, 0], "D")
    frame.loc[0, column] = pd.Timestamp(2023, day, month)
    [finding] = select_findings(rowdist.mistakes(frame)).itertuples()
    assert (finding.row, finding.column, pd.Timestamp(finding.suggestion)) == (0, column, expected)


@pytest.mark.parametrize("change", [-2500, 2500])
def test_spike_in_a_sequence_is_interpolated_in_any_row_order(change):
    clean = make_odometers()
    frame = clean.copy()
    frame.loc[[30, 200, 201], "odometer"] += change
    frame = frame.sample(frac=1, random_state=0)
    findings = select_findings(rowdist.mistakes(frame.reset_index(drop=True)))
    rows = frame.index[findings.row]
    assert (sorted(rows), set(findings.column)) == ([30, 200, 201], {"odometer"})
    assert np.abs(findings.suggestion.astype(int).to_numpy() - clean.odometer[rows]).max() < 400


def test_swapped_date_in_a_sequence_is_reported():
    frame = make_odometers()
    frame.loc[9, "checked"] = pd.Timestamp("2022-07-03")
    [finding] = select_findings(rowdist.mistakes(frame)).itertuples()
    assert (finding.row, finding.column) == (9, "checked")
    assert pd.Timestamp(finding.suggestion) == pd.Timestamp("2022-03-07")


def test_yearly_resets_are_not_violations():
    frame = make_odometers(200)
    frame["odometer"] -= frame.groupby(["van", frame.checked.dt.year]).odometer.transform("min")
    assert "order" not in set(rowdist.mistakes(frame).to_frame().check)


def test_small_dips_in_a_trend_are_not_violations():
    frame = make_odometers()
    frame["odometer"] = np.random.default_rng(0).normal(300, 200, len(frame)).cumsum().round()
    assert list_orders(rowdist.mistakes(frame)) == []


def test_saved_sequence_is_bounded_and_checks_later_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(sequence, "MAX_ANCHOR_COUNT", 50)
    frame = make_odometers()
    is_new = frame.checked == frame.checked.max()
    result = rowdist.mistakes(frame[~is_new])
    assert list_orders(result) == ["odometer rises with checked for each van"]
    result.save(tmp_path / "model.rowdist")
    batch = frame[is_new].reset_index(drop=True)
    batch.loc[2, "odometer"] -= 3000
    findings = select_findings(rowdist.load(tmp_path / "model.rowdist").apply(batch))
    assert findings[["row", "column", "check"]].to_numpy().tolist() == [[2, "odometer", "order"]]


def test_saved_order_checks_new_rows(tmp_path):
    rowdist.mistakes(make_salary_bands()).save(tmp_path / "model.rowdist")
    batch = make_salary_bands(30, seed=1)
    batch.loc[5] = [61_000, 55_000]
    findings = select_findings(rowdist.load(tmp_path / "model.rowdist").apply(batch))
    assert findings.row.tolist() == [5]


@pytest.mark.parametrize("seed", range(5))
def test_independent_columns_of_a_small_table_have_no_order(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.lognormal(np.arange(6) * 0.8, 1.2, (60, 6)).round(2))
    assert list_orders(rowdist.mistakes(frame.add_prefix("amount"))) == []


def test_month_number_is_no_sequence():
    frame = make_odometers(50).assign(month=lambda frame: frame.checked.dt.month)
    assert list_orders(rowdist.mistakes(frame)) == ["odometer rises with checked for each van"]
