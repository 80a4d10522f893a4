"""A feature's distances during learning, which are the ground distance when it is a context."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from rowdist.distance.components import DistanceComponent
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features import Feature


class FittedComponent(NamedTuple):
    """A component before weighting, with the statistics that normalize it."""

    component: DistanceComponent
    baseline_mean_distance: float
    """The mean distance between two random rows without learned category distances or co-missing
    discounts. The feature's weight is divided by this, plus an offset."""
    mean_distance: float
    """The mean distance between two random rows under `component`."""


class GroundDistance(ABC):
    table: FloatArray
    """(bins, bins): the current distances. Features that are transported on a line have none."""

    def __init__(self, feature: Feature, marginal_counts: IntArray) -> None:
        self.feature = feature
        self.bin_fractions = marginal_counts / marginal_counts.sum()

    @abstractmethod
    def compute_flows(self, distributions: FloatArray) -> FloatArray:
        """Return the (edges, n) flows of (bins, n) `distributions`. See transport.py."""

    def update_distances(self, self_weight: float, external_distances: FloatArray) -> None:  # noqa: B027
        """Apply Eq. 8: `self_weight` times the current distances, plus `external_distances`.

        By default the distances are fixed, and this does nothing.
        """

    @abstractmethod
    def build_component(self, redundancy_weight: float, bin_weights: FloatArray) -> FittedComponent:
        """Return the fitted distance.

        `redundancy_weight` is this feature's weight among redundant features, and `bin_weights`
        is each bin's weight among co-missing bins.
        """
