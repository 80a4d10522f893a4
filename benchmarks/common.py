"""Shared benchmark utilities: data loading, one-hot encoding, timing and Markdown output."""

import argparse
import multiprocessing
import resource
import time
import uuid
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd


def build_parser(description):
    """Return a parser whose first argument is the directory of public tables (docs/data.md)."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="directory of public tables")
    return parser


def load_labeled_table(path, max_rows=None):
    """Return the features and labels of a Parquet file, shuffled with a fixed seed.

    `labels` is None if the file has no "label" column.
    """
    frame = pd.read_parquet(path).sample(frac=1, random_state=0, ignore_index=True)[:max_rows]
    labels = frame.pop("label").to_numpy() if "label" in frame else None
    return frame, labels


def encode_one_hot(frame):
    """Return the baselines' input matrix: median-imputed z-scores, then one-hot categories.

    A missing categorical value is a category of its own.
    """
    numeric = frame.select_dtypes("number").astype(float)
    numeric = numeric.fillna(numeric.median()).fillna(0)
    z_scores = (numeric - numeric.mean()) / numeric.std(ddof=0).replace(0, 1)
    categorical = frame.drop(columns=numeric.columns).astype(object).fillna("(missing)")
    dummies = [pd.get_dummies(categorical)] if len(categorical.columns) else []
    return np.ascontiguousarray(pd.concat([z_scores, *dummies], axis=1).to_numpy(float))


def measure_call(function, repeats=3):
    """Return the minimum wall-clock seconds over `repeats` calls, and the last call's result."""
    min_seconds = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        min_seconds = min(min_seconds, time.perf_counter() - start)
    return min_seconds, result


def write_duckdb_file(frame, directory):
    """Write `frame` as table `t` of a new DuckDB file in `directory`, and return its path."""
    path = Path(directory) / f"{uuid.uuid4().hex}.duckdb"
    with duckdb.connect(path) as connection:
        connection.from_df(frame).create("t")
    return path


def run_in_subprocess(function, *args):
    """Call `function` in a new process, and return its result and the peak RSS in MiB (Linux)."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as executor:
        return executor.submit(_call_with_peak_memory, function, args).result()


def _call_with_peak_memory(function, args):
    warnings.simplefilter("ignore")
    result = function(*args)
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return result, max(usage.ru_maxrss for usage in usages) // 1024


def print_table(title, frame, digits=3):
    """Print `frame` and its index as a Markdown table, with `digits` decimals in floats."""

    def format_cell(value):
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    frame = frame.reset_index()
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    print(f"\n## {title}\n")
    print("\n".join("| " + " | ".join(map(format_cell, row)) + " |" for row in rows), flush=True)
