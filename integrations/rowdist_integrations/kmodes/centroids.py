"""Conversion of kmodes' initial and final centroids to encoded rows."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rowdist.distance.components import CircularDistance, DistanceComponent, LookupDistance
from rowdist.distance.metric import Metric
from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.features import Feature
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.schema.fields import SECONDS_PER_DAY


def sample_distinct_rows(
    metric: Metric, rows: EncodedRows, max_count: int, seed: int
) -> EncodedRows:
    """Return up to `max_count` random rows with nonzero distances to each other."""
    index = metric.build_index(rows)
    is_candidate = np.ones(len(rows), bool)
    rng = np.random.default_rng(seed)
    sample: list[int] = []
    while len(sample) < max_count and is_candidate.any():
        sample.append(rng.choice(np.flatnonzero(is_candidate)))
        is_candidate &= index.compute_distances(rows[sample[-1:]])[0] > 0
    return rows[sample]


def encode_initial_centroids(
    init: Any,
    metric: Metric,
    rows: EncodedRows,
    numeric_columns: Sequence[str],
    categorical_columns: Sequence[str],
) -> EncodedRows:
    """Encode the user's initial centroids.

    `init` is a table, an array of the numeric and then the categorical columns, or a list of one
    array for each of the two.
    """
    if isinstance(init, list) and all(isinstance(array, np.ndarray) for array in init):
        if len({len(array) for array in init}) != 1:
            raise RowdistError("The arrays in init must each have one row for each cluster.")
        init = np.column_stack([array.astype(object) for array in init])
    if isinstance(init, np.ndarray | list):
        init, names = pd.DataFrame(init), [*numeric_columns, *categorical_columns]
        if init.shape[1] != len(names):
            raise RowdistError(f"init needs the {len(names)} columns {format_names(names)}.")
        init.columns = names
        sorted_values = {
            name: _list_sorted_values(metric, rows, name) for name in categorical_columns
        }
        if _has_rank_codes(init, sorted_values):
            for name, values in sorted_values.items():
                init[name] = [values[int(rank)] for rank in init[name]]
    return metric.encoder.encode_rows(init)


def _list_sorted_values(metric: Metric, rows: EncodedRows, name: str) -> list[Any]:
    feature, _ = metric.get_primary_feature(name)
    cells = np.unique(rows.cells[:, metric.encoder.primary_indices[metric.names.index(name)]])
    values = (feature.decode_cell(cell, rows.unseen) for cell in cells)
    return sorted((value for value in values if value is not None), key=_get_sort_key)


def _get_sort_key(value: Any) -> tuple[bool, Any]:
    """Order numbers before strings: a numeric category can have unseen values that are text."""
    return isinstance(value, str), value


def _has_rank_codes(init: pd.DataFrame, sorted_values: dict[str, list[Any]]) -> bool:
    """Return whether `init` gives categories by their rank in `sorted_values`, as kmodes expects.

    If the cells are valid both as values and as ranks, they are values.
    """
    cells = [(cell, values) for name, values in sorted_values.items() for cell in init[name]]
    if all(cell in values or str(cell) in values for cell, values in cells if pd.notna(cell)):
        return False
    return all(isinstance(cell, Real) and cell in range(len(values)) for cell, values in cells)


def decode_centroid_vectors(metric: Metric, centroids: FloatArray, rows: EncodedRows) -> FloatArray:
    """Invert `build_vectors`: convert (clusters, dimensions) to (clusters, features) cells."""
    dimensions = iter(centroids.T)
    columns = []
    for feature, component, observed_cells in zip(
        metric.encoder.features, metric.components, rows.cells.T, strict=True
    ):
        if isinstance(component, LookupDistance):
            codes = next(dimensions)
            # `build_vectors` maps the code c of a rare category to -2 - c.
            is_rare = (codes <= -2) & (-2 - codes < len(feature.values))
            columns.append(np.where(is_rare, -2 - codes, codes))
            continue
        if isinstance(component, CircularDistance):
            coordinates = [next(dimensions) for _ in range(component.coordinate_count)]
            numbers = _decode_times(feature, component, coordinates)
        else:
            numbers = _decode_numbers(feature, component, next(dimensions), observed_cells)
        is_missing = next(dimensions)
        columns.append(np.where(is_missing, np.nan, numbers))
    return np.column_stack(columns)


def _decode_times(
    feature: Feature, component: CircularDistance, coordinates: list[FloatArray]
) -> FloatArray:
    """Return, in seconds, the whole minutes whose angles are nearest to those of `coordinates`."""
    candidates = np.arange(0.0, component.period, 60)
    axis_count = component.coordinate_count
    axes = np.exp(1j * np.pi * np.arange(axis_count) / axis_count)  # in the complex plane
    terms = component.build_terms(feature, candidates, np.zeros(0))[:-1]
    candidate_points = axes @ [term.coordinates for term in terms]
    angles = np.angle((axes @ coordinates)[:, None] * candidate_points.conj())
    return np.asarray(candidates[np.abs(angles).argmin(axis=1)])


def _decode_numbers(
    feature: Feature, component: DistanceComponent, coordinates: FloatArray, observed: FloatArray
) -> FloatArray:
    """Return the numbers at `coordinates` on the learned scale, by bisection in arcsinh space."""

    def compute_coordinates(numbers: FloatArray) -> Any:
        return component.build_terms(feature, numbers, np.zeros(0))[0].coordinates

    if not compute_coordinates(feature.quantiles).any():  # with weight 0, all numbers coincide
        return np.full(len(coordinates), np.median(feature.quantiles))
    magnitudes = np.arcsinh(np.append(observed, feature.quantiles).clip(-1e300, 1e300))
    low = np.full(len(coordinates), np.nanmin(magnitudes))
    high = np.full(len(coordinates), np.nanmax(magnitudes))
    for _ in range(80):  # enough iterations to converge in float64
        middle = (low + high) / 2
        is_too_low = compute_coordinates(np.sinh(middle)) < coordinates
        low, high = np.where(is_too_low, middle, low), np.where(is_too_low, high, middle)
    # Rounding to 13 significant digits removes the error of sinh and arcsinh.
    numbers = np.array([float(f"{number:.13g}") for number in np.sinh(high)])
    if feature.type == "date":
        numbers = (numbers / SECONDS_PER_DAY).round() * SECONDS_PER_DAY
    return numbers
