"""Refitting from a previous result with `cluster(like=)`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score

import rowdist
from support.segmented_tables import make_segmented_table


def compute_majority_labels(clusters, true_labels):
    """Return, for each true label, the cluster label that most of its rows received."""
    return pd.crosstab(true_labels, clusters.labels).idxmax(axis=1).tolist()


@pytest.mark.slow
def test_refit_preserves_labels_under_drift(tmp_path):
    frame, true_labels = make_segmented_table([900, 500, 200, 40])
    rowdist.cluster(frame).save(tmp_path / "first")
    clusters = rowdist.load(tmp_path / "first")
    for month, sizes in enumerate([[500, 900, 40, 200], [40, 200, 500, 900]], 1):
        frame, true_labels = make_segmented_table(sizes, month)
        drifted_frame = frame.assign(number0=frame["number0"] + 3 * month)
        clusters = rowdist.cluster(drifted_frame, like=clusters)
        assert compute_majority_labels(clusters, true_labels) == [0, 1, 2, 3]
        assert clusters.notes == []
        assert adjusted_mutual_info_score(true_labels, clusters.labels) > 0.98


@pytest.mark.parametrize("k", [4, 9])
def test_refit_on_same_rows_preserves_nearly_all_labels(k):
    frame, _ = make_segmented_table([600, 300, 200, 100])
    previous = rowdist.cluster(frame, k)
    assert np.mean(rowdist.cluster(frame, like=previous, seed=5).labels == previous.labels) > 0.99


def test_new_cluster_reuses_label_of_vanished_cluster():
    frame, true_labels = make_segmented_table([600, 400, 200, 100])
    previous = rowdist.cluster(frame[true_labels < 3], 3)
    is_remaining = np.isin(true_labels, [0, 2])
    after_removal = rowdist.cluster(frame[is_remaining], like=previous)
    assert compute_majority_labels(after_removal, true_labels[is_remaining]) == [0, 2]
    assert (after_removal.k, after_removal.notes) == (3, ["Cluster 1 has no rows now."])
    after_replacement = rowdist.cluster(frame[true_labels != 1], like=after_removal)
    assert compute_majority_labels(after_replacement, true_labels[true_labels != 1]) == [0, 2, 1]
    assert after_replacement.notes[0].startswith("Cluster 1 has changed")


def test_refit_preserves_column_options_and_weights(orders):
    options = {"exclude": "region", "categorical": "items", "weights": {"age": 2}}
    order = {"delivery": sorted(set(orders["delivery"]))}
    metric = rowdist.fit(orders, "gower", ordinal=order, **options)
    refitted = rowdist.cluster(orders, like=rowdist.cluster(orders, 3, metric=metric)).metric
    assert refitted is not metric
    np.testing.assert_array_equal(refitted.pairwise(orders[:50]), metric.pairwise(orders[:50]))


def test_invalid_like_raises_error(orders):
    clusters = rowdist.cluster(orders, 3)
    with pytest.raises(rowdist.RowdistError, match="has 3 clusters"):
        rowdist.cluster(orders, 4, like=clusters)
    with pytest.raises(rowdist.RowdistError, match="not a str"):
        rowdist.cluster(orders, like="groups.rowdist")
    with pytest.raises(rowdist.RowdistError, match="The fit used it"):
        rowdist.cluster(orders.drop(columns="age"), like=clusters)
