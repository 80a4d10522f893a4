"""Typed sources are read with their exact values, names and row order."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowdist
from rowdist import RowdistError
from support.servers import select_databases
from support.tables import read_typed_cells


@select_databases("postgresql")
def test_postgresql_bc_dates_are_read_exactly(database):
    template = (
        "SELECT x::timestamp AS a, x::timestamptz AS b, x::date AS c FROM unnest(ARRAY[{}]) x"
    )
    query = template.format("'0044-03-15 00:00+00 BC', '2024-01-01 00:00+00'")
    expected = database.run(f"SELECT extract(epoch FROM a)::float8 FROM ({query}) q")
    for _, numbers in read_typed_cells(rowdist.table(database.source, query=query)).values():
        assert numbers == [number for (number,) in expected]


@select_databases("mariadb")
def test_mariadb_float_precision_and_query_order_are_preserved(database):
    database.create("t", "n INTEGER, x FLOAT", [[1, 1234567.5], [3, 0.1], [2, 16777216]])
    float32_tenth = float(np.float32(0.1))
    for options, expected in [
        ({"name": "t"}, [1234567.5, float32_tenth, 16777216]),
        ({"query": "SELECT * FROM t ORDER BY n DESC"}, [float32_tenth, 16777216, 1234567.5]),
        (
            {"query": "SELECT * FROM t ORDER BY n DESC # limit"},
            [float32_tenth, 16777216, 1234567.5],
        ),
        ({"query": "(SELECT * FROM t ORDER BY n DESC LIMIT 2)"}, [float32_tenth, 16777216]),
    ]:
        assert read_typed_cells(rowdist.table(database.source, **options))["x"][1] == expected


def test_parquet_column_names_are_case_sensitive(tmp_path):
    pq.write_table(pa.table({"Size": [1, 2], "size": ["S", "M"]}), tmp_path / "t.parquet")
    columns = read_typed_cells(rowdist.table(tmp_path / "t.parquet"))
    assert columns == {"Size": ("number", [1, 2]), "size": ("text", ["S", "M"])}


def test_pivot_query_is_accepted_unless_it_writes():
    database, pivot = duckdb.connect(), "PIVOT t ON k USING sum(x) GROUP BY g"
    database.execute("CREATE TABLE t AS FROM (VALUES (1, 'a', 2), (1, 'b', 3)) v(g, k, x)")
    assert read_typed_cells(rowdist.table(database, query=f"{pivot};"))["b"] == ("number", [3])
    with pytest.raises(RowdistError, match="one SELECT"):
        rowdist.table(database, query=f"CREATE OR REPLACE TABLE t AS {pivot}")
    assert len(rowdist.table(database, "t")) == 2
