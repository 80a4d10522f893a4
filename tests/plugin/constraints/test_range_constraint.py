"""A value beyond a wide gap is found, even if repeated; heavy tails and second modes are not."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def add_depot(rng, **columns):
    frame = pd.DataFrame(columns)
    return frame.assign(depot=rng.choice(["inland", "harbor", "airport"], len(frame)))


def select_confident_findings(result, min_confidence=0.5):
    findings = result.to_frame()
    return findings[findings.confidence >= min_confidence].sort_values(["row", "column"])


def make_parcels(rng, row_count=1200):
    """Return parcels of 40 products, whose lengths in cm vary by 1.5% within a product."""
    product = rng.permutation(row_count) % 40
    lengths = np.geomspace(15, 140, 40)[product] * rng.normal(1, 0.015, row_count)
    return add_depot(rng, product=[f"item {i + 10}" for i in product], length=lengths.round(1))


def make_sightings(rng, row_count=900):
    north, east = rng.normal([-33.9, 151.1], 0.2, (row_count, 2)).round(4).T
    return add_depot(rng, north=north, east=east)


@pytest.mark.parametrize("row_count", [50, 800])
@pytest.mark.parametrize("year", [1099, 2301])
def test_impossible_year_is_found_without_suggestion(rng, row_count, year):
    frame = add_depot(rng, opened=rng.integers(1965, 2020, row_count))
    frame.loc[3, "opened"] = year
    findings = select_confident_findings(rowdist.mistakes(frame))
    assert findings[["row", "check"]].to_numpy().tolist() == [[3, "range"]]
    assert findings.suggestion.isna().all()
    assert_evidence_matches(findings.evidence.iloc[0], frame)


@pytest.mark.parametrize("error_count", [6, 60, 180])
@pytest.mark.slow
def test_other_unit_within_group_is_converted(rng, error_count):
    clean = make_parcels(rng)
    frame = clean.copy()
    frame.loc[: error_count - 1, "length"] = (clean.length[:error_count] / 2.54).round(1)
    findings = select_confident_findings(rowdist.mistakes(frame)).query("column == 'length'")
    assert set(findings.row) <= set(range(error_count))
    assert len(findings) >= 0.9 * error_count
    errors = findings.suggestion.astype(float) - clean.length[findings.row].to_numpy()
    assert (errors.abs() < 0.2).mean() >= 0.9
    assert_evidence_matches(findings.evidence.iloc[0], frame)


@pytest.mark.parametrize("error_count", [30, 280])
@pytest.mark.parametrize("sigma", [0.3, 0.7])
@pytest.mark.parametrize("factor", [100, 0.01])
def test_batch_in_other_currency_unit_is_converted(rng, error_count, sigma, factor):
    clean = add_depot(rng, charge=rng.lognormal(7, sigma, 1500).round())
    frame = clean.copy()
    frame.loc[: error_count - 1, "charge"] *= factor
    findings = select_confident_findings(rowdist.mistakes(frame))
    true_findings = findings[findings.row < error_count]
    assert len(true_findings) >= 0.8 * max(error_count, len(findings))
    errors = true_findings.suggestion.astype(float) - clean.charge[true_findings.row].to_numpy()
    assert (errors.abs() < 0.01).mean() >= 0.95


@pytest.mark.parametrize("error_count", [1, 30, 170])
def test_swapped_columns_are_swapped_back(rng, error_count):
    clean = make_sightings(rng)
    frame = clean.copy()
    frame.iloc[:error_count, [0, 1]] = clean.iloc[:error_count, [1, 0]].to_numpy()
    findings = select_confident_findings(rowdist.mistakes(frame))
    expected = clean[["east", "north"]][:error_count].to_numpy().ravel()
    assert findings.suggestion.astype(float).tolist() == expected.tolist()
    assert findings.evidence.iloc[0].endswith("which fits this row's north")
    assert_evidence_matches(findings.evidence.iloc[0], frame)


@pytest.mark.slow
def test_extreme_value_is_found_although_its_copies_agree(rng):
    depths = rng.gamma(9, 30, 700).round()
    depths[:2] = 71_500
    frame = add_depot(rng, shallowest=depths, deepest=depths + rng.integers(2, size=700) * 20)
    frame["middle"] = (frame.shallowest + frame.deepest) / 2
    assert set(select_confident_findings(rowdist.mistakes(frame)).row) == {0, 1}


def test_saved_model_finds_errors_in_new_rows(rng, tmp_path):
    rowdist.mistakes(make_sightings(rng)).save(tmp_path / "fit")
    clean = make_sightings(rng, 40)
    frame = clean.copy()
    frame.loc[0, ["north", "east"]] = clean.loc[0, ["east", "north"]].to_numpy()
    frame.loc[1, "north"] *= -1
    findings = select_confident_findings(rowdist.load(tmp_path / "fit").apply(frame))
    assert findings.row.tolist() == [0, 0, 1]
    expected = [clean.east[0], clean.north[0], clean.north[1]]
    assert findings.suggestion.astype(float).tolist() == expected


@pytest.mark.parametrize("row_count", [60, 2000])
@pytest.mark.slow
def test_heavy_tails_are_not_errors(rng, row_count):
    frame = add_depot(
        rng,
        claim=rng.lognormal(5, 2, row_count).round(2),
        followers=(10 * (1 + rng.pareto(1.1, row_count))).round(),
        gain=(100 * rng.standard_t(3, row_count)).round(2),
        wait=rng.exponential(20, row_count).round(1),
    )
    assert select_confident_findings(rowdist.mistakes(frame)).empty


@pytest.mark.parametrize("mode_count", [12, 200])
def test_second_mode_of_a_category_is_not_an_error(rng, mode_count):
    is_freight = np.arange(1200) < mode_count
    weights = np.where(is_freight, rng.normal(800, 60, 1200), rng.normal(20, 3, 1200))
    frame = add_depot(rng, service=np.where(is_freight, "freight", "parcel"), mass=weights.round(1))
    assert select_confident_findings(rowdist.mistakes(frame)).empty


def test_large_second_mode_without_a_cause_is_not_an_error(rng):
    minutes = np.r_[rng.normal(12, 2, 1000), rng.normal(95, 6, 150)]
    frame = add_depot(rng, minutes=minutes.round(1))
    assert select_confident_findings(rowdist.mistakes(frame)).empty


def test_valid_negatives_get_no_sign_change(rng):
    heights = rng.lognormal(5.5, 1.2, 3000).round()
    heights[:30] = -rng.integers(5, 90, 30)
    findings = rowdist.mistakes(add_depot(rng, height=heights)).to_frame()
    assert (findings.confidence < 0.5).all()
    assert not (findings.query("row < 30").suggestion.astype(float) > 0).any()


@pytest.mark.slow
def test_impossible_value_leads_the_outliers_of_a_wide_table(rng):
    factors = rng.normal(size=(600, 4))
    numbers = factors @ rng.normal(size=(4, 40)) + rng.standard_t(5, (600, 40))
    frame = pd.DataFrame(numbers.round(2)).add_prefix("reading")
    for i in range(30):
        frame[f"grade{i}"] = rng.choice(list("abcde"), 600, p=[0.6, 0.25, 0.1, 0.04, 0.01])
    frame["opened"] = rng.integers(1965, 2020, 600)
    frame.loc[9, "opened"] = 2301
    result = rowdist.outliers(frame)
    assert result.oddest(1).tolist() == [9]
    assert result.reasons(frame[9:10])[0].startswith("opened is 2301")


@pytest.mark.slow
def test_negated_codes_are_a_convention_and_scattered_negatives_are_errors(rng, tmp_path):
    surveys = rng.integers(200, 400, 6000)
    frame = add_depot(rng, survey=surveys, season=[f"season {n // 10}" for n in surveys])
    marked = frame.assign(survey=np.where(surveys % 30 == 0, -surveys, surveys))
    result = rowdist.mistakes(marked)
    assert select_confident_findings(result).empty
    result.save(tmp_path / "model.rowdist")
    assert select_confident_findings(rowdist.load(tmp_path / "model.rowdist").apply(marked)).empty
    frame.loc[::30, "survey"] *= -1
    findings = select_confident_findings(rowdist.mistakes(frame))
    assert findings.row.tolist() == frame.index[::30].tolist()


@pytest.mark.slow
def test_longitude_wraps_at_180_degrees(rng):
    regions = np.arange(3600) % 36
    east = (regions * 10 - 173 + rng.normal(0, 1.2, len(regions)) + 180) % 360 - 180
    east[[35, 71]] = -179.9, 179.9
    east[30] *= -1
    frame = add_depot(rng, region=[f"region {n + 10}" for n in regions], east=east.round(3))
    assert select_confident_findings(rowdist.mistakes(frame)).row.tolist() == [30]


@pytest.mark.slow
def test_factor_repairs_large_counts_only_if_it_leaves_integers(rng):
    frame = add_depot(rng, issue=rng.geometric(0.15, 900))
    frame.loc[:7, "issue"] = [2000, 3000, 4000, 5000, 6000, 8000, 9000, 14000]
    findings = select_confident_findings(rowdist.mistakes(frame))
    assert findings.suggestion.astype(float).tolist() == [2, 3, 4, 5, 6, 8, 9, 14]
    frame.loc[:7, "issue"] += [317, 41, 529, 733, 208, 964, 451, 87]
    assert rowdist.mistakes(frame).to_frame().confidence.max() < findings.confidence.max()
