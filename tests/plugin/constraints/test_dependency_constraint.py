"""The `dependency` check: exact dependencies, default values and nearest neighbors."""

import re

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches

pytestmark = pytest.mark.slow


def select_findings(result, min_confidence=0.5):
    findings = result.to_frame()
    return findings[findings.confidence >= min_confidence]


def make_offices(row_count=2000):
    """Return rows in which each of 20 offices belongs to one of 4 divisions."""
    rng = np.random.default_rng(1)
    offices = rng.integers(20, size=row_count)
    return pd.DataFrame(
        {
            "office": [
                f"office {letter * 3}" for letter in np.take([*"abcdefghijklmnopqrst"], offices)
            ],
            "division": np.take(["retail", "wholesale", "export", "online"], offices % 4),
            "hours": rng.normal(38, 4, row_count).round(1),
        }
    )


def make_stations(row_count=3000, seed=2):
    """Return points whose basin is that of the nearest of 8 centers, and their margins."""
    centers = np.random.default_rng(0).uniform([35, -110], [50, -85], (8, 2))
    points = np.random.default_rng(seed).uniform([35, -110], [50, -85], (row_count, 2)).round(4)
    distances = np.linalg.norm(points[:, None] - centers, axis=2)
    basins = ["amber", "birch", "cedar", "delta", "ember", "flint", "grove", "heath"]
    frame = pd.DataFrame(points, columns=["north", "east"])
    frame["basin"] = np.take(basins, distances.argmin(axis=1))
    return frame, np.diff(np.sort(distances)[:, :2])[:, 0]


