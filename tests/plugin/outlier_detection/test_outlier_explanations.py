"""Attributions and reasons of outlier scores."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches
from support.tables import make_clustered_table, make_sales


@pytest.mark.parametrize("k", [None, 5])
def test_corrupted_cell_gets_largest_attribution(k):
    frame, true_labels = make_clustered_table(4, 2000)
    rng, corrupted = np.random.default_rng(1), frame.copy()
    row_indices, columns = np.arange(60), rng.choice(["kind", "place", "x", "y"], 60)
    for row, column in zip(row_indices, columns, strict=True):
        other_cluster_row = rng.choice(np.flatnonzero(true_labels == (true_labels[row] + 2) % 4))
        corrupted.loc[row, column] = frame.loc[other_cluster_row, column] + (
            40 if column in "xy" else ""
        )
    top_cells = rowdist.outliers(corrupted, k).explain(row_indices).groupby("row").head(1)
    assert (top_cells["column"] == columns).mean() >= 0.95


def test_reasons_state_actual_and_typical_values():
    frame, _ = make_clustered_table()
    result = rowdist.outliers(frame)
    new_rows = frame[:2].assign(kind=["k1", "never seen"])
    group_sizes = frame["place"].value_counts()[new_rows["place"]]
    typical_values = frame["kind"][:2]
    assert result.reasons(new_rows) == [
        f"kind is {cell}; {size} of the {size} rows with place {location} have kind {typical}"
        for cell, size, location, typical in zip(
            new_rows["kind"], group_sizes, new_rows["place"], typical_values, strict=True
        )
    ]
    assert rowdist.outliers(frame, 5).reasons(new_rows) == [
        "kind is k1; similar rows have k0 (5 of the 5 nearest)",
        "kind is never seen; similar rows have k1 (5 of the 5 nearest)",
    ]
    assert list(result.explain(new_rows)) == ["row", "column", "value", "typical", "share"]
    assert result.apply(new_rows).reasons([1]) == result.reasons(new_rows[1:])


def test_reason_does_not_repeat_a_fact():
    frame = make_sales()
    frame["size"] = np.random.default_rng(1).choice(["small", "large"], len(frame))
    frame.loc[0, "item"], frame.loc[1, "size"] = "ketle", "odd"
    delayed_row, shifted_row = frame.index[frame.status == "delivered"][5:7]
    frame.loc[delayed_row, "sent"] = frame.sold[delayed_row] + pd.Timedelta(days=70)
    frame.loc[shifted_row, "sold"] -= pd.DateOffset(years=1)
    frame = frame[["item", "size", "status", "sold", "sent"]]
    reasons = rowdist.outliers(frame).reasons([0, 1, delayed_row, shifted_row])
    typo, rare_reason, delay_reason, year_reason = reasons
    kettle_count = (frame["item"] == "kettle").sum()
    assert typo == (f"item is ketle; 1 of the 3,000 rows has that, and {kettle_count} have kettle")
    assert rare_reason == "size is odd; 1 of the 3,000 rows has that"
    cell_description, evidence = delay_reason.split("; ")
    assert cell_description == "sent is 70 days after sold"
    assert len(assert_evidence_matches(evidence, frame)) > 2000
    assert year_reason.count(" of the ") == year_reason.count("367") == 1


@pytest.mark.slow
def test_written_result_contains_keys_scores_and_reasons(orders, tmp_path):
    result = rowdist.outliers(rowdist.table(orders, key="order_id"))
    result.write(tmp_path / "scores.parquet")
    written = pd.read_parquet(tmp_path / "scores.parquet")
    pd.testing.assert_frame_equal(written[["order_id", "score"]], result.to_frame())
    assert written["reason"][result.oddest(3)].tolist() == result.reasons(result.oddest(3))


def test_typical_value_is_robust_to_extreme_value():
    frame, true_labels = make_clustered_table(row_count=3000)
    frame["price"] = (1 + np.arange(3000) % 7) * 10.0 ** (true_labels * 2)
    frame.loc[0, "price"] = 1e6
    top_cell = rowdist.outliers(frame, 5).explain([0]).iloc[0]
    assert top_cell["column"] == "price"
    assert top_cell["typical"] < 10


@pytest.mark.parametrize("copy_count", [4, 8, 15])
def test_repeated_error_forms_one_group_and_is_not_attributed_to_valid_column(copy_count):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        rng.normal(20, 1, (3000, 1)) + rng.normal(0, 0.1, (3000, 3)), columns=list("abc")
    )
    frame["other"] = rng.normal(50, 5, 3000).round()
    frame.loc[: copy_count - 1, ["a", "b", "c"]] = 3.0
    result = rowdist.outliers(frame)
    assert not any(reason.startswith("other") for reason in result.reasons(range(copy_count)))
    assert sorted(result.group_top_findings(3)[0]) == list(range(copy_count))
    assert f"{copy_count - 1} more rows: " in repr(result)


@pytest.mark.slow
@pytest.mark.parametrize("k", [None, 5])
def test_identifier_like_column_is_never_a_reason(k):
    frame = make_sales().sort_values(["town", "sold"], ignore_index=True)
    receipt_numbers = np.cumsum(np.random.default_rng(0).random(len(frame)) < 0.5)
    frame["receipt"] = [f"R-{number}" for number in receipt_numbers]
    result = rowdist.outliers(frame, k)
    assert "receipt" in result.metric.names
    assert not any("receipt is" in reason for reason in result.reasons(result.oddest(200)))
