"""Synthetic tables with clusters of given sizes."""

import numpy as np
import pandas as pd


def make_segmented_table(cluster_sizes, seed=0):
    """Return a table with six informative and two noise columns, and its true labels."""
    rng = np.random.default_rng(seed)
    true_labels = rng.permutation(np.repeat(np.arange(len(cluster_sizes)), cluster_sizes))
    center_rng = np.random.default_rng(
        len(cluster_sizes)
    )  # the cluster centers do not depend on `seed`
    row_count, columns = len(true_labels), {}
    for i in range(3):
        modes = center_rng.permutation(len(cluster_sizes))[true_labels] % 9
        is_noise = rng.random(row_count) < 0.1
        columns[f"word{i}"] = np.where(is_noise, rng.integers(9, size=row_count), modes)
        columns[f"number{i}"] = rng.normal(
            50 + 4 * center_rng.permutation(len(cluster_sizes))[true_labels]
        )
    frame = pd.DataFrame(columns).assign(
        coin=rng.integers(2, size=row_count), hum=rng.normal(size=row_count)
    )
    categorical_names = [name for name in frame if frame[name].dtype != float]
    text_columns = {name: frame[name].map("v{}".format) for name in categorical_names}
    return frame.assign(**text_columns), true_labels
