"""Measure the quality of the default results on public tables, against other methods and tools."""

import warnings

import kmedoids
import numpy as np
import pandas as pd
from common import build_parser, encode_one_hot, load_labeled_table, print_table
from pyod.models.ecod import ECOD
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.lof import LOF
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score, average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from synthetic import inject_errors, make_segmented_table

import rowdist
from rowdist.distance.learners import METHODS

DEFAULT_METHOD = "e2dm"
CLASSIFICATION_DIRECTORIES = ["e2dm", "condist", "mixed", "many"]
MIN_OUTLIER_COUNT = 5  # with fewer outliers, sampling noise dominates the AUC
MAX_CATEGORY_COUNT = 200  # per column; less frequent values share one category
MISSING_MARKERS = ["", "NA", "N/A", "NULL", "null", "NaN", "nan"]
SEGMENT_SIZES = [(5000, 160), (1000, 160), (10_000, 800)]  # (row count, cardinality)


def iter_tables(data_directory, directories, max_rows):
    """Yield each table's (directory, name), a seeded sample of its rows, and its labels or None."""
    for directory in directories:
        for path in sorted((data_directory / directory).glob("*.parquet")):
            frame, labels = load_labeled_table(path, max_rows)
            yield (directory, path.stem), frame, labels


def encode_for_baselines(frame):
    """Return the one-hot matrix, with dates as seconds and infrequent categories merged."""
    frame = frame.copy()
    for name in frame.select_dtypes("datetime"):
        frame[name] = (frame[name] - frame[name].min()).dt.total_seconds()
    for name in frame.select_dtypes(["object", "string"]):
        rare = frame[name].value_counts().index[MAX_CATEGORY_COUNT:]
        frame[name] = frame[name].mask(frame[name].isin(rare), "(rare)")
    return encode_one_hot(frame)


def iter_outlier_scores(frame):
    metric = rowdist.fit(frame)
    yield DEFAULT_METHOD, rowdist.outliers(frame, metric=metric).scores
    yield "e2dm, k=5", rowdist.outliers(frame, 5, metric=metric).scores
    yield "gower", rowdist.outliers(frame, metric=rowdist.fit(frame, "gower")).scores
    encoded = encode_for_baselines(frame)
    for baseline in (ECOD(), IForest(random_state=0), KNN(), LOF()):
        yield type(baseline).__name__, baseline.fit(encoded).decision_scores_


def compute_cluster_amis(frame, labels, metrics):
    k = len(set(labels))
    labelings = {}
    for method, metric in metrics.items():
        try:
            labelings[method] = rowdist.cluster(frame, k, metric=metric).labels
        except rowdist.RowdistError:  # fewer than k rows are distinct under this metric
            labelings[method] = np.zeros(len(frame))
    encoded = encode_for_baselines(frame)
    labelings["one-hot KMeans"] = KMeans(k, n_init=10, random_state=0).fit_predict(encoded)
    gower = metrics["gower"].pairwise(frame)
    labelings["Gower + FasterPAM"] = kmedoids.fasterpam(gower, k, random_state=0, n_cpu=1).labels
    return {
        name: adjusted_mutual_info_score(labels, predicted) for name, predicted in labelings.items()
    }


def compute_knn_accuracies(frame, labels, metrics):
    """Return each method's leave-one-out 7-NN accuracy. The nearest row's class wins ties."""
    neighbors = {method: metric.neighbors(frame, 7)[1] for method, metric in metrics.items()}
    encoded = encode_for_baselines(frame)
    neighbors["one-hot"] = NearestNeighbors(n_neighbors=7).fit(encoded).kneighbors()[1]
    classes = pd.factorize(labels)[0]
    one_hot_classes = np.eye(classes.max() + 1)[classes]
    weights = 1 + 0.01 / 2 ** np.arange(7)
    return {
        name: np.mean((weights @ one_hot_classes[indices]).argmax(axis=1) == classes)
        for name, indices in neighbors.items()
    }


def fit_metrics(frame, methods):
    return {method: rowdist.fit(frame, method) for method in [DEFAULT_METHOD, "gower", *methods]}


def print_comparison(title, results, groups):
    """Print per-table scores, then the default's paired gain for each group of directories."""
    table_results = pd.DataFrame(results).T.rename_axis(["folder", "table"])
    print_table(title, table_results)
    for directories in groups:
        subset = table_results.loc[directories]
        summary = {}
        for name, scores in subset.items():
            gain = subset[DEFAULT_METHOD] - scores
            margin = stats.t.ppf(0.975, len(gain) - 1) * gain.sem()
            summary[name] = {
                "mean": scores.mean(),
                "gain of the default, 95% interval": f"{gain.mean():+.3f} ± {margin:.3f}",
                "wins": int((gain > 0.002).sum()),
                "losses": int((gain < -0.002).sum()),
            }
        heading = f"{title}: the {len(subset)} tables of {', '.join(directories)}"
        print_table(heading, pd.DataFrame(summary).T.rename_axis("method"))


def evaluate_outliers(data_directory, _methods):
    results = {}
    for table, frame, is_outlier in iter_tables(data_directory, ["outliers", "adbench"], 10_000):
        if is_outlier.sum() >= MIN_OUTLIER_COUNT:
            results[table] = {
                name: roc_auc_score(is_outlier, scores)
                for name, scores in iter_outlier_scores(frame)
            }
    print_comparison("Outlier AUC", results, [["outliers"], ["adbench"], ["outliers", "adbench"]])


