"""Quantization of every feature into bins, so that a centroid can be a histogram."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rowdist.distance.components import LookupDistance, compute_cell_distances
from rowdist.distance.metric import Metric
from rowdist.kernels.clustering import LabelArray, update_cluster_counts
from rowdist.kernels.distance import BinIndexArray
from rowdist.kernels.group_counts import count_points_below
from rowdist.kernels.runtime import run_in_chunks
from rowdist_sql.arrays import FloatArray, IntArray, build_slices
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.winsorization import clip_tails

MAX_POINT_COUNT = 128  # quantization points per numeric feature
NOISE_ASSOCIATION = 0.01  # approximate total association of an independent feature, by chance
MIN_PREDICTIVENESS = 5 * NOISE_ASSOCIATION  # a lower total is indistinguishable from noise
# A feature with this fraction of the strongest feature's association gets a weight of 0.5.
HALF_WEIGHT_ASSOCIATION_RATIO = 0.07
OVERRIDING_USER_WEIGHT = 2  # from this user weight on, a feature's weight is 1 regardless


@dataclass(frozen=True, eq=False)
class FeatureGrid:
    """The bins of all features, numbered consecutively in `feature_order`.

    A `counts` argument is (bins, clusters): the number of each cluster's rows in each bin. A
    `bin_indices` argument is (rows, features), with the features in `feature_order`.
    """

    metric: Metric
    points: list[FloatArray]
    """The quantization points of each of the metric's features. Empty if it is categorical."""
    feature_weights: FloatArray
    """The clustering weight, from 0 to 1, of each of the metric's features."""

    @classmethod
    def from_rows(cls, metric: Metric, rows: EncodedRows) -> "FeatureGrid":
        points = [
            np.zeros(0) if isinstance(component, LookupDistance) else _select_points(cells)
            for component, cells in zip(metric.components, rows.cells.T, strict=True)
        ]
        return cls(metric, points, _compute_feature_weights(metric))

    @cached_property
    def feature_order(self) -> list[int]:
        """The feature indices in the canonical order, in which distances are always summed."""
        features = self.metric.encoder.features
        return sorted(range(len(self.points)), key=lambda i: features[i].sort_key)

    @cached_property
    def distance_tables(self) -> list[FloatArray]:
        """The weighted distances between each feature's bins, in `feature_order`.

        A feature's last bin holds missing numbers, or categories unseen in the fit. The distances
        of singleton categories are capped, since a typo would otherwise form its own cluster.
        """

        def build_table(i: int) -> FloatArray:
            feature, component = self.metric.encoder.features[i], self.metric.components[i]
            if isinstance(component, LookupDistance):
                max_distance = component.compute_max_typical_distance(feature)
                return np.minimum(component.table_with_unseen, max_distance)
            cells = np.append(self.points[i], np.nan)
            return compute_cell_distances(feature, component, cells[:, None], cells)

        return [
            (build_table(i) * self.feature_weights[i]).astype(np.float32)
            for i in self.feature_order
        ]

    @cached_property
    def bin_offsets(self) -> IntArray:
        """(features + 1,): each feature's first bin, in `feature_order`, then the bin count."""
        return np.cumsum([0, *map(len, self.distance_tables)])

    @cached_property
    def bin_slices(self) -> dict[int, slice]:
        """The bins of each feature, keyed by its index in the metric, in `feature_order`."""
        slices = build_slices(map(len, self.distance_tables))
        return dict(zip(self.feature_order, slices, strict=True))

    def compute_bin_edges(self, i: int) -> FloatArray:
        """Return the edges between numeric feature i's bins. An edge belongs to the lower bin."""
        return (self.points[i][1:] + self.points[i][:-1]) / 2

    def quantize_rows(self, rows: EncodedRows) -> BinIndexArray:
        """Return the `bin_indices` of `rows`."""
        bin_indices = np.empty(rows.cells.shape, np.uint32)
        offsets = self.bin_offsets

        def quantize_chunk(chunk: slice) -> None:
            for position, i in enumerate(self.feature_order):
                component, cells = self.metric.components[i], rows.cells[chunk, i]
                if isinstance(component, LookupDistance):
                    local_bins = component.get_bin_indices(self.metric.encoder.features[i], cells)
                else:
                    edges = np.append(self.compute_bin_edges(i), np.inf)
                    local_bins = count_points_below(cells, edges)
                bin_indices[chunk, position] = local_bins + offsets[position]

        run_in_chunks(quantize_chunk, len(rows))
        return bin_indices

    def count_bins(self, bin_indices: BinIndexArray, labels: LabelArray, k: int) -> FloatArray:
        """Return the `counts` (bins, k) of the labeled rows."""
        counts = np.zeros((self.bin_offsets[-1], k))
        unassigned = np.full((len(bin_indices), 1), -1, np.int32)
        weights = np.ones(len(bin_indices))
        update_cluster_counts(bin_indices, weights, unassigned, labels.reshape(-1, 1), k, counts)
        return counts

    def compute_cluster_sizes(self, counts: FloatArray) -> FloatArray:
        """Return the row count of each cluster, which is the sum over any one feature's bins."""
        return counts[: self.bin_offsets[1]].sum(axis=0)  # type: ignore[no-any-return]

    def compute_mean_distances(self, counts: FloatArray) -> FloatArray:
        """Return (bins, clusters): each bin's mean distance to each cluster, within its feature."""
        fractions = counts / np.maximum(self.compute_cluster_sizes(counts), 1)
        return self.apply_block_diagonal(self.distance_tables, fractions)

    def apply_block_diagonal(self, tables: list[FloatArray], counts: FloatArray) -> FloatArray:
        """Return `block_diag(*tables) @ counts`, given one square table per feature."""
        counts = counts.astype(np.float32)
        products = [
            table @ counts[bin_slice]
            for table, bin_slice in zip(tables, self.bin_slices.values(), strict=True)
        ]
        return np.concatenate(products, dtype=float)

    def compute_bin_distances(self, bin_indices: BinIndexArray) -> FloatArray:
        """Return (bins, rows): each bin's distance to each row, within the bin's feature."""
        features = zip(self.distance_tables, bin_indices.T, self.bin_offsets, strict=False)
        return np.concatenate([table[indices - offset].T for table, indices, offset in features])


