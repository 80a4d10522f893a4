"""Time each task against its baselines, and print the speed ratio, its target and peak memory.

Every workload runs in its own process, which isolates its peak memory. rowdist starts from the raw
table and its time includes the fit; a baseline receives encoded input. The ratio is the baseline's
time divided by rowdist's, and the target is the minimum acceptable ratio.
"""

import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import speed_workloads as workloads
from common import build_parser, print_table, run_in_subprocess, write_duckdb_file
from synthetic import make_mixed_table, make_orders

BASELINE_COMMIT = "c85ce28"  # release 0.1.0
NO_REGRESSION_TARGET = 1 / 1.2  # speed ratio: at most 20% slower than BASELINE_COMMIT


class Baseline(NamedTuple):
    """A workload (a function and its arguments) to compare with, and the minimum speed ratio."""

    name: str
    target: float | None
    workload: tuple


class InputTables:
    """The input files, each written to `directory` on first use."""

    def __init__(self, data_directory, directory):
        self.data_directory = data_directory
        self.directory = directory
        self.get_public_table = cache(self._write_public_table)
        self.get_parquet = cache(self._write_parquet)

    def _write_public_table(self, name):
        path = {"adult": "mixed/adult.parquet", "flights": "large/flights.parquet"}[name]
        frame = pd.read_parquet(self.data_directory / path)
        unused_columns = ["label", "tailnum", "time_hour"]
        return self.write_duckdb(frame.drop(columns=unused_columns, errors="ignore"))

    def _write_parquet(self, row_count):
        path = self.directory / f"{row_count}.parquet"
        run_in_subprocess(write_mixed_parquet, path, row_count)
        return path

    def write_duckdb(self, frame):
        return write_duckdb_file(frame, self.directory)

    def write_csv(self, name, frame):
        path = self.directory / f"{name}.csv"
        duckdb.from_df(frame).write_csv(str(path))
        return path

    def build_release_baseline(self, workload, target=NO_REGRESSION_TARGET):
        """Return `workload` as run by BASELINE_COMMIT, which must be in this clone's history."""
        checkout = self.directory / BASELINE_COMMIT
        if not checkout.exists():
            checkout.mkdir()
            repository = Path(__file__).parents[1]
            archive = subprocess.check_output(["git", "archive", BASELINE_COMMIT], cwd=repository)
            subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
        return Baseline("rowdist 0.1.0", target, (workloads.run_in_checkout, checkout, *workload))


def write_mixed_parquet(path, row_count):
    duckdb.from_df(make_mixed_table(row_count)).to_parquet(str(path))


def iter_outlier_cases(tables, name, target):
    path = tables.get_public_table(name)
    baseline = Baseline("PyOD KNN", target, (workloads.measure_pyod_knn, path))
    exact_workload = (workloads.measure_outliers, path, 5)
    yield f"Default outliers, {name}", (workloads.measure_outliers, path, None), [baseline]
    baselines = [baseline, tables.build_release_baseline(exact_workload)]
    yield f"Exact 5-NN outliers, {name}", exact_workload, baselines


def iter_mistakes_cases(tables):
    for name in ("adult", "flights"):
        path = tables.get_public_table(name)
        baseline = Baseline("OutlierTree", 2, (workloads.measure_outlier_tree, path))
        yield f"Mistakes, {name}", (workloads.measure_mistakes, path), [baseline]


def iter_matrix_cases(tables):
    adult = tables.get_public_table("adult")
    workload = workloads.measure_pairwise, adult
    packages = ["mixdist", "gower_exp", "gower"]
    baselines = [
        Baseline(name, 40, (workloads.measure_gower_matrix, adult, name)) for name in packages
    ]
    baselines.append(tables.build_release_baseline(workload))
    yield "5,000 x 5,000 matrix, fitted metric", workload, baselines


def iter_cluster_cases(tables):
    for name in ("adult", "flights"):
        path = tables.get_public_table(name)
        workload = workloads.measure_cluster, path
        baselines = [
            Baseline("One-hot KMeans, float32", 4, (workloads.measure_kmeans, path, "f4")),
            tables.build_release_baseline(workload),
        ]
        yield f"8 clusters, 10 starts, {name}", workload, baselines


def iter_kmodes_cases(tables):
    adult = tables.get_public_table("adult")
    baselines = [
        Baseline("kmodes KPrototypes", 400, (workloads.measure_kprototypes_per_start, adult)),
        Baseline("FasterKModes", None, (workloads.measure_faster_kprototypes_per_start, adult)),
    ]
    yield "8 clusters, per start, adult", (workloads.measure_cluster_per_start, adult), baselines


def iter_fit_cases(tables):
    path = tables.write_duckdb(make_mixed_table(1_000_000))
    workload = workloads.measure_fit, path
    baseline = Baseline("pandas, counting only", 4, (workloads.measure_pandas_counts, path))
    yield "Fit, 1M x 20", workload, [baseline, tables.build_release_baseline(workload)]

    def write_shops_table(cardinality):
        shops = np.random.default_rng(0).integers(0, cardinality, 500_000).astype(str)
        frame = make_mixed_table(500_000, 9, 10).assign(shop=np.char.add("s", shops))
        return tables.write_duckdb(frame)

    baseline = Baseline(
        "With 1,000 values", 1 / 3, (workloads.measure_fit, write_shops_table(1000))
    )
    workload = workloads.measure_fit, write_shops_table(50_000)
    yield "Fit, 500,000 x 20 with 50,000 values", workload, [baseline]


