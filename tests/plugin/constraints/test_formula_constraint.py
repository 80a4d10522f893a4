"""Exact sums, differences, products and means, and the cell that is blamed for a broken one."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches


def make_invoices(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "parts": rng.lognormal(5, 0.6, row_count).round(2),
            "labor": rng.lognormal(5.5, 0.5, row_count).round(2),
            "distance": rng.integers(1, 300, row_count),
        }
    )
    return frame.assign(billed=(frame.parts + frame.labor).round(2))


def select_findings(result, min_confidence=0.5):
    findings = result.to_frame()
    return findings[findings.confidence >= min_confidence].sort_values("row")


def list_equations(result):
    descriptions = result.list_constraints().query("check == 'formula'").description
    return [description for description in descriptions if " = " in description]


@pytest.mark.parametrize("column", ["parts", "labor", "billed"])
def test_decimal_shift_is_attributed_to_its_own_term(column):
    clean = make_invoices()
    frame = clean.copy()
    frame.loc[7, column] = round(frame.loc[7, column] / 10, 2)
    [finding] = select_findings(rowdist.mistakes(frame)).itertuples()
    assert (finding.row, finding.column, finding.check) == (7, column, "formula")
    assert float(finding.suggestion) == clean.loc[7, column]
    assert_evidence_matches(finding.evidence, frame)


def test_transposed_digits_are_attributed_to_their_own_term():
    frame = make_invoices()
    frame.loc[3, ["parts", "labor", "billed"]] = [149.25, 277.5, 471.75]
    [finding] = select_findings(rowdist.mistakes(frame)).itertuples()
    assert (finding.row, finding.column, finding.suggestion) == (3, "parts", "194.25")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_mean", [False, True])
@pytest.mark.parametrize("term_count", [2, 5])
def test_formula_is_learned_from_fifty_rows_with_a_fifth_wrong(term_count, is_mean, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(20, 900, (50, term_count)).round()).add_prefix("stage")
    frame["overall"] = (frame.mean(axis=1) if is_mean else frame.sum(axis=1)).round(1)
    for row in range(10):
        frame.iloc[row, row % (term_count + 1)] *= 10
    frame["unrelated"] = rng.uniform(20, 900, 50).round()
    findings = select_findings(rowdist.mistakes(frame))
    expected = [(row, frame.columns[row % (term_count + 1)]) for row in range(10)]
    assert list(zip(findings.row, findings.column, strict=True)) == expected


def test_correct_means_are_not_findings():
    rng = np.random.default_rng(0)
    low = rng.choice(np.arange(800, 1800, 50), 1200)
    high = low + np.where(rng.random(1200) < 0.06, rng.integers(1, 8, 1200) * 50, 0)
    frame = pd.DataFrame({"low": low, "high": high, "middle": (low + high) / 2})
    result = rowdist.mistakes(frame)
    assert list_equations(result) in (["middle = (low + high) / 2"], ["middle = (high + low) / 2"])
    assert "middle" not in set(select_findings(result, 0.2).column)


def test_term_that_is_usually_zero_is_part_of_the_sum():
    frame = make_invoices()
    frame["towing"] = np.where(frame.index % 40 == 0, 35 + frame.index, 0)
    frame["billed"] = (frame.billed + frame.towing).round(2)
    result = rowdist.mistakes(frame)
    assert ["towing" in equation for equation in list_equations(result)] == [True]
    assert "formula" not in set(result.to_frame().check)


def test_rounding_of_the_terms_is_no_violation():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.lognormal(2, 1, (500, 3)), columns=["north", "south", "west"])
    frame = frame.assign(overall=frame.sum(axis=1)).round(1)
    frame.loc[9, "overall"] += 4
    findings = rowdist.mistakes(frame).to_frame().query("check == 'formula'")
    assert set(findings.row) == {9}
    assert_evidence_matches(findings.evidence.iloc[0], frame)


def test_product_does_not_report_a_count_that_would_be_fractional():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"rate": rng.uniform(9, 80, 300).round(2), "nights": rng.integers(1, 15, 300)}
    )
    frame["charge"] = (frame.rate * frame.nights).round(2)
    frame.loc[0] = [40.25, 7, 300.1]
    findings = select_findings(rowdist.mistakes(frame))
    assert findings[["row", "column", "suggestion"]].to_numpy().tolist() == [
        [0, "charge", "281.75"]
    ]


def test_independent_small_integers_have_no_formula():
    frame = pd.DataFrame(np.random.default_rng(0).poisson(0.4, (60, 25))).add_prefix("count")
    assert list_equations(rowdist.mistakes(frame)) == []


def test_saved_model_checks_new_rows(tmp_path):
    rowdist.mistakes(make_invoices()).save(tmp_path / "model.rowdist")
    batch = make_invoices(20, seed=1)
    expected = batch.labor[4]
    batch.loc[4, "labor"] = round(expected * 10, 2)
    [finding] = select_findings(rowdist.load(tmp_path / "model.rowdist").apply(batch)).itertuples()
    assert (finding.row, finding.column, float(finding.suggestion)) == (4, "labor", expected)


def test_frequent_near_misses_are_not_errors():
    frame = make_invoices()
    frame.loc[:59, "billed"] += np.random.default_rng(0).uniform(-3, 3, 60).round(2)
    assert "formula" not in set(select_findings(rowdist.mistakes(frame)).check)
