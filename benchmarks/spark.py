"""Measure Spark throughput per core on a synthetic table of 20 columns."""

import argparse
import os
import resource
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from common import measure_call, print_table
from pyspark.sql import SparkSession, functions
from synthetic import make_mixed_table

import rowdist
from rowdist_integrations import spark as rowdist_spark


def create_session(core_count):
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.master": f"local[{core_count}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def get_cpu_times():
    """Return cumulative CPU seconds by PID for this process, the JVM and the Python workers."""
    seconds_by_pid = {}
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            seconds_by_pid[process.pid] = sum(process.cpu_times()[:2])
    return seconds_by_pid


def run_steps(frame):
    """Return each step's wall-clock and CPU seconds, and the result arrays by column name."""
    costs, results = {}, {}

    def measure_step(name, function):
        cpu_times_before = get_cpu_times()
        seconds, result = measure_call(function, repeats=1)
        cpu_seconds = sum(
            total - cpu_times_before.get(pid, 0) for pid, total in get_cpu_times().items()
        )
        costs[name] = {"seconds": seconds, "CPU seconds": cpu_seconds}
        return result

    metric = measure_step("fit", partial(rowdist_spark.fit, frame))
    tasks = {"cluster": partial(rowdist_spark.cluster, k=8), "score": rowdist_spark.outliers}
    for column, task in tasks.items():
        output_frame = measure_step(f"{column}: the call", partial(task, frame, metric=metric))
        collected = measure_step(f"{column}: every row", output_frame.select(column).toArrow)
        results[column] = collected[0].to_numpy()
    return pd.DataFrame(costs).T.rename_axis("step"), results


def measure_worker_peak_memory(spark, core_count):
    """Return the peak RSS in MiB (Linux) over the Python workers that run a probe job."""

    @functions.arrow_udf("long")  # other UDF types run in separate workers
    def get_peak_rss(ids: pa.Array) -> pa.Array:
        return pa.repeat(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, len(ids))

    probe = spark.range(8 * core_count, numPartitions=8 * core_count)
    return max(probe.select(get_peak_rss("id")).collect())[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--noise", type=float, default=0.3, help="1 makes the columns independent")
    parser.add_argument("--check", action="store_true", help="compare with single-machine results")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "table.parquet"))
        make_mixed_table(args.rows, noise=args.noise).to_parquet(path, row_group_size=50_000)
        with create_session(args.cores) as spark:
            frame = spark.read.parquet(path)
            run_steps(frame.sample(5000 / args.rows, seed=0))  # warm-up: workers and kernels
            costs, results = run_steps(frame)
            print_table(f"{args.rows:,} rows on {args.cores} cores", costs, digits=1)
            peak_mib = measure_worker_peak_memory(spark, args.cores)
            print(f"\nPeak of a Python worker: {peak_mib:,} MiB")
        if args.check:
            label_mismatches = np.sum(results["cluster"] != rowdist.cluster(path, 8).labels)
            score_mismatches = np.sum(results["score"] != rowdist.outliers(path).scores)
            print(
                f"Unlike one machine's: {label_mismatches:,} labels and {score_mismatches:,} scores"
            )


if __name__ == "__main__":
    main()