def _compute_feature_weights(metric: Metric) -> FloatArray:
    """Return low weights for features unrelated to all others, unless the user raised them.

    A split on an independent low-cardinality feature lowers the cost greatly but reveals nothing.
    """
    # Sorting makes the rounding of the sums independent of the column order.
    strengths = np.sort(metric.predictiveness).sum(axis=1)
    if strengths.max() < MIN_PREDICTIVENESS:  # redundant features are then the only structure
        associations = np.maximum(metric.predictiveness, metric.association * metric.redundancy)
        strengths = np.sort(associations).sum(axis=1)
    half_weight_strength = HALF_WEIGHT_ASSOCIATION_RATIO * strengths.max()
    weights: FloatArray = 1 / (1 + (half_weight_strength / (strengths + NOISE_ASSOCIATION)) ** 2)
    overrides = np.interp(get_user_feature_weights(metric), [1, OVERRIDING_USER_WEIGHT], [0, 1])
    return weights + (1 - weights) * overrides


def get_user_feature_weights(metric: Metric) -> FloatArray:
    """Return, for each feature, the weight that the user gave its column. The default is 1."""
    weights = [metric.user_weights.get(feature.name, 1) for feature in metric.encoder.features]
    return np.array(weights, float)


def _select_points(cells: FloatArray) -> FloatArray:
    """Return up to MAX_POINT_COUNT ascending quantization points for a numeric feature."""
    values = np.sort(cells[~np.isnan(cells)]).clip(-1e300, 1e300)
    if not len(values):
        return np.zeros(1)
    low, high = clip_tails(values)[[0, -1]]
    values = values.clip(2 * low - high, 2 * high - low)  # keeps extremes from forming a cluster
    distinct_values = np.unique(values)
    if len(distinct_values) <= MAX_POINT_COUNT:
        return distinct_values
    # Half of the points are evenly spaced by rank, and half by value, which covers the tails.
    by_rank = np.linspace(0, len(values) - 1, MAX_POINT_COUNT // 2).astype(int)
    by_value = np.searchsorted(values, np.linspace(values[0], values[-1], MAX_POINT_COUNT // 2))
    return np.union1d(values[by_rank], values[by_value])
