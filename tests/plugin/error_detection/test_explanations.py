"""The reasons and drift notes that accompany outlier results."""

import numpy as np
import pandas as pd
import pytest

import rowdist


@pytest.mark.slow
def test_typical_row_in_small_batch_has_no_reason(orders, tmp_path):
    batch = rowdist.outliers(orders, flag=0.01).apply(rowdist.demo.orders(200, seed=1))
    batch.write(tmp_path / "day.parquet")
    output = pd.read_parquet(tmp_path / "day.parquet")
    assert 0 < output.reason.isna().sum() < len(output)
    assert output.reason.notna().equals(output.score > 0)


@pytest.mark.slow
def test_unit_change_in_small_batch_is_reported_despite_variation_between_fitted_batches():
    rng = np.random.default_rng(0)
    level = np.repeat(rng.lognormal(0, 1.2, 500), 16)
    booked = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(8000), "h")
    frame = pd.DataFrame({"booked": booked, "amount": level * rng.lognormal(3, 0.6, 8000)})
    result, batch = rowdist.outliers(frame), frame.sample(56, random_state=0)
    assert not result.apply(batch).notes
    assert "amount is over" in result.apply(batch.assign(amount=20 * batch.amount)).notes[0]


@pytest.mark.slow
def test_grouped_rows_share_a_reason_shown_for_the_first_row():
    result = rowdist.outliers(rowdist.demo.expenses(2000))
    for rows in result.group_top_findings(40):
        first_reason, *other_reasons = result.reasons(rows)
        assert all(reason.partition("; ")[0] in first_reason for reason in other_reasons)
