"""Time every feature through Python, the command and the adapters, on synthetic and real tables."""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from common import build_parser, measure_call, print_table, run_in_subprocess, write_duckdb_file
from synthetic import make_orders

import rowdist

NEW_ROW_COUNT = 1000
EXACT_SEARCH_CALLS = ("closest pairs", "PyOD KNN")
MAX_EXACT_SEARCH_ROWS = 200_000  # above this, EXACT_SEARCH_CALLS take minutes and are skipped


def make_ledger(row_count):
    """Return the demo's orders with two timestamps, a postal code and Zipf-distributed shops."""
    rng = np.random.default_rng(0)
    frame = make_orders(row_count)
    syllables = np.array([onset + vowel for onset in "bdfgklmnprst" for vowel in "aeiou"])
    name_parts = rng.choice(syllables, (20_000, 5))
    shop_names = np.array(["{}{}{} {}{}".format(*parts).title() for parts in name_parts])
    shop_indices = rng.zipf(1.2, row_count) % len(shop_names)
    offset_seconds = np.sort(rng.integers(0, 730 * 86_400, row_count))
    ordered = np.datetime64("2024-01-01T00:00:00") + offset_seconds
    return frame.assign(
        ordered=ordered,
        shipped=ordered + (rng.exponential(3, row_count) * 86_400).astype(int),
        shop=shop_names[shop_indices],
        zip=rng.integers(10_000, 99_999, 500)[shop_indices % 500],
    )


def build_python_calls(frame, directory):
    """Return the calls by title. They must run in order: later ones use earlier results."""
    fitted = {}
    database = directory / "scores.duckdb"
    new_rows = rowdist.table(frame[-NEW_ROW_COUNT:].reset_index(names="number"), key="number")
    duckdb.connect(database).close()
    return {
        "fit": lambda: rowdist.fit(frame),
        "mistakes": lambda: fitted.update(mistakes=rowdist.mistakes(frame)),
        "mistakes, new rows": lambda: fitted["mistakes"].apply(new_rows),
        "outliers, flagged": lambda: fitted.update(outliers=rowdist.outliers(frame, flag=0.01)),
        "new rows, appended": lambda: (
            fitted["outliers"].apply(new_rows).write(database, "t", append=True)
        ),
        "closest pairs": lambda: rowdist.neighbors(frame).closest(),
        "cluster, k=8": lambda: rowdist.cluster(frame, 8),
        "cluster, k chosen": lambda: fitted.update(clusters=rowdist.cluster(frame)),
        "to_sql": lambda: fitted["clusters"].to_sql("t", dialect="postgresql"),
        "report": lambda: rowdist.report(frame, directory / "page.html"),
    }


def build_command_calls(frame, directory):
    path = write_duckdb_file(frame, directory)

    def build_command_call(task, *options):
        argv = [sys.executable, "-m", "rowdist", task, path, *options]
        return lambda: subprocess.run(argv, check=True, capture_output=True, cwd=directory)

    return {
        "rowdist mistakes": build_command_call("mistakes", "--output", "cells.csv"),
        "rowdist outliers": build_command_call(
            "outliers", "--flag", "1%", "--output", "scores.csv"
        ),
        "rowdist cluster": build_command_call("cluster", "-k", "8", "--sql"),
    }


def build_adapter_calls(frame, _directory):
    from rowdist_integrations.kmodes import KPrototypes
    from rowdist_integrations.pyod import KNN
    from rowdist_integrations.sklearn import Clusterer

    # KPrototypes runs the pure-Python loop of kmodes, so it gets one start on 1,000 rows.
    prototypes = KPrototypes(8, n_init=1, random_state=0)
    return {
        "PyOD KNN": lambda: KNN().fit(frame),
        "scikit-learn Clusterer": lambda: Clusterer(8).fit(frame),
        "KPrototypes, one start on 1,000 rows": lambda: prototypes.fit(frame[:1000]),
    }


INTERFACES = {
    "python": build_python_calls,
    "command": build_command_calls,
    "adapters": build_adapter_calls,
}


def try_time_call(call):
    """Return the seconds of one call, or "refused" if rowdist rejects the input."""
    try:
        return measure_call(call, 1)[0]
    except (rowdist.RowdistError, subprocess.CalledProcessError):
        return "refused"


def measure_features(table, interfaces):
    """Return each call's seconds by title, after a warm-up run on 100 rows.

    `table` is a Parquet path, or the row count of a synthetic table.
    """
    frame = make_ledger(table) if isinstance(table, int) else pd.read_parquet(table)
    for rows in (frame[:100], frame):
        with tempfile.TemporaryDirectory() as directory:
            calls = {}
            for interface in interfaces:
                calls |= INTERFACES[interface](rows, Path(directory))
            skipped = EXACT_SEARCH_CALLS if len(rows) > MAX_EXACT_SEARCH_ROWS else ()
            timings = {
                name: "" if name in skipped else try_time_call(call) for name, call in calls.items()
            }
    return timings


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--rows", nargs="*", type=int, default=[100, 100_000, 1_000_000])
    parser.add_argument("--tables", nargs="*", default=["business/*", "many/*"], help="globs")
    parser.add_argument("--only", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    args = parser.parse_args()
    tables = {f"{row_count:,} rows": row_count for row_count in args.rows}
    for pattern in args.tables:
        tables |= {path.stem: path for path in sorted(args.data.glob(pattern))}
    columns = {}
    for name, table in tables.items():
        timings, peak_mib = run_in_subprocess(measure_features, table, args.only)
        columns[name] = timings | {"peak MiB": f"{peak_mib}"}
        print(name, "is done", file=sys.stderr)
    print_table("Seconds", pd.DataFrame(columns).rename_axis("call"), 2)


if __name__ == "__main__":
    main()
