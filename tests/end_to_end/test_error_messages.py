"""Invalid input raises a RowdistError of one line that names the cause."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist_sql.connections.duckdb_connections import convert_duckdb_errors

PETS = pd.DataFrame({"pet": ["cat", "dog", "cat"], "kilos": [4, 30, 5], "tag": [1, 1, None]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rowdist.fit("nowhere.duckdb"), "No file"),
        (lambda: rowdist.fit(3), "Cannot read a table from"),
        (lambda: rowdist.fit({"a": [1, 2], "b": [1]}), "same length"),
        (lambda: rowdist.fit(PETS, ordinal=["pet"]), "each column its order"),
        (lambda: rowdist.fit(PETS, weights=dict.fromkeys(PETS, 0)), "Every column has weight 0"),
        (
            lambda: rowdist.fit({"zip": ["01234", "99999"]}).pairwise({"zip": [1234, 99999]}),
            "was text",
        ),
        (
            lambda: rowdist.cluster(
                PETS, 3, metric=rowdist.fit(PETS, weights={"kilos": 0, "tag": 0})
            ),
            "only 2",
        ),
        (lambda: rowdist.fit(duckdb.connect()), "no table"),
        (lambda: rowdist.table(duckdb.connect(), query="CREATE TABLE t (a INT)"), "one SELECT"),
        (lambda: rowdist.table(duckdb.connect(), query="SELECT nope"), "nope"),
        (lambda: rowdist.fit(PETS, exclude="kilo"), "No column 'kilo'.*Did you mean 'kilos'"),
        (lambda: rowdist.fit(PETS, weights={"pets": 2}), "Did you mean 'pet'"),
        (lambda: rowdist.fit(PETS, weights={"pet": -1}), "weight of 'pet'"),
        (lambda: rowdist.fit(PETS[:0]), "has no rows"),
        (lambda: rowdist.outliers(PETS[:0]), "has no rows"),
        (lambda: rowdist.fit(PETS, exclude=PETS.columns), "No usable column"),
        (lambda: rowdist.fit(PETS[["pet", "pet"]]), "'pet' appears twice"),
        (lambda: rowdist.fit(np.zeros((2, 501))), "limit of 500"),
        (lambda: rowdist.fit(PETS, "condsit"), "Did you mean 'condist'"),
        (lambda: rowdist.fit(PETS, max_iters=3), "Did you mean 'max_iter'"),
        (lambda: rowdist.fit(PETS, numeric="pet"), "'pet' cannot be numeric: it holds 'cat'"),
        (lambda: rowdist.fit(PETS, numeric="tag", categorical="tag"), "two kinds"),
        (lambda: rowdist.fit(PETS, ordinal={"pet": ["cat"]}), "holds 'dog'"),
        (lambda: rowdist.table(PETS, key="pet"), "'pet' is repeated"),
        (lambda: rowdist.table(PETS, key="tag"), "'tag' is missing"),
        (lambda: rowdist.outliers(PETS, 3), "from 1 to 2, not 3"),
        (lambda: rowdist.outliers(PETS, 1.5), "whole number"),
        (lambda: rowdist.outliers(PETS[:1]), "no neighbours"),
        (lambda: rowdist.outliers(PETS, metric=len), "fitted Metric"),
        (lambda: rowdist.outliers(PETS).explain([3]), "positions from 0 to 2"),
        (lambda: rowdist.cluster(PETS, 0), "k must be"),
        (lambda: rowdist.cluster(PETS, 2, seed=-1), "seed must be"),
        (lambda: rowdist.fit(PETS).explain(PETS, PETS), "one row with one"),
        (lambda: rowdist.fit(PETS).value_distances("pets"), "Did you mean 'pet'"),
        (lambda: rowdist.fit(PETS).pairwise(PETS[["pet", "tag"]]), "No column 'kilos'"),
        (
            lambda: rowdist.fit(PETS).pairwise(PETS.assign(kilos="a lot")),
            "'kilos' was numeric.*text now",
        ),
        (lambda: rowdist.fit(PETS).pairwise(PETS.assign(pet=1)), "'pet' was text.*numeric now"),
        (lambda: rowdist.fit(PETS).pairwise(PETS.assign(kilos=pd.Timestamp(0))), "a date now"),
    ],
)
def test_invalid_input_raises_one_line_error_naming_cause(call, message):
    with pytest.raises(rowdist.RowdistError, match=message) as error_info:
        call()
    assert "\n" not in str(error_info.value)


def test_all_missing_or_numeric_text_column_matches_fitted_type():
    metric = rowdist.fit(PETS)
    expected = metric.pairwise(PETS.assign(pet=None, kilos=np.nan), PETS)
    np.testing.assert_array_equal(
        metric.pairwise(PETS.assign(pet=np.nan, kilos=None), PETS), expected
    )
    np.testing.assert_array_equal(
        metric.pairwise(PETS.astype({"kilos": str})), metric.pairwise(PETS)
    )


def test_keyboard_interrupt_propagates_from_arrow_scan():
    class InterruptingStream:
        def __arrow_c_stream__(self, requested_schema=None):
            raise KeyboardInterrupt

        __arrow_c_schema__ = __arrow_c_stream__

    with pytest.raises(KeyboardInterrupt), convert_duckdb_errors("the query"):
        duckdb.connect().from_arrow(InterruptingStream()).fetchall()
