"""The workloads that speed.py compares.

Each `time_*` function returns seconds. Most of rowdist's workloads also verify their result.
`path` is a DuckDB file with table `t`, unless the docstring or name states otherwise.
"""

import contextlib
import importlib
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import joblib
import numpy as np
import pandas as pd
from common import encode_one_hot, measure_call
from synthetic import make_mixed_table

import rowdist

# The pandas and PyOD counterpart of `rowdist outliers FILE`.
BASELINE_SCRIPT = """
import sys, pandas as pd
from pyod.models.knn import KNN
frame = pd.read_csv(sys.argv[1])
numbers = frame.select_dtypes("number")
frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
vectors = pd.get_dummies(frame, dummy_na=True).astype(float)
frame["score"] = KNN(method="mean").fit(vectors).decision_scores_
print(frame.nlargest(10, "score"))
"""


def load_duckdb_file(path):
    with duckdb.connect(path, read_only=True) as connection:
        return connection.sql("FROM t").df()


def cast_to_float_or_object(frame):
    """Return `frame` with numeric columns as float and all other columns as object."""
    dtypes = {name: float if frame[name].dtype.kind in "if" else object for name in frame}
    return frame.astype(dtypes)


def measure_outliers(path, k):
    seconds, result = measure_call(lambda: rowdist.outliers(path, k), 4)
    frame = load_duckdb_file(path)
    sample_indices = np.random.default_rng(0).choice(len(frame), 50)
    if k:
        distances = np.sort(result.metric.pairwise(frame.iloc[sample_indices], frame))
        expected = distances[:, 1 : k + 1].mean(axis=1)  # column 0 is the row itself
    else:
        expected = result.score(frame.iloc[sample_indices])
    np.testing.assert_allclose(result.scores[sample_indices], expected, rtol=1e-5)
    return seconds


def measure_pyod_knn(path):
    from pyod.models.knn import KNN

    vectors = encode_one_hot(load_duckdb_file(path))
    repeats = 2 if len(vectors) < 1e5 else 1
    return measure_call(lambda: KNN(method="mean", n_jobs=-1).fit(vectors), repeats)[0]


def measure_mistakes(path):
    seconds, result = measure_call(lambda: rowdist.mistakes(path), 4)
    assert result.apply(path).to_frame().equals(result.to_frame())
    return seconds


def measure_outlier_tree(path):
    from outliertree import OutlierTree

    frame = cast_to_float_or_object(load_duckdb_file(path))
    model = OutlierTree(max_depth=2, nthreads=2)
    seconds, _ = measure_call(lambda: model.fit(frame, outliers_print=0, return_outliers=True), 4)
    assert len(model.cols_num_) + len(model.cols_cat_) + len(model.cols_bool_) == frame.shape[1]
    return seconds


def measure_pairwise(path):
    frame = load_duckdb_file(path)[:5000]
    metric = rowdist.fit(frame)
    seconds, result = measure_call(lambda: metric.pairwise(frame), 10)
    expected = metric.explain(frame[7:8], frame[4321:4322]).sum()
    np.testing.assert_allclose(result[7, 4321], expected, rtol=1e-5)
    return seconds


def measure_gower_matrix(path, package):
    frame = cast_to_float_or_object(load_duckdb_file(path)[:5000].fillna("missing"))
    options = {"n_jobs": 2} if package == "mixdist" else {}
    return measure_call(lambda: importlib.import_module(package).gower_matrix(frame, **options), 2)[
        0
    ]


def measure_cluster(path, starts=10):
    seconds, result = measure_call(lambda: rowdist.cluster(path, 8, starts=starts), 4)
    assert len(set(result.labels)) == 8
    np.testing.assert_array_equal(result.predict(path), result.labels)
    return seconds


def measure_cluster_per_start(path):
    return measure_cluster(path) / 10


def measure_kmeans(path, dtype):
    from sklearn.cluster import KMeans

    vectors = encode_one_hot(load_duckdb_file(path)).astype(dtype)
    return measure_call(lambda: KMeans(8, n_init=10, random_state=0).fit(vectors), 2)[0]


def encode_for_kprototypes(path):
    """Return a matrix of category codes followed by z-scores, and the code columns' indices."""
    frame = load_duckdb_file(path)
    numeric = frame.select_dtypes("number")
    categorical = frame.drop(columns=numeric.columns)
    codes = categorical.apply(lambda column: pd.factorize(column, use_na_sentinel=False)[0])
    return np.c_[codes, encode_one_hot(numeric)], list(range(codes.shape[1]))


