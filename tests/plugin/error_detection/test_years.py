"""A date with a wrong year is detected, attributed and repaired; valid long intervals are not."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_loans(days=365, row_count=2000, seed=0, start="2021-01-01"):
    """Return loans with log-normal durations: mostly under two weeks, and a few of months."""
    rng = np.random.default_rng(seed)
    lent = pd.Timestamp(start) + pd.to_timedelta(rng.integers(days, size=row_count), "D")
    durations = pd.to_timedelta(rng.lognormal(2, 0.8, row_count).round(), "D")
    frame = pd.DataFrame({"lent": lent, "back": lent + durations})
    frame.loc[0] = pd.Timestamp(start) + pd.to_timedelta([days // 2, days // 2 + 8], "D")
    return frame.assign(branch=rng.choice(["north", "south", "quay"], row_count))


def shift_first_date(frame, column, years):
    frame = frame.copy()
    frame.loc[0, column] += pd.DateOffset(years=years)
    return frame


def select_confident_findings(result, min_confidence=0.3):
    findings = result.to_frame()
    return findings[findings.confidence > min_confidence].set_index("column")


@pytest.mark.parametrize("years", [-10, -1, 1, 27])
@pytest.mark.parametrize("column", ["lent", "back"])
@pytest.mark.slow
def test_date_shifted_out_of_column_range_is_repaired(column, years):
    clean = make_loans()
    frame = shift_first_date(clean, column, years)
    findings = select_confident_findings(rowdist.mistakes(frame))
    assert (findings.index.tolist(), findings.row.tolist()) == ([column], [0])
    assert pd.Timestamp(findings.suggestion[column]) == clean.loc[0, column]
    assert findings.confidence[column] > 0.7
    assert findings.evidence[column].endswith(f"this one has {(frame.back - frame.lent)[0].days}")
    assert_evidence_matches(findings.evidence[column], frame)


@pytest.mark.parametrize("years", [-1, 1])
def test_attribution_is_split_when_either_date_could_be_wrong(years):
    clean = make_loans(days=5 * 365)
    findings = select_confident_findings(
        rowdist.mistakes(frame := shift_first_date(clean, "lent", years))
    )
    assert findings.suggestion.map(pd.Timestamp).to_dict() == {
        "lent": clean.lent[0],
        "back": frame.back[0] + pd.DateOffset(years=years),
    }
    assert findings.confidence.between(0.35, 0.6).all()


@pytest.mark.parametrize("column", ["lent", "back", "shelved"])
def test_third_date_resolves_attribution(column):
    clean = make_loans(days=5 * 365)
    clean["shelved"] = clean.back + pd.to_timedelta(clean.index % 3, "D")
    findings = select_confident_findings(rowdist.mistakes(shift_first_date(clean, column, 1)))
    assert findings.index.tolist() == [column]
    assert pd.Timestamp(findings.suggestion[column]) == clean.loc[0, column]


def test_saved_model_detects_previous_year_in_newer_rows(tmp_path):
    rowdist.mistakes(make_loans()).save(tmp_path / "fit")
    clean = make_loans(days=60, row_count=200, seed=1, start="2022-05-01")
    findings = select_confident_findings(
        rowdist.load(tmp_path / "fit").apply(shift_first_date(clean, "lent", -1))
    )
    assert set(findings.row) == {0}
    assert pd.Timestamp(findings.suggestion["lent"]) == clean.lent[0]


def test_repair_preserves_time_of_day_across_leap_day():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(500_000, size=1000), "min")
    clean = pd.DataFrame(
        {"start": start, "end": start + pd.to_timedelta(rng.gamma(2, 99, 1000) // 1, "min")}
    )
    clean.loc[0] = pd.to_datetime(["2024-06-03 09:30", "2024-06-03 12:00"])
    findings = select_confident_findings(rowdist.mistakes(shift_first_date(clean, "start", -1)))
    assert findings.suggestion.to_dict() == {"start": "2024-06-03 09:30:00"}


def test_isolated_early_date_is_repaired_without_an_interval():
    clean = make_loans().drop(columns="back")
    findings = select_confident_findings(
        rowdist.mistakes(frame := shift_first_date(clean, "lent", -1))
    )
    assert findings.suggestion.map(pd.Timestamp).to_dict() == {"lent": clean.lent[0]}
    assert_evidence_matches(findings.evidence["lent"], frame)


def test_sentinel_date_has_no_suggestion():
    frame = make_loans().drop(columns="back")
    frame.loc[0, "lent"] = pd.Timestamp("1970-01-01")
    assert select_confident_findings(rowdist.mistakes(frame)).suggestion.isna().tolist() == [True]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_long_tails_and_yearly_plans_are_not_year_errors(seed):
    rng, frame = np.random.default_rng(seed), make_loans(seed=seed, days=3 * 365)
    long_tailed = frame.assign(
        back=frame.lent + pd.to_timedelta(rng.lognormal(3, 1.2, 2000) // 1, "D")
    )
    is_yearly = frame.index % 100 == 0
    yearly = frame.assign(
        back=frame.back + pd.to_timedelta(365 * is_yearly, "D"),
        plan=np.where(is_yearly, "yearly", "single"),
    )
    growing = frame[["branch"]].assign(
        lent=pd.Timestamp("2022") - pd.to_timedelta(rng.exponential(90, 2000) // 1, "D")
    )
    for table in (frame, long_tailed, yearly, growing):
        assert select_confident_findings(rowdist.mistakes(table), 0.5).empty
