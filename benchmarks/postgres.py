"""Time rowdist.fit on a PostgreSQL table against pandas.read_sql of the same table.

Usage: .ci/servers python benchmarks/postgres.py [ROWS [REPEATS]]
"""

import os
import statistics
import sys
import uuid

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa
from common import measure_call
from synthetic import make_mixed_table

import rowdist
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers.result_schema import ResultSchema
from rowdist_sql.writers.targets import write_results


def main(row_count=1_000_000, repeats=3):
    url = os.environ["ROWDIST_TEST_POSTGRESQL"]
    table_name = f"benchmark_{uuid.uuid4().hex}"
    engine = sa.create_engine(sa.make_url(url).set(drivername="postgresql+psycopg"))
    write_results(
        pa.table(make_mixed_table(row_count)),
        engine,
        table_name,
        replace=False,
        provenance=Provenance(),
        schema=ResultSchema("benchmark"),
    )
    workloads = {
        "rowdist.fit": lambda: rowdist.fit(rowdist.table(url, table_name)),
        "pandas.read_sql": lambda: pd.read_sql(f"SELECT * FROM {table_name}", engine),
    }
    timings = {name: [] for name in workloads}
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        try:
            connection.exec_driver_sql(f"VACUUM ANALYZE {table_name}")
            rowdist.fit(make_mixed_table(1000))  # warm-up: imports and compiles
            for _ in range(repeats):
                for name, workload in workloads.items():
                    timings[name].append(measure_call(workload, repeats=1)[0])
        finally:
            connection.exec_driver_sql(f"DROP TABLE {table_name}")
    for name, seconds in timings.items():
        median = statistics.median(seconds)
        print(f"{name}: {median:.1f} s ({min(seconds):.1f} to {max(seconds):.1f})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
