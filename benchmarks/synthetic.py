"""Seeded synthetic tables, and error injection into existing tables."""

import numpy as np
import pandas as pd

import rowdist


def make_segmented_table(row_count=5000, cardinality=160, seed=0):
    """Return a table with four segments, and each row's segment label.

    Seven categorical columns of `cardinality` values depend on the segment, with 30% of the cells
    drawn from a random segment. Four more columns are noise.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 4, row_count)
    values_per_segment = cardinality // 4
    columns = {}
    for i in range(7):
        is_noise = rng.random(row_count) < 0.3
        noisy_labels = np.where(is_noise, rng.integers(0, 4, row_count), labels)
        permutation = rng.permutation(cardinality)
        offsets = rng.integers(0, values_per_segment, row_count)
        codes = permutation[noisy_labels * values_per_segment + offsets]
        columns[f"many{i}"] = _format_categories(codes)
    for i in range(2):
        columns[f"normal{i}"] = rng.normal(size=row_count)
        columns[f"few{i}"] = _format_categories(rng.integers(0, 3, row_count))
    return pd.DataFrame(columns), labels


def make_mixed_table(
    row_count, categorical_count=10, numeric_count=10, cardinality=8, noise=0.3, seed=0
):
    """Return a table of categorical and numeric columns with eight segments.

    The segments' parameters depend on `seed` only, so tables of different `row_count` have the
    same distribution. With noise=1 the columns are independent.
    """
    row_rng = np.random.default_rng([seed, row_count])
    parameter_rng = np.random.default_rng(seed)
    labels = row_rng.integers(0, 8, row_count)
    values_per_segment = -(-cardinality // 8)  # rounded up
    columns = {}
    for i in range(categorical_count):
        base_codes = parameter_rng.integers(0, 8, 8)[labels]
        offsets = 8 * row_rng.integers(0, values_per_segment, row_count)
        segment_codes = (base_codes + offsets) % cardinality
        is_noise = row_rng.random(row_count) < noise
        codes = np.where(is_noise, row_rng.integers(0, cardinality, row_count), segment_codes)
        columns[f"word{i}"] = _format_categories(codes)
    for i in range(numeric_count):
        means = (1 - noise) * parameter_rng.normal(0, 2, 8)[labels]
        columns[f"number{i}"] = means + row_rng.normal(size=row_count)
    return pd.DataFrame(columns)


def make_orders(row_count):
    """Return the demo's orders without their key column."""
    return rowdist.demo.orders(row_count).drop(columns="order_id")


def _format_categories(codes):
    return pd.array([f"v{code}" for code in range(codes.max() + 1)], "string[pyarrow]")[codes]


def inject_errors(frame, seed=0):
    """Return a copy of `frame` with one wrong cell in 1% of its rows, and the mask of those rows.

    In a numeric column with over 50 distinct values, a cell is multiplied by 10 or 0.1. In a
    string column with over five rows per distinct value, a cell loses one character or takes the
    value of another row.
    """
    rng = np.random.default_rng(seed)
    cardinalities = frame.nunique()
    numeric_columns = [name for name in frame.select_dtypes("number") if cardinalities[name] > 50]
    string_columns = [
        name for name in frame.select_dtypes("string") if 1 < cardinalities[name] < len(frame) / 5
    ]
    corrupted = frame.astype(dict.fromkeys(numeric_columns, float))
    has_error = np.zeros(len(frame), bool)
    while has_error.sum() < len(frame) // 100:
        row = rng.choice(np.flatnonzero(~has_error))
        column = rng.choice(numeric_columns + string_columns)
        value = corrupted.loc[row, column]
        if pd.isna(value):
            continue
        if column in numeric_columns:
            new_value = value * rng.choice([0.1, 10])
        elif len(value) > 3 and rng.random() < 0.5:
            index = rng.integers(len(value))
            new_value = value[:index] + value[index + 1 :]
        else:
            new_value = rng.choice(frame[column].dropna())
        corrupted.loc[row, column] = new_value
        has_error[row] = new_value != value
    return corrupted, has_error