def iter_file_cases(tables):
    path = tables.write_csv("million", make_mixed_table(1_000_000))
    baseline = Baseline("pandas.read_csv", 1 / 3, (workloads.measure_pandas_read_csv, path))
    yield "Fit, 1M x 20 CSV file", (workloads.measure_csv_fit, path), [baseline]
    wide_frame = make_mixed_table(2000, 1000, 1000)
    parquet = tables.directory / "wide.parquet"
    wide_frame.to_parquet(parquet)
    baseline = Baseline("The same in Parquet", 1, (workloads.measure_rejection, parquet))
    workload = workloads.measure_rejection, tables.write_csv("wide", wide_frame)
    yield "Refusing 2,000 CSV columns", workload, [baseline]


def iter_wide_cases(tables):
    path = tables.write_duckdb(make_mixed_table(10_000, 100, 100))
    baseline = Baseline("PyOD KNN", 1, (workloads.measure_pyod_knn, path))
    yield "5-NN outliers, 10,000 x 200", (workloads.measure_outliers, path, 5), [baseline]


def iter_tiny_cases(tables):
    make_tiny_table = partial(make_mixed_table, 100)
    for title, target, workload in [
        ("Fit, 100 x 20 frame", 3, (workloads.measure_task, "fit", make_tiny_table)),
        ("5-NN outliers, the same", 3, (workloads.measure_task, "outliers", make_tiny_table, 5)),
        ("Default outliers, the same", 3, (workloads.measure_task, "outliers", make_tiny_table)),
        ("One new row's cluster", 5, (workloads.measure_new_row, "cluster", 8)),
        ("One new row's 5-NN score", 5, (workloads.measure_new_row, "outliers", 5)),
        ("One new row's default score", 5, (workloads.measure_new_row, "outliers")),
    ]:
        yield title, workload, [tables.build_release_baseline(workload, target)]


def iter_million_row_cases(_tables):
    for name, make_table in [("orders", make_orders), ("x 20 in segments", make_mixed_table)]:
        make_frame = partial(make_table, 10**6)
        workload = workloads.measure_task, "outliers", make_frame
        iforest_workload = workloads.measure_pyod_iforest, make_frame
        baseline = Baseline("PyOD IForest, encoding included", 2, iforest_workload)
        yield f"Default outliers, 1M {name}", workload, [baseline]


def iter_ten_million_row_cases(tables):
    """Yield the 10M-row cases, whose peak memory should also stay within 2 GiB."""
    for task_name, max_slowdown in [("mistakes", 12), ("outliers", 15)]:
        million_row_workload = workloads.measure_task_once, task_name, tables.get_parquet(10**6)
        baseline = Baseline("The same, 1M x 20", 1 / max_slowdown, million_row_workload)
        workload = workloads.measure_task_once, task_name, tables.get_parquet(10**7)
        yield f"{task_name.capitalize()}, 10M x 20", workload, [baseline]


def iter_command_cases(tables):
    adult = workloads.load_duckdb_file(tables.get_public_table("adult"))
    path = tables.write_csv("small", adult[:1000])
    script = workloads.measure_python_process, "-c", workloads.BASELINE_SCRIPT, path
    workload = workloads.measure_python_process, "-m", "rowdist", "outliers", path
    baseline = Baseline("A pandas and PyOD script", 1, script)
    yield "rowdist outliers, 1,000 rows", workload, [baseline]
    yield "rowdist --help", (workloads.measure_python_process, "-m", "rowdist", "--help"), []
    yield "Compiling on the first run", (workloads.measure_compilation,), []


# Each --only choice maps to a generator of cases: (title, rowdist's workload, baselines).
GROUPS = {
    "adult": partial(iter_outlier_cases, name="adult", target=10),
    "flights": partial(iter_outlier_cases, name="flights", target=100),
    "mistakes": iter_mistakes_cases,
    "matrix": iter_matrix_cases,
    "clusters": iter_cluster_cases,
    "kmodes": iter_kmodes_cases,
    "fits": iter_fit_cases,
    "files": iter_file_cases,
    "wide": iter_wide_cases,
    "tiny": iter_tiny_cases,
    "million": iter_million_row_cases,
    "ten_million": iter_ten_million_row_cases,
    "command": iter_command_cases,
}


def iter_result_rows(cases):
    """Yield one row per case and baseline. A workload shared by cases is measured once."""
    measure_workload = cache(lambda workload: run_in_subprocess(*workload))
    for title, workload, baselines in cases:
        seconds, peak_mib = measure_workload(workload)
        rowdist_cells = {"job": title, "seconds": f"{seconds:.3g}", "MiB": f"{peak_mib}"}
        if not baselines:
            yield rowdist_cells
        for name, target, baseline_workload in baselines:
            baseline_seconds, baseline_peak_mib = measure_workload(baseline_workload)
            baseline_cells = {
                "peer": name,
                "its seconds": f"{baseline_seconds:.3g}",
                "its MiB": f"{baseline_peak_mib}",
                "ratio": f"{baseline_seconds / seconds:.3g}",
            }
            if target:
                suffix = ", missed" if baseline_seconds < target * seconds else ""
                baseline_cells["target"] = f"{target:.3g}{suffix}"
            yield rowdist_cells | baseline_cells


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        tables = InputTables(args.data, Path(directory))
        for group in args.only:
            results = pd.DataFrame(iter_result_rows(GROUPS[group](tables)))
            print_table(group, results.set_index("job").fillna(""))


if __name__ == "__main__":
    main()