def test_error_repeated_in_a_fifth_of_a_group_is_found():
    frame = make_offices()
    group_rows = frame.index[frame.office == "office aaa"]
    wrong_rows = group_rows[: len(group_rows) // 5]
    frame.loc[wrong_rows, "division"] = "export"
    findings = select_findings(rowdist.mistakes(frame), 0.3).query("column == 'division'")
    assert set(findings.row) == set(wrong_rows)
    assert set(zip(findings.check, findings.suggestion, strict=True)) == {("dependency", "retail")}
    assert_evidence_matches(findings.evidence.iloc[0], frame)


def test_group_that_is_split_evenly_is_not_reported():
    frame = make_offices()
    frame.loc[frame.index[frame.office == "office aaa"][::2], "division"] = "export"
    assert select_findings(rowdist.mistakes(frame), 0.1).empty


def test_exact_dependency_is_listed_and_applies_to_new_rows_after_loading(tmp_path):
    frame = make_offices()
    rowdist.mistakes(frame).save(tmp_path / "model.rowdist")
    model = rowdist.load(tmp_path / "model.rowdist")
    rules = model.list_constraints().set_index("description")
    rule = rules.loc["office determines division"]
    assert (rule.check, rule.support, rule.violation_count) == ("dependency", 2000, 0)
    batch = pd.DataFrame({"office": ["office bbb"], "division": ["online"], "hours": [38.0]})
    [finding] = select_findings(model.apply(batch), 0.4).query("column == 'division'").itertuples()
    assert (finding.check, finding.suggestion) == ("dependency", "wholesale")


def test_disagreement_among_three_rows_is_not_confident():
    rng = np.random.default_rng(3)
    bookings = np.repeat(np.arange(300), 3)
    decks = np.take(["upper", "lower", "middle", "stern"], rng.integers(4, size=300))[bookings]
    decks[:45:3] = np.where(decks[:45:3] == "upper", "lower", "upper")
    frame = pd.DataFrame({"booking": [f"B{number:03}" for number in bookings], "deck": decks})
    assert select_findings(rowdist.mistakes(frame)).empty


def test_default_value_of_a_determining_column_is_found(tmp_path):
    rng = np.random.default_rng(4)
    depots = np.repeat(np.arange(400), 8)
    names = ["".join(rng.choice([*"bcdfgklmnprstaeiou"], 8)) for _ in range(100)]
    frame = pd.DataFrame(
        {"depot": [f"D{number:03}" for number in depots], "county": np.take(names, depots % 100)}
    )
    wrong_rows = np.arange(8, 3200, 56)
    frame.loc[wrong_rows, "depot"] = "D000"
    result = rowdist.mistakes(frame)
    findings = select_findings(result)
    assert set(wrong_rows) <= set(findings.row)
    assert set(frame.depot[findings.row]) == {"D000"}
    assert set(findings.column) == {"depot"}
    assert_evidence_matches(findings.evidence.iloc[0], frame)
    result.save(tmp_path / "model.rowdist")
    assert list(rowdist.load(tmp_path / "model.rowdist").apply(frame[8:10]).to_frame().row) == [0]


def test_category_unlike_its_neighbors_is_found_and_boundaries_are_not():
    frame, margins = make_stations()
    wrong_rows = np.flatnonzero((margins > 2.5) & (frame.basin != "amber"))[:8]
    expected = frame.basin[wrong_rows].tolist()
    frame.loc[wrong_rows, "basin"] = "amber"
    findings = select_findings(rowdist.mistakes(frame), 0.6).sort_values("row")
    assert findings.row.tolist() == wrong_rows.tolist()
    assert findings.suggestion.tolist() == expected
    assert set(findings.check) == {"dependency"}
    for evidence in findings.evidence:
        assert_evidence_matches(evidence, frame)


def test_neighbors_score_new_rows_after_loading(tmp_path):
    result = rowdist.mistakes(make_stations()[0])
    assert select_findings(result).empty
    result.save(tmp_path / "model.rowdist")
    batch, margins = make_stations(200, seed=5)
    wrong_row = np.argmax(margins * (batch.basin != "amber"))
    batch.loc[wrong_row, "basin"] = "amber"
    findings = rowdist.load(tmp_path / "model.rowdist").apply(batch).to_frame()
    assert findings.query("confidence > 0.4").row.tolist() == [wrong_row]
    pd.testing.assert_frame_equal(findings, result.apply(batch).to_frame())


def test_neighbors_do_not_depend_on_the_order_of_rows_or_columns():
    frame, _ = make_stations(1000)
    frame.loc[:19, "basin"] = "amber"
    reversed_frame = frame.iloc[::-1, ::-1].reset_index(drop=True)
    first, second = (rowdist.mistakes(rows).to_frame() for rows in (frame, reversed_frame))
    assert len(first) > 10
    np.testing.assert_allclose(first.confidence, second.confidence)
    assert set(first.row) == set(999 - second.row)


def test_overlapping_categories_have_no_rule_of_nearness():
    frame, _ = make_stations()
    frame[["north", "east"]] += np.random.default_rng(6).normal(0, 3, (len(frame), 2))
    assert not rowdist.mistakes(frame).list_constraints().description.str.contains("nearest").any()


def test_signed_sexagesimal_angles_are_coordinates(tmp_path):
    frame, _ = make_stations()
    seconds = ((frame.north - 42) * 3600).round().astype(int)
    frame["north"] = np.where(seconds < 0, "-", "+") + pd.to_datetime(
        seconds.abs(), unit="s"
    ).dt.strftime("%H:%M:%S")
    frame.to_csv(tmp_path / "stations.csv", index=False)
    descriptions = rowdist.mistakes(tmp_path / "stations.csv").list_constraints().description
    assert descriptions.str.fullmatch(r"basin is that of the nearest rows in \w+ and \w+").any()


@pytest.mark.parametrize("time_type", ["date", "year"])
def test_exceptions_at_the_end_of_their_group_are_a_regime(time_type, tmp_path):
    frame = make_offices()
    dates = pd.date_range("1960-01-01", periods=len(frame), freq="11D")
    frame[time_type] = dates if time_type == "date" else dates.year
    regime_rows = frame.index[(frame.office == "office aaa") & (dates.year >= 2017)]
    scattered_rows = frame.index[frame.office == "office bbb"][10::20]
    frame.loc[regime_rows.union(scattered_rows), "division"] = "export"
    result = rowdist.mistakes(frame)
    assert len(regime_rows) > 2
    assert set(select_findings(result, 0.3).row) == set(scattered_rows)
    result.save(tmp_path / "model.rowdist")
    applied = rowdist.load(tmp_path / "model.rowdist").apply(frame)
    assert set(select_findings(applied, 0.3).row) == set(scattered_rows)


@pytest.mark.parametrize("is_segment", [True, False])
def test_category_with_its_own_value_in_each_group_is_a_regime(is_segment):
    rng = np.random.default_rng(8)
    # Small groups give `ledger` rare valid values, so that it has no closed domain.
    offices = np.repeat(np.arange(60), np.geomspace(150, 1, 60).astype(int))
    names = np.array(["".join(rng.choice([*"bcdfgklmnprstaeiou"], 8)) for _ in range(130)])
    frame = pd.DataFrame({"office": names[offices], "ledger": names[60 + offices]})
    frame["country"] = rng.choice(["Chile", "Peru"], len(frame))
    exception_rows = np.searchsorted(offices, range(8))
    frame.loc[exception_rows, "ledger"] = names[120:128]
    if is_segment:
        frame.loc[exception_rows, "country"] = "Uruguay"
    findings = select_findings(rowdist.mistakes(frame), 0.3).query("column == 'ledger'")
    assert set(findings.row) == (set() if is_segment else set(exception_rows))


def test_one_value_scattered_over_all_groups_is_found():
    frame = make_offices(4000)
    is_wrong = (np.arange(len(frame)) % 30 == 0) & (frame.division != "export")
    frame.loc[is_wrong, "division"] = "export"
    findings = select_findings(rowdist.mistakes(frame), 0.3)
    assert set(findings.row) == set(frame.index[is_wrong])


def test_fractional_amount_determines_nothing():
    frame = make_offices()
    frame["office"] = frame.groupby("office").ngroup() * 7.35 + 12.5
    descriptions = rowdist.mistakes(frame).list_constraints().description
    assert not descriptions.str.contains("determines division").any()


def test_disagreement_between_two_rows_is_not_reported():
    bookings = np.repeat(np.arange(600), [2] + [6] * 599)
    decks = np.take(["upper", "lower", "middle", "stern"], bookings % 4)
    decks[0] = "stern"
    frame = pd.DataFrame({"booking": [f"B{number:03}" for number in bookings], "deck": decks})
    assert rowdist.mistakes(frame).to_frame().empty


def test_explanation_excludes_a_majority_of_missing_values():
    frame = make_offices()
    group_rows = frame.index[frame.office == "office aaa"]
    frame.loc[group_rows[40:], "division"] = None
    frame.loc[group_rows[0], "division"] = "export"
    findings = rowdist.mistakes(frame).to_frame().query("check == 'dependency'")
    assert findings.evidence.iloc[0].startswith("39 of the 40 rows")
    assert_evidence_matches(findings.evidence.iloc[0], frame)


def test_explanation_rounds_the_bounds_of_the_neighbors():
    frame, margins = make_stations()
    frame[["north", "east"]] /= 7
    frame.loc[np.argmax(margins * (frame.basin != "amber")), "basin"] = "amber"
    evidence = rowdist.mistakes(frame).to_frame().evidence.iloc[0]
    assert not re.search(r"\d{6}", evidence)
    assert_evidence_matches(evidence, frame)