def measure_kprototypes_per_start(path):
    from kmodes.kprototypes import KPrototypes

    model = KPrototypes(8, n_init=2, n_jobs=2, random_state=0)
    matrix, code_columns = encode_for_kprototypes(path)
    # The idle workers of joblib's default backend delay process exit.
    with joblib.parallel_config("multiprocessing"):
        return measure_call(lambda: model.fit(matrix, categorical=code_columns), 1)[0] / 2


def measure_faster_kprototypes_per_start(path):
    from FasterKModes import FasterKPrototypes

    matrix, code_columns = encode_for_kprototypes(path)
    matrix = np.ascontiguousarray(matrix, "f4")
    model = FasterKPrototypes(8, n_init=10, n_jobs=2)
    with contextlib.redirect_stdout(None):
        return measure_call(lambda: model.fit(matrix, categorical=code_columns), 2)[0] / 10


def measure_fit(path, repeats=4):
    seconds, metric = measure_call(lambda: rowdist.fit(path), repeats)
    with duckdb.connect(path, read_only=True) as connection:
        [(mode,)] = connection.sql("SELECT mode(word0) FROM t").fetchall()
    assert metric.value_distances("word0").index[0] == mode
    return seconds


def measure_pandas_counts(path):
    """Time loading, binning and counting co-occurrences for every column pair in pandas."""

    def count_pairs():
        frame = load_duckdb_file(path)
        for name, column in frame.items():
            is_numeric = column.dtype.kind in "if"
            frame[name] = (
                pd.qcut(column, 8, labels=False) if is_numeric else pd.factorize(column)[0]
            )
        return [frame.groupby(list(pair)).size() for pair in itertools.combinations(frame, 2)]

    return measure_call(count_pairs, 2)[0]


def measure_python_process(*command, repeats=4, **environment):
    run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | environment)
    return measure_call(lambda: run([sys.executable, *command]), repeats)[0]


def measure_compilation():
    """Return the extra seconds that `rowdist demo` takes with an empty Numba cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        run_demo = partial(
            measure_python_process,
            "-m",
            "rowdist",
            "demo",
            repeats=1,
            NUMBA_CACHE_DIR=cache_directory,
        )
        cold_seconds = run_demo()
        warm_seconds = run_demo()
    return cold_seconds - warm_seconds


def measure_task(task_name, make_frame, *args):
    """Time `rowdist.<task_name>(frame, *args)` on the frame that `make_frame` returns."""
    frame = make_frame()
    repeats = 2 + 5000 // len(frame)
    return measure_call(lambda: getattr(rowdist, task_name)(frame, *args), repeats)[0]


def measure_new_row(task_name, *args):
    """Time the prediction or score of one new row by a model fitted on 1,000 rows."""
    frame = make_mixed_table(1001)
    fitted = getattr(rowdist, task_name)(frame[:1000], *args)
    row = frame[1000:]
    evaluate = fitted.predict if task_name == "cluster" else fitted.score
    assert evaluate(row)[0] == evaluate(frame)[-1]
    return measure_call(lambda: evaluate(row), 200)[0]


def measure_rejection(path):
    """Time how long rowdist.fit takes to reject a CSV or Parquet file of 2,000 columns."""

    def get_error_message():
        try:
            rowdist.fit(path)
        except rowdist.RowdistError as error:
            return str(error)

    seconds, message = measure_call(get_error_message, 5)
    assert "2,000 columns" in message
    return seconds


def measure_csv_fit(path):
    seconds, metric = measure_call(lambda: rowdist.fit(path), 3)
    assert (metric.row_count, len(metric.names)) == (1_000_000, 20)
    return seconds


def measure_pandas_read_csv(path):
    return measure_call(lambda: pd.read_csv(path), 3)[0]


def measure_pyod_iforest(make_frame):
    """Time IForest, including the one-hot encoding of its input."""
    from pyod.models.iforest import IForest

    frame = make_frame()
    return measure_call(lambda: IForest(n_jobs=-1, random_state=0).fit(encode_one_hot(frame)), 2)[0]


def measure_task_once(task_name, path):
    """Time one call of `rowdist.<task_name>` on a Parquet file."""
    getattr(rowdist, task_name)(make_mixed_table(200))  # warm-up: excludes import time
    return measure_call(lambda: getattr(rowdist, task_name)(path), 1)[0]


def run_in_checkout(checkout, *workload):
    """Run `workload`, a function and its arguments, with the rowdist source in `checkout`."""
    code = "import pickle, sys; call, *args = pickle.load(sys.stdin.buffer); print(call(*args))"
    paths = [checkout / "plugin", checkout / "sql", Path(__file__).parent]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, "-W", "ignore", "-c", code]
    return float(subprocess.check_output(command, input=pickle.dumps(workload), env=environment))
