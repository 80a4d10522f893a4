"""Measure the recovery of planted segments, against four baselines that are given the true k.

    python benchmarks/segments.py [--first SEED] [--tables N]

The tables are synthetic. The baselines' labels are cached in the temporary directory.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import encode_one_hot, print_table
from joblib import Memory
from sklearn.metrics import adjusted_rand_score

import rowdist

disk_cache = Memory(Path(tempfile.gettempdir(), "rowdist-segments"), verbose=0).cache
START_COUNT = 10


def make_planted_table(seed):
    """Return a table, each row's segment, and a boolean for each difficult condition.

    Each condition holds in about half of the tables.
    """
    rng = np.random.default_rng(seed)
    condition_names = ["unequal", "over ten", "noise", "repeats", "blanks"]
    conditions = dict(zip(condition_names, rng.random(5) < [0.6, 0.4, 0.6, 0.5, 0.5], strict=True))
    row_count = int(rng.integers(1200, 3000))
    k = int(rng.integers(11, 19) if conditions["over ten"] else rng.integers(3, 9))
    relative_sizes = np.geomspace(1, rng.uniform(15, 80) if conditions["unequal"] else 1.5, k)
    sizes = np.maximum(row_count * relative_sizes / relative_sizes.sum(), 15).astype(int)
    segments = rng.permutation(np.repeat(np.arange(k), sizes))
    informative_count = int(rng.integers(6, 11)) + 3 * conditions["over ten"]
    columns = [make_column(rng, segments) for _ in range(informative_count)]
    single_segment = np.zeros_like(segments)
    if conditions["noise"]:
        columns += [make_column(rng, single_segment) for _ in range(rng.integers(3, 11))]
    if conditions["repeats"]:  # of one informative column and one noise column
        columns += make_redundant_columns(rng, columns[0])
        noise_column = make_column(rng, single_segment)
        columns += [noise_column, *make_redundant_columns(rng, noise_column)]
    frame = pd.DataFrame({f"c{i}": columns[i] for i in rng.permutation(len(columns))})
    if conditions["blanks"]:
        block = rng.choice(frame.columns, max(3, len(columns) // 3), replace=False)
        frame.loc[rng.random(len(frame)) < rng.uniform(0.15, 0.4), block] = None
        frame = frame.mask(rng.random(frame.shape) < 0.02)
    return frame, segments, conditions


def make_column(rng, segments):
    """Return a categorical, normal, log-normal or Poisson column that depends on `segments`.

    Several segments may have nearly the same distribution in any one column.
    """
    k, row_count = segments.max() + 1, len(segments)
    if rng.random() < 0.55:
        cardinality = rng.choice([2, 3, 5, 8, 15, 40])
        distributions = rng.dirichlet(np.full(cardinality, 1 if k == 1 else 0.1), k)
        noise_rate = rng.uniform(0.03, 0.25)
        probabilities = (1 - noise_rate) * distributions + noise_rate / cardinality
        cumulative = probabilities.cumsum(axis=1)[segments]
        return pd.Series((rng.random((row_count, 1)) > cumulative).sum(axis=1)).map("v{}".format)
    centers = rng.normal(0, rng.uniform(1.5, 3.5), k)
    spreads = rng.uniform(0.6, 1.5, k)
    x = rng.normal(centers[segments], spreads[segments])
    distribution_draw = rng.random()
    if distribution_draw < 0.5:
        return pd.Series(50 + 5 * x).round(1)
    if distribution_draw < 0.8:
        return pd.Series(100 * np.exp(0.4 * x)).round(2)
    return pd.Series(rng.poisson(12 * np.exp(0.3 * x)), dtype=float)


def make_redundant_columns(rng, column):
    """Return columns derived from `column`.

    Numbers are rescaled or binned. Categories are renamed, coarsened or turned into indicators.
    """
    if column.dtype == float:
        bins = pd.qcut(column, 4, labels=False, duplicates="drop").map("band {}".format)
        return [column * 1.2, (column * 0.9 + 3).round(), bins][rng.integers(2) :]
    codes = pd.Series(pd.factorize(column)[0])
    if 2 < codes.nunique() <= 5:
        return [(codes == code).map({True: "yes", False: "no"}) for code in codes.unique()]
    return [codes.map("name {}".format), column.str.upper(), (codes % 4).map("group {}".format)]


def preprocess_for_baselines(frame):
    """Return z-scores, with skewed columns log-transformed, and category codes (NaN if missing)."""
    numeric = frame.select_dtypes("number")
    skewed = numeric.columns[(numeric.skew() > 1) & (numeric.min() >= 0)]
    numeric = numeric.assign(**np.log1p(numeric[skewed]))
    categorical = frame.drop(columns=numeric.columns)
    codes = categorical.apply(lambda column: pd.factorize(column)[0]).where(categorical.notna())
    return (numeric - numeric.mean()) / numeric.std(), codes


@disk_cache
def fit_kmeans(frame, k):
    from sklearn.cluster import KMeans

    numeric, _ = preprocess_for_baselines(frame)
    encoded = encode_one_hot(frame.assign(**numeric))
    return KMeans(k, n_init=START_COUNT, random_state=0).fit_predict(encoded)


@disk_cache
def fit_gower_pam(frame, k):
    """Return FasterPAM labels on Gower distances over the columns present in both rows."""
    import kmedoids

    numeric, codes = preprocess_for_baselines(frame)
    total, shared_counts = np.zeros((2, len(frame), len(frame)), np.float32)
    scaled = numeric / (numeric.max() - numeric.min())
    for x in scaled.join(codes).to_numpy(np.float32).T:
        differences = np.minimum(np.abs(x[:, None] - x), 1)
        total += np.nan_to_num(differences)
        shared_counts += ~np.isnan(differences)
    gower = total / np.maximum(shared_counts, 1)
    fits = (
        kmedoids.fasterpam(gower, k, random_state=start, n_cpu=1) for start in range(START_COUNT)
    )
    return min(fits, key=lambda fit: fit.loss).labels


@disk_cache
def fit_kprototypes(frame, k):
    """Return KPrototypes labels from random rows: its default init often leaves a cluster empty."""
    from kmodes.kprototypes import KPrototypes

    numeric, codes = preprocess_for_baselines(frame)
    # KPrototypes requires a column of each type, so a constant one is added to both.
    numeric_matrix = numeric.fillna(0).assign(constant=0.0).to_numpy()
    code_matrix = codes.fillna(-1).assign(constant=0).to_numpy()
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in code_matrix.T])
    matrix = np.hstack([numeric_matrix, ranks])
    code_columns = list(range(numeric_matrix.shape[1], matrix.shape[1]))
    distinct_rows = np.unique(matrix, axis=0, return_index=True)[1]
    fits = []
    for start in range(START_COUNT):
        rows = np.random.default_rng(start).choice(distinct_rows, k, replace=False)
        model = KPrototypes(k, gamma=1, init=[numeric_matrix[rows], ranks[rows]], n_init=1)
        fits.append(model.fit(matrix, categorical=code_columns))
    return min(fits, key=lambda fit: fit.cost_).labels_


@disk_cache
def fit_stepmix(frame, k):
    """Return the labels of a latent class model of the generator's form. It skips missing cells."""
    from stepmix.stepmix import StepMix

    numeric, codes = preprocess_for_baselines(frame)
    measurement = {name: {"model": "categorical_nan", "n_columns": 1} for name in codes}
    if numeric.shape[1]:
        measurement["numbers"] = {"model": "gaussian_diag_nan", "n_columns": numeric.shape[1]}
    x = codes.join(numeric).to_numpy(float)
    model = StepMix(
        k, measurement=measurement, n_init=START_COUNT, abs_tol=1e-5, random_state=0, progress_bar=0
    )
    return model.fit(x).predict(x)


