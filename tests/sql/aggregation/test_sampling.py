"""Samples of encoded rows are uniform, and stable under small changes to the table."""

import numpy as np
import pytest

import rowdist
from rowdist_sql.aggregation.sampling import draw_row_indices
from support.tables import make_clustered_table


@pytest.mark.parametrize("extreme", [1e12, np.inf])
def test_one_changed_cell_changes_at_most_one_sampled_row(extreme):
    frame, _ = make_clustered_table(3, 600)
    changed = frame.copy()
    changed.loc[0, "x"] = extreme
    samples = []
    for table in (frame, changed):
        encoder = rowdist.fit(table).encoder
        samples.append(set(draw_row_indices(encoder.encode_rows(table), encoder.features, 100)))
    assert len(samples[0]) == 100
    assert len(samples[0] - samples[1]) <= 1


def test_copies_of_a_row_are_sampled_in_proportion():
    frame, _ = make_clustered_table(3, 100)
    encoder = rowdist.fit(frame).encoder
    rows = encoder.encode_rows(frame)[np.r_[np.zeros(100, int), np.arange(100)]]
    samples = np.array([draw_row_indices(rows, encoder.features, 40, seed) for seed in range(200)])
    copy_counts = (samples < 100).sum(axis=1)
    assert copy_counts.mean() == pytest.approx(20, abs=0.6)
    assert 8 < copy_counts.min() < copy_counts.max() < 32
    assert len(np.unique(samples)) == 200
