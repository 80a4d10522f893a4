"""Reproduce the experiments of the E2DM paper, and time its algorithm on the adult table."""

import itertools
import warnings
from unittest import mock

import numpy as np
import ot
import pandas as pd
from common import build_parser, encode_one_hot, load_labeled_table, measure_call, print_table
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.manifold import spectral_embedding
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

import rowdist

TABLES = "zoo echocardiogram tae hepatitis heart_cleveland credit_approval cmc abalone".split()  # noqa: SIM905
# The paper's Tables 3 and 4 in hundredths: (AMI, ARI), each in the order of TABLES.
PUBLISHED_SCORES = {
    "SpectralCAT": ([3, 2, 0, 5, 13, 1, 0, 8], [1, 9, 0, 9, 15, 3, 0, 6]),
    "CoupledMC": ([2, 5, 2, 10, 15, 5, 1, 14], [4, 18, 2, 12, 16, 4, 1, 6]),
    "EGMCM": ([6, 4, 4, 16, 23, 3, 4, 16], [1, 14, 3, 18, 12, 3, 5, 16]),
    "E2DM": ([9, 14, 6, 19, 35, 10, 4, 19], [4, 23, 3, 21, 23, 7, 5, 15]),
    "D+EW": ([3, 2, 3, 15, 13, 2, 0, 11], [1, 0, 3, 19, 15, 0, 0, 13]),
    "D+EF": ([2, 5, 2, 21, 15, 4, 1, 8], [2, 18, 2, 24, 6, 3, 1, 7]),
    "D+P": ([3, 9, 4, 16, 27, 2, 0, 6], [1, 14, 3, 18, 16, 3, 1, 6]),
}
FIXED_BINNINGS = ["equal-width", "equal-frequency", "pkid"]
# Keyword arguments of rowdist.fit, by result column.
SETTINGS = {
    **{method: {"method": method} for method in ["e2dm-paper", "gower"]},
    **{binning: {"method": "e2dm-paper", "binning": binning} for binning in FIXED_BINNINGS},
    "20 rounds": {"method": "e2dm-paper", "max_iter": 20},
}
SCORES = {"AMI": adjusted_mutual_info_score, "ARI": adjusted_rand_score}
BANDWIDTH_MODES = ["one width", "own widths"]  # global, and local to each row
SEED_COUNT = 10


def load_paper_table(data_directory, name):
    """Return a table's features and labels, without the classes of fewer than three rows."""
    frame, labels = load_labeled_table(data_directory / "e2dm" / f"{name}.parquet")
    _, labels, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    is_included = class_sizes[labels] > 2  # abalone: the paper's 4,168 rows and 21 classes
    return frame[is_included], labels[is_included]


def score_spectral_clustering(distances, labels):
    """Return the mean AMI and ARI over k-means seeds, for two Gaussian affinities.

    The paper specifies no affinity. The global bandwidth is the mean distance. The local bandwidth
    is each row's mean distance, which keeps a few distant rows from forming a cluster.
    """
    k = len(set(labels))
    row_bandwidths = distances.mean(axis=1)
    squared_bandwidths = [row_bandwidths.mean() ** 2, np.outer(row_bandwidths, row_bandwidths)]
    results = {}
    for mode, squared_bandwidth in zip(BANDWIDTH_MODES, squared_bandwidths, strict=True):
        affinity = np.exp(-0.5 * distances**2 / squared_bandwidth)
        points = spectral_embedding(affinity, n_components=k, drop_first=False, random_state=0)
        labelings = [
            KMeans(k, n_init=10, random_state=seed).fit_predict(points)
            for seed in range(SEED_COUNT)
        ]
        for name, score in SCORES.items():
            seed_scores = [score(labels, labeling) for labeling in labelings]
            results[f"{name}, {mode}"] = np.mean(seed_scores)
    return results


def compute_separation_indices(distances, labels):
    """Return the inter/intra-class distance ratio (RD), Davies-Bouldin index and Dunn index."""
    is_same_class = labels[:, None] == labels
    intra_class = distances[is_same_class & ~np.eye(len(labels), dtype=bool)]
    inter_class = distances[~is_same_class]
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    mean_distances = [distances[np.ix_(rows, rows)].mean(axis=1) for rows in classes]
    medoids = [
        rows[class_means.argmin()]
        for rows, class_means in zip(classes, mean_distances, strict=True)
    ]
    radii = np.array([class_means.min() for class_means in mean_distances])
    medoid_distances = distances[np.ix_(medoids, medoids)]
    np.fill_diagonal(medoid_distances, np.inf)
    return {
        "RD": inter_class.mean() / intra_class.mean(),
        "DBI": ((radii[:, None] + radii) / medoid_distances).max(axis=1).mean(),
        "Dunn": inter_class.min() / intra_class.max(),
    }


