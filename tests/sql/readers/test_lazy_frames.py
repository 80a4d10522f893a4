"""A Polars LazyFrame is collected when it is opened."""

import polars as pl
import pytest

import rowdist
from rowdist import RowdistError
from support.tables import read_typed_cells

pytestmark = pytest.mark.minimum_versions


def test_polars_lazy_frame_is_collected():
    lazy_frame = pl.LazyFrame({"n": [1, 2, 3]})
    table = rowdist.table(lazy_frame.filter(pl.col("n") > 1))
    assert read_typed_cells(table) == {"n": ("number", [2, 3])}
    with pytest.raises(RowdistError, match=r"Cannot collect the LazyFrame.*absent"):
        rowdist.table(lazy_frame.select("absent"))
