"""Sources, results and tables that the tests of the writers share."""

import pandas as pd
import pyarrow as pa

import rowdist
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers.result_schema import ResultSchema
from rowdist_sql.writers.targets import validate_target, write_results

TEXT_TYPES = {"mariadb": "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"}


RUN_AT_TYPES = {"sqlite": "TIMESTAMP", "mariadb": "DATETIME(6)"}


ROWS = pa.table({"row": [0, 1], "score": [-1.5, 0.1 + 0.2], "reason": ["city 😀", None]})


ROW_TUPLES = [tuple(row.values()) for row in ROWS.to_pylist()]


NO_PROVENANCE = Provenance()


SCHEMA = ResultSchema(
    "test", layouts=[tuple(ROWS.column_names)], known_columns=frozenset(ROWS.column_names)
)


def write_rows(target, name=None, rows=ROWS, replace=False, provenance=NO_PROVENANCE):
    validate_target(target, name, replace=replace, provenance=provenance, schema=SCHEMA)
    write_results(rows, target, name, replace=replace, provenance=provenance, schema=SCHEMA)


def make_frame(keys):
    weights = [1.5 + index * 7 % 11 for index in range(len(keys))]
    return pd.DataFrame({"id": keys, "weight": pd.Series(weights, dtype=float)})


def make_source(keys):
    return rowdist.table(make_frame(keys), key="id")


def make_csv_source(keys, path="batch.csv"):
    make_frame(keys).to_csv(path, index=False)
    return rowdist.table(path, key="id")


def append_keys(model, database, keys, name="scores"):
    model.apply(make_source(keys)).write(database.source, name, append=True)


def create_released_table(database, key_type="BIGINT", stored_key=1, name="scores"):
    """Create a table of outliers as earlier releases appended it, with no ownership marker."""
    text_type = TEXT_TYPES.get(database.system, "TEXT")
    run_at_type = RUN_AT_TYPES.get(database.system, "TIMESTAMPTZ")
    columns = f"id {key_type}, score DOUBLE PRECISION, reason {text_type}, run_at {run_at_type}"
    database.create(name, columns, [[stored_key, -9, None, "2026-01-05 10:00:00"]])
