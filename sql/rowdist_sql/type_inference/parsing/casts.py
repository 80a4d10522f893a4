"""Lossless casts, and the batch size, for readers that fetch database cells as text."""

from collections.abc import Sequence

from duckdb import sqltype

from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.table import Table

BATCH_CELL_COUNT = 1 << 19  # cells fetched at a time

NUMERIC_CAST_TYPES = ("BIGINT", "DECIMAL(38, 0)", "DOUBLE")
"""The types to try for an exact numeric column. Integers stay exact, as they may be keys."""


def try_cast_column(table: Table, name: str, types: Sequence[str]) -> Field | None:
    """Return the text column `name` as the first DuckDB type that holds every cell, or None."""
    cell = table.fields[name].sql
    for type_name in types:
        value = f"unhex({cell})" if type_name == "BLOB" else f"try_cast({cell} AS {type_name})"
        if type_name in ("date", "timestamp", "timestamptz"):
            # DuckDB ignores PostgreSQL's suffix BC, and expects (BC) after the date.
            with_era = rf"regexp_replace({cell}, '^(\S+)(.*) BC$', '\1 (BC)\2')"
            value = f"try_cast(if(suffix({cell}, ' BC'), {with_era}, {cell}) AS {type_name})"
        is_castable = f"{value} IS NOT NULL"
        if type_name in NUMERIC_CAST_TYPES[:2]:  # these casts would round
            is_castable = rf"if(regexp_full_match({cell}, '-?\d+(\.0*)?'), {is_castable}, false)"
        first_failure = (
            f"FROM {table.relation} WHERE {cell} IS NOT NULL AND NOT ({is_castable}) LIMIT 1"
        )
        if not table.run_query(f"SELECT 1 {first_failure}").num_rows:
            return Field.from_duckdb_type(value, sqltype(type_name), raw_text_sql=cell)
    return None