def evaluate_distances(frame, labels):
    """Return one table's results as a Series indexed by (distance, measure)."""
    encoded = encode_one_hot(frame)
    results = {}
    for name in ["one-hot", *SETTINGS]:
        metric = rowdist.fit(frame, **SETTINGS[name]) if name in SETTINGS else None
        distances = metric.pairwise(frame).astype(float) if metric else cdist(encoded, encoded)
        results[name] = score_spectral_clustering(distances, labels)
        results[name] |= compute_separation_indices(distances, labels)
        if metric and "change" in metric.details:
            change = metric.details["change"]
            results[name] |= {"rounds": len(change), "first": change[0], "last": change.iloc[-1]}
    return pd.DataFrame(results).unstack()


def append_mean_row(frame):
    return pd.concat([frame, frame.mean().to_frame("mean").T]).rename_axis("table")


def evaluate_quality(data_directory):
    results = pd.DataFrame(
        {name: evaluate_distances(*load_paper_table(data_directory, name)) for name in TABLES}
    ).T
    for name, mode in itertools.product(PUBLISHED_SCORES, BANDWIDTH_MODES):
        for score, hundredths in zip(SCORES, PUBLISHED_SCORES[name], strict=True):
            results[f"printed {name}", f"{score}, {mode}"] = np.divide(hundredths, 100)
    clustering = [f"{score}, {mode}" for mode in BANDWIDTH_MODES for score in SCORES]
    published = [f"printed {name}" for name in PUBLISHED_SCORES]
    baselines = ["one-hot", "gower"]
    groups = {
        "Table 3": ([*published[:4], *baselines, "e2dm-paper"], clustering),
        "Table 4": ([*published[4:], published[3], *FIXED_BINNINGS, "e2dm-paper"], clustering),
        "Cluster structure": ([*baselines, "e2dm-paper"], ["RD", "DBI", "Dunn"]),
    }
    for title, (names, scores) in groups.items():
        for score in scores:
            score_table = results.xs(score, axis=1, level=1)[names]
            print_table(f"{title}: {score}", append_mean_row(score_table))
    convergence = {
        "rounds": results["e2dm-paper", "rounds"].astype(int),
        "change in round 1": results["e2dm-paper", "first"],
        "in round 20, or the last": results["20 rounds", "last"],
        "AMI by round 20": results["20 rounds", "AMI, own widths"],
        "AMI at the end": results["e2dm-paper", "AMI, own widths"],
    }
    print_table("Convergence", pd.DataFrame(convergence).rename_axis("table"), digits=4)


def compute_mover_distances_with_pot(histograms, first, second, ground):
    """Compute Eq. 7 through Lemma 1, with one call of ot.emd2 per pair of histograms."""
    padded = np.pad(ground, (0, 1), constant_values=ground.max() / 2)
    padded[-1, -1] = 0
    total_masses = histograms.sum(axis=1)
    distances = np.zeros(len(first))
    masses = np.pad(histograms, [(0, 0), (0, 1)])
    for pair, (i, j) in enumerate(zip(first, second, strict=True)):
        max_mass = max(total_masses[i], total_masses[j])
        if max_mass:
            masses[i, -1] = max_mass - total_masses[i]
            masses[j, -1] = max_mass - total_masses[j]
            distances[pair] = ot.emd2(masses[i], masses[j], padded) / max_mass
    return distances


def evaluate_speed(data_directory):
    frame, _ = load_labeled_table(data_directory / "mixed" / "adult.parquet")
    seconds, metric = measure_call(lambda: rowdist.fit(frame, "e2dm-paper"))
    kernel = "rowdist.distance.learners.e2dm_paper.compute_mover_distances"
    with mock.patch(kernel, compute_mover_distances_with_pot):
        reference_seconds, reference = measure_call(
            lambda: rowdist.fit(frame, "e2dm-paper"), repeats=1
        )
    difference = np.abs(metric.pairwise(frame[:2000]) - reference.pairwise(frame[:2000])).max()
    results = {
        "rounds": len(metric.details["change"]),
        "seconds": seconds,
        "looping over ot.emd2": reference_seconds,
        "ratio": reference_seconds / seconds,
        "largest difference": f"{difference:.0e}",
    }
    print_table(
        "The whole fit", pd.DataFrame([results], pd.Index(["adult"], name="table")), digits=2
    )


def main():
    benchmarks = {"quality": evaluate_quality, "speed": evaluate_speed}
    parser = build_parser(__doc__)
    parser.add_argument("--only", choices=benchmarks, help="run one benchmark")
    args = parser.parse_args()
    warnings.simplefilter("ignore", rowdist.RowdistWarning)
    for name in [args.only] if args.only else benchmarks:
        benchmarks[name](args.data)


if __name__ == "__main__":
    main()
