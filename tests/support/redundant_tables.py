"""Generators of redundant, co-missing and long-tailed columns."""

import numpy as np
import pandas as pd


def make_customers(rng, row_count=1500):
    """Return the labels of three segments, and three numeric columns that separate them."""
    segment = rng.integers(3, size=row_count)
    return segment, pd.DataFrame(
        {
            "age": rng.normal(np.array([25, 45, 65])[segment], 5),
            "spend": rng.normal(np.array([200, 900, 500])[segment], 90),
            "visits": rng.normal(np.array([14, 8, 2])[segment], 1.5),
        }
    )


def to_categories(codes, prefix="v"):
    """Return integer `codes` as a Series of texts, such as "v0" and "v3"."""
    return pd.Series(codes).map(f"{prefix}{{}}".format)


def make_copied_columns(
    rng, row_count, value_count=4, column_count=2, error_rate=0.0, probabilities=None
):
    """Return recoded copies of one column. All but the first have errors at `error_rate`."""
    true_codes = rng.choice(value_count, row_count, p=probabilities)
    is_error = rng.random((column_count, row_count)) < error_rate
    is_error[0] = False
    codes = (true_codes + is_error * rng.integers(1, value_count, is_error.shape)) % value_count
    return {f"copy{i}": to_categories(column, f"c{i}_") for i, column in enumerate(codes)}


def make_co_missing_columns(
    rng, row_count, numeric_count, text_count, missing_fraction=0.3, value_count=3, placeholder=None
):
    """Return otherwise independent columns that are missing in the same rows."""
    is_missing = rng.random(row_count) < missing_fraction
    numeric_columns = {
        f"n{i}": np.where(is_missing, np.nan, rng.normal(size=row_count))
        for i in range(numeric_count)
    }
    text_codes = rng.integers(value_count, size=(text_count, row_count))
    return numeric_columns | {
        f"t{i}": to_categories(codes).mask(is_missing, placeholder)
        for i, codes in enumerate(text_codes)
    }


def make_long_tailed_table(rng, row_count, exponent, column_count):
    """Return Zipf-distributed categories, with a dependent category and an amount."""
    codes = rng.zipf(exponent, (column_count, row_count)) % 100_000
    frame = pd.DataFrame({f"tail{i}": to_categories(column) for i, column in enumerate(codes)})
    return frame.assign(
        state=to_categories(codes[0] % 20), amount=rng.lognormal(4, 1, row_count).round(2)
    )
