"""The methods that return a result's top rows validate the row count."""

import pytest

import rowdist
from rowdist import RowdistError


def test_negative_result_row_count_is_rejected(orders):
    for call in (rowdist.outliers(orders).oddest, rowdist.neighbors(orders).closest):
        assert not len(call(0))
        with pytest.raises(RowdistError, match="at least 0, not -1"):
            call(-1)