def evaluate_injected_errors(data_directory, _methods):
    directories = ["business", "many", "large"]
    results = {}
    for table, frame, _ in iter_tables(data_directory, directories, 10_000):
        frame, has_error = inject_errors(frame)
        results[table] = {
            name: average_precision_score(has_error, scores)
            for name, scores in iter_outlier_scores(frame)
        }
    print_comparison("Average precision of rows with a planted mistake", results, [directories])


def evaluate_flags(data_directory, _methods):
    """Print the flag rate on each table's later half, with a 1% threshold from the earlier half."""
    results = {}
    for path in sorted((data_directory / "business").glob("*.parquet")):
        frame = pd.read_parquet(path)  # sorted chronologically
        midpoint = len(frame) // 2
        model = rowdist.outliers(frame[:midpoint], flag=0.01)
        results[path.stem] = {"flagged": model.apply(frame[midpoint:]).flags.mean()}
    table_results = pd.DataFrame(results).T.rename_axis("table")
    print_table("The later half, at the earlier half's 1% cut", table_results)


def evaluate_classes(data_directory, methods):
    amis, accuracies = {}, {}
    for table, frame, labels in iter_tables(data_directory, CLASSIFICATION_DIRECTORIES, 5000):
        metrics = fit_metrics(frame, methods)
        amis[table] = compute_cluster_amis(frame, labels, metrics)
        accuracies[table] = compute_knn_accuracies(frame, labels, metrics)
    groups = [CLASSIFICATION_DIRECTORIES[:-1], ["many"], CLASSIFICATION_DIRECTORIES]
    print_comparison("Cluster AMI", amis, groups)
    print_comparison("7-NN accuracy", accuracies, groups)


def evaluate_segments(_data_directory, methods):
    results = {}
    for row_count, cardinality in SEGMENT_SIZES:
        frame, labels = make_segmented_table(row_count, cardinality, seed=1)
        amis = compute_cluster_amis(frame, labels, fit_metrics(frame, methods))
        results[f"{row_count:,} rows, {cardinality} values"] = amis
    print_table("Cluster AMI on synthetic segments", pd.DataFrame(results).T.rename_axis("table"))


def read_cells(path):
    """Return the raw text of a CSV file as a Series indexed by (row, column)."""
    return pd.read_csv(path, dtype=str, keep_default_na=False).stack()


def evaluate_mistakes(data_directory, _methods):
    """Print detection and repair accuracy and calibration on pairs of dirty and clean tables."""
    results, all_findings = {}, []
    for path in sorted((data_directory / "dirty").glob("*.dirty.csv")):
        clean_path = path.with_name(path.name.replace(".dirty.", ".clean."))
        dirty = read_cells(path)
        clean = read_cells(clean_path)
        is_wrong = dirty != clean
        findings = rowdist.mistakes(path).to_frame().set_index(["row", "column"])
        findings = findings.assign(wrong=is_wrong, expected=clean)
        repaired = findings[findings.wrong].dropna(subset="suggestion")
        rarity = -dirty.groupby([dirty.index.get_level_values(1), dirty]).transform("size")
        confidence = findings.confidence.reindex(dirty.index, fill_value=0)
        results[path.name.partition(".")[0]] = {
            "share wrong": is_wrong.mean(),
            "average precision": average_precision_score(is_wrong, confidence),
            "that of the rarest values": average_precision_score(is_wrong, rarity),
            "wrong among the first 100": findings.wrong.head(100).mean(),
            "suggestions that are right": (repaired.suggestion == repaired.expected).mean(),
        }
        all_findings.append(findings)
    table_results = pd.DataFrame(results).T.rename_axis("table")
    table_results.loc["mean"] = table_results.mean()
    print_table("Wrong cells", table_results)
    findings = pd.concat(all_findings)
    confidence_bins = findings.groupby(
        pd.cut(findings.confidence, [0, 0.2, 0.5, 0.9, 1]), observed=True
    )
    print_table(
        "Confidence",
        confidence_bins.agg(
            cells=("wrong", "size"), said=("confidence", "mean"), wrong=("wrong", "mean")
        ),
    )


def evaluate_real_errors(data_directory, _methods):
    """Print the average precision for non-missing cells that maintainers later corrected."""
    results = {}
    for path in sorted((data_directory / "real").glob("*.csv.gz")):
        name = path.name.partition(".")[0]
        cells = read_cells(path)
        corrections = pd.read_csv(path.with_name(f"{name}.corrections.csv"))
        is_error = cells.index.isin(corrections.set_index(["row", "column"]).index)
        is_present = ~cells.str.strip().isin(MISSING_MARKERS)
        findings = rowdist.mistakes(path).to_frame().set_index(["row", "column"])
        columns = cells.index.get_level_values(1)
        frequency = cells.groupby([columns, cells]).transform("size")
        scores = {
            "average precision": findings.confidence.reindex(cells.index, fill_value=0),
            "that of the rarest values": -frequency * cells.groupby(columns).transform("nunique"),
        }
        results[name] = {
            title: average_precision_score(is_error[is_present], score[is_present])
            for title, score in scores.items()
        }
    table_results = pd.DataFrame(results).T.rename_axis("table")
    table_results.loc["mean"] = table_results.mean()
    print_table("Cells that maintainers corrected", table_results)


def main():
    benchmarks = {
        "outliers": evaluate_outliers,
        "planted": evaluate_injected_errors,
        "flags": evaluate_flags,
        "classes": evaluate_classes,
        "segments": evaluate_segments,
        "mistakes": evaluate_mistakes,
        "real_errors": evaluate_real_errors,
    }
    parser = build_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["condist", "dilca"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.only:
        benchmarks[name](args.data, args.methods)


if __name__ == "__main__":
    main()
