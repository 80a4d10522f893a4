"""Time the adapters against the library calls they wrap and the upstream classes they replace."""

import re
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import build_parser, load_labeled_table, measure_call, print_table, run_in_subprocess
from kmodes import kmodes, kprototypes
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from synthetic import make_segmented_table

import rowdist
from rowdist.distance.embedding import fit_embedding
from rowdist_integrations.kmodes import Clusterer, KModes, KPrototypes
from rowdist_integrations.pyod import KNN, LOF, MultiScale
from rowdist_integrations.sklearn import PairDistance

KMODES_ROW_COUNT = 3000
SEED_COUNT = 3
RECIPE_ROW_COUNT = 100_000
RECIPES_PATH = Path(__file__).parents[1] / "docs/adapters.md"


def measure_interleaved(first, second, repeats):
    """Return each function's minimum seconds. Calls alternate, so load changes affect both."""
    times = [[measure_call(function, 1)[0] for function in (first, second)] for _ in range(repeats)]
    return np.min(times, axis=0)


def evaluate_overhead(data_directory):
    """Print each adapter's fit time against the library call, and its single-row latency."""
    frame, _ = load_labeled_table(data_directory / "mixed/adult.parquet")
    pairs = {
        "KNN": (KNN(method="mean"), lambda: rowdist.outliers(frame, 5)),
        "LOF": (LOF(), lambda: rowdist.fit(frame).neighbors(frame, 20)),
        "MultiScale": (MultiScale(), lambda: rowdist.outliers(frame)),
        "Clusterer": (Clusterer(8), lambda: rowdist.cluster(frame, 8)),
    }
    results = {}
    for name, (model, call) in pairs.items():
        adapter_seconds, library_seconds = measure_interleaved(partial(model.fit, frame), call, 7)
        row_seconds = measure_call(partial(model.predict, frame[:1]), 20)[0]
        ratio = adapter_seconds / library_seconds
        results[name] = [adapter_seconds, library_seconds, ratio, row_seconds * 1000]
    columns = ["fit, s", "library call, s", "ratio", "one new row, ms"]
    print_table("Overhead on adult", pd.DataFrame(results, columns).T, 2)


def evaluate_kmodes(data_directory):
    """Print fit times against upstream kmodes, with epoch counts, which depend on the distance."""
    results = {}
    for path in ["condist/mushroom", "condist/nursery", "mixed/adult", "mixed/bank_marketing"]:
        frame, _ = load_labeled_table(data_directory / f"{path}.parquet", KMODES_ROW_COUNT)
        numeric = frame.select_dtypes("number")
        codes = frame.drop(columns=numeric.columns).apply(lambda column: column.factorize()[0])
        matrix = np.hstack([codes, ((numeric - numeric.mean()) / numeric.std()).fillna(0)])
        classes, options = (KModes, kmodes.KModes), {}
        if len(numeric.columns):
            classes = KPrototypes, kprototypes.KPrototypes
            options = {"categorical": list(range(codes.shape[1]))}
        totals = np.zeros(4)
        for seed in range(SEED_COUNT):
            adapter, upstream = (
                model_class(5, init="Huang", n_init=1, random_state=seed) for model_class in classes
            )
            times = measure_interleaved(
                partial(adapter.fit, frame), partial(upstream.fit, matrix, **options), 2
            )
            totals += [*times, adapter.n_iter_, upstream.n_iter_]
        results[f"{classes[0].__name__}, {path}"] = [*totals / SEED_COUNT, totals[0] / totals[1]]
    columns = ["ours, s", "stock, s", "our epochs", "stock epochs", "ratio"]
    print_table(f"kmodes, {KMODES_ROW_COUNT:,} rows, k = 5", pd.DataFrame(results, columns).T, 2)


def compute_consecutive_distances(distance, encoded_rows):
    return list(map(distance, encoded_rows, encoded_rows[1:]))


def evaluate_embedding(data_directory):
    """Print the embedding's median relative error by dimension, and PairDistance's latency."""
    results = {}
    for path in ["condist/mushroom", "e2dm/abalone", "mixed/adult", "mixed/bank_marketing"]:
        frame, _ = load_labeled_table(data_directory / f"{path}.parquet")
        metric = rowdist.fit(frame)
        distance = PairDistance(metric)
        encoded_rows = list(distance.encode(frame[:1001]))
        seconds = measure_call(partial(compute_consecutive_distances, distance, encoded_rows), 10)[
            0
        ]
        errors = [
            fit_embedding(metric, frame, dimensions).median_relative_error
            for dimensions in (2, 8, 16, 64)
        ]
        microseconds_per_call = seconds * 1000  # `seconds` covers 1,000 calls
        results[path] = [*errors, microseconds_per_call]
    columns = ["error, 2 axes", "8", "16", "64", "one call, µs"]
    print_table("The embedding and the callable", pd.DataFrame(results, columns).T, 2)


def evaluate_recipes(_):
    """Run each recipe in a new process, so times include imports and UMAP's compilation."""
    results = {}
    for table in ["segments", "copies"]:
        for library in ["hdbscan", "umap"]:
            measurements, peak_mib = run_in_subprocess(run_recipe, library, table)
            results[f"{library}, {table}"] = [*measurements, peak_mib]
    columns = ["seconds", "CPU seconds", "ARI", "clusters", "noise", "peak MiB"]
    title = f"The docs' recipes, {RECIPE_ROW_COUNT:,} rows; UMAP's points are clustered by k-means"
    print_table(title, pd.DataFrame(results, columns, dtype=object).T, 2)


def run_recipe(library, table):
    """Execute the documented recipe for `library` on a synthetic table.

    Return wall-clock seconds, CPU seconds, ARI, cluster count and the fraction labeled as noise.
    """
    cardinality = 4 if table == "copies" else 160
    frame, true_labels = make_segmented_table(RECIPE_ROW_COUNT, cardinality)
    if table == "copies":  # seven columns of four values, so most rows have duplicates
        frame = frame.filter(like="many")
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", RECIPES_PATH.read_text("utf-8"))
    (recipe,) = (block for block in blocks if f"from {library} import" in block)
    namespace = {"rowdist": rowdist, "orders": frame}
    start = time.process_time()
    seconds, _ = measure_call(lambda: exec(f"metric = rowdist.fit(orders)\n{recipe}", namespace), 1)
    cpu_seconds = time.process_time() - start
    if library == "umap":
        kmeans = KMeans(len(set(true_labels)), n_init=5, random_state=0)
        labels = kmeans.fit_predict(namespace["points"])
    else:
        labels = namespace["labels"]
    ari = adjusted_rand_score(true_labels, labels)
    cluster_count = int(labels.max()) + 1
    noise_fraction = np.mean(labels < 0)
    return seconds, cpu_seconds, ari, cluster_count, noise_fraction


def main():
    benchmarks = {
        "overhead": evaluate_overhead,
        "against_stock": evaluate_kmodes,
        "vectors": evaluate_embedding,
        "recipes": evaluate_recipes,
    }
    parser = build_parser(__doc__)
    parser.add_argument("--only", choices=benchmarks)
    args = parser.parse_args()
    warnings.simplefilter("ignore", rowdist.RowdistWarning)
    for name in [args.only] if args.only else benchmarks:
        benchmarks[name](args.data)


if __name__ == "__main__":
    main()
