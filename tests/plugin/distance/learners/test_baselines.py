"""The baseline methods against their similarity formulas."""

import math

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.distance.learners import METHODS
from support.reference_methods import (
    TABLE_TYPES,
    compute_range_distances,
    compute_value_distances,
    extract_columns,
    make_correlated_table,
)

SIMILARITIES = {  # a and b are the row counts of two different values
    "gower": lambda a, b, row_count, value_count: 0,
    "eskin": lambda a, b, row_count, value_count: value_count**2 / (value_count**2 + 2),
    "of": lambda a, b, row_count, value_count: (
        1 / (1 + math.log(row_count / a) * math.log(row_count / b))
    ),
    "iof": lambda a, b, row_count, value_count: 1 / (1 + math.log(a) * math.log(b)),
}


@pytest.mark.parametrize("table_type", TABLE_TYPES)
@pytest.mark.parametrize("method", SIMILARITIES)
def test_baseline_equals_its_similarity_formula(method, table_type):
    frame = make_correlated_table(table_type)
    categories, numbers = extract_columns(frame)

    def compute_mismatch_distances(cells):
        compute_similarity = SIMILARITIES[method]
        row_count, value_count = len(cells), len(set(cells))

        def compute_distance(a, b):
            return 1 - compute_similarity(cells.count(a), cells.count(b), row_count, value_count)

        return compute_value_distances(cells, compute_distance)

    columns = [
        *map(compute_mismatch_distances, categories.values()),
        *map(compute_range_distances, numbers.values()),
    ]
    actual = rowdist.fit(frame, method).pairwise(frame)
    np.testing.assert_allclose(actual, np.mean(columns, axis=0), rtol=1e-5, atol=1e-6)


def test_occurrence_frequency_violates_triangle_inequality():
    distances = rowdist.fit(pd.DataFrame({"p": list("a" * 98 + "bc")}), "of").value_distances("p")
    assert distances.loc["b", "c"] > distances.loc["b", "a"] + distances.loc["a", "c"]
    assert not METHODS["of"].is_metric