BASELINES = {
    "one-hot KMeans": fit_kmeans,
    "Gower + FasterPAM": fit_gower_pam,
    "KPrototypes": fit_kprototypes,
    "StepMix": fit_stepmix,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=1000, help="seed of the first table")
    parser.add_argument("--tables", type=int, default=30)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    aris, table_conditions, is_k_correct = [], [], []
    for seed in range(args.first, args.first + args.tables):
        frame, segments, conditions = make_planted_table(seed)
        k = int(segments.max() + 1)
        clustering = rowdist.cluster(frame)
        labels = {"k chosen": clustering.labels, "k given": rowdist.cluster(frame, k).labels}
        labels |= {name: fit_baseline(frame, k) for name, fit_baseline in BASELINES.items()}
        aris.append(
            {name: adjusted_rand_score(segments, predicted) for name, predicted in labels.items()}
        )
        table_conditions.append(conditions)
        is_k_correct.append(clustering.k == k)
    aris = pd.DataFrame(aris)
    table_conditions = pd.DataFrame(table_conditions).assign(all=True)
    results = {
        f"ARI, {condition} ({mask.sum()})": aris[mask].mean()
        for condition, mask in table_conditions.items()
    }
    print_table("Planted segments", pd.DataFrame(results).T.rename_axis("tables"))

    errors = 1 - aris.mean()
    best_baseline = errors[list(BASELINES)].idxmin()
    print(f"\nMean ARI with k chosen: {aris['k chosen'].mean():.3f} (target: at least 0.9)")
    for name in ("k chosen", "k given"):
        ratio = errors[name] / errors[best_baseline]
        print(f"Error with {name}, over that of {best_baseline}: {ratio:.2f} (target: at most 0.5)")
    print(f"The chosen k is the planted one in {sum(is_k_correct)} of {args.tables} tables")


if __name__ == "__main__":
    main()
