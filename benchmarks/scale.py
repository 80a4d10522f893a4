"""Agreement of approximate outlier scores and sampled clusters with exact ones, at 1M rows."""

import warnings

import numpy as np
import pandas as pd
from common import print_table
from sklearn.metrics import adjusted_rand_score
from synthetic import make_mixed_table, make_orders

import rowdist

ROW_COUNT = 1_000_000


def measure_agreement(frame):
    """Return the overlap of the top outliers and the clusters' ARI, exact=False against True."""
    metric = rowdist.fit(frame)
    approximate = rowdist.outliers(frame, metric=metric, exact=False)
    exact = rowdist.outliers(frame, metric=metric, exact=True)
    overlaps = {
        f"top {count:,}": np.isin(approximate.oddest(count), exact.oddest(count)).mean()
        for count in (1000, 10_000)
    }
    sampled_labels = rowdist.cluster(frame, 8, metric=metric, exact=False).labels
    exact_labels = rowdist.cluster(frame, 8, metric=metric, exact=True).labels
    ari = adjusted_rand_score(sampled_labels, exact_labels)
    return overlaps | {"target for 1,000": 0.95, "ARI": ari}


def main():
    warnings.simplefilter("ignore")
    results = {
        "orders": measure_agreement(make_orders(ROW_COUNT)),
        "segments": measure_agreement(make_mixed_table(ROW_COUNT)),
    }
    print_table("Agreement", pd.DataFrame(results).T.rename_axis("table"))


if __name__ == "__main__":
    main()
