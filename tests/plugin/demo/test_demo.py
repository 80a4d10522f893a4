"""The synthetic expense claims have their documented properties."""

import pandas as pd
import pytest

import rowdist


def find_injected_errors(seed=0):
    """Return the original value of each corrupted cell, indexed by claim and column."""
    corrupted, original = (
        rowdist.demo.expenses(seed=seed, errors=errors).set_index("claim").astype(str).stack()
        for errors in (True, False)
    )
    return original[corrupted != original]


def test_twenty_claims_have_one_injected_error_each():
    cells = find_injected_errors().index.to_frame(name=["claim", "column"])
    assert cells["claim"].nunique() == len(cells) == 20
    assert set(cells["column"]) == {"merchant", "amount", "category", "town", "spent"}


def test_claims_without_errors_are_deterministic_and_consistent():
    claims = rowdist.demo.expenses(errors=False)
    pd.testing.assert_frame_equal(claims, rowdist.demo.expenses(errors=False))
    assert claims["spent"].is_monotonic_increasing
    assert (claims["filed"] > claims["spent"]).all()
    combined = pd.concat([claims, rowdist.demo.expenses(seed=1, errors=False)])
    assert (combined.groupby("merchant")[["town", "category"]].nunique() == 1).all(axis=None)


def test_merchant_frequencies_have_long_tail():
    claim_counts = rowdist.demo.expenses(errors=False)["merchant"].value_counts()
    assert claim_counts.max() > 100
    assert claim_counts.median() <= 5


@pytest.mark.slow
def test_top_mistakes_are_injected_errors_with_correct_suggestions():
    claims = rowdist.table(rowdist.demo.expenses(), key="claim")
    top_mistakes = rowdist.mistakes(claims).to_frame().head(10).set_index(["claim", "column"])
    original_values = find_injected_errors()[top_mistakes.index]
    assert top_mistakes["suggestion"].tolist() == original_values.tolist()


def test_small_table_has_no_injected_errors():
    assert rowdist.demo.expenses(10).equals(rowdist.demo.expenses(10, errors=False))
