"""The `unique` check finds repeats where nearly all values occur once."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches

pytestmark = pytest.mark.slow


def make_tickets(row_count=2000):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "ticket": [f"TK{number:09}" for number in rng.choice(10**9, row_count, replace=False)],
            "gate": rng.choice(["north", "south", "east"], row_count),
            "income": rng.integers(10_000, 300_000, row_count),
        }
    )


def test_duplicate_identifier_is_found_in_fitted_and_new_rows(tmp_path):
    frame = make_tickets()
    frame.loc[9, "ticket"] = frame.ticket[4]
    result = rowdist.mistakes(frame)
    result.save(tmp_path / "model")
    for checked in (result, rowdist.load(tmp_path / "model").apply(frame[:20])):
        findings = checked.to_frame().query("check == 'unique' and confidence > 0.3")
        assert findings[["row", "column"]].to_numpy().tolist() == [[4, "ticket"], [9, "ticket"]]
        assert_evidence_matches(findings.evidence.iloc[0], frame)
    constraints = result.list_constraints().set_index("description")
    counts = constraints.loc["each ticket occurs once", ["support", "violation_count"]]
    assert counts.tolist() == [1998, 2]


def test_random_collisions_of_amounts_are_not_reported():
    frame = make_tickets()
    assert frame.income.duplicated().any()
    assert "unique" not in set(rowdist.mistakes(frame).to_frame().check)


def test_random_collisions_of_random_codes_are_not_reported():
    numbers = np.random.default_rng(0).integers(100_000, size=2000)
    frame = make_tickets().assign(ticket=[f"TK{number:05}" for number in numbers])
    assert frame.ticket.duplicated().any()
    assert "unique" not in set(rowdist.mistakes(frame).to_frame().check)


def test_identifier_that_often_repeats_is_not_unique():
    frame = make_tickets()
    frame.loc[:79, "ticket"] = frame.ticket[80:160].to_numpy()
    assert "unique" not in set(rowdist.mistakes(frame).to_frame().check)
