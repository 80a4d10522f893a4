"""The interface of an outlier scorer, and its input."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from rowdist_sql.arrays import FloatArray


class Neighborhood(NamedTuple):
    """The distances from a block of rows to the reference rows.

    A global scorer receives only `landmark_distances`, and a local scorer only the other fields.
    A row is never its own neighbor, but it may be one of the landmarks.
    """

    distances: FloatArray
    """(rows, k): the distances to the nearest neighbors, unsorted."""
    knn_distances: FloatArray
    """(rows,): the mean k-NN distance, which is the row mean of `distances`."""
    neighbor_knn_distances: FloatArray
    """(rows, k): the mean k-NN distance of each neighbor."""
    landmark_distances: FloatArray
    """(rows, landmarks): the distances to a sample of the table, in ascending order."""
    typical_knn_distance: float
    """The winsorized mean of the reference rows' mean k-NN distances."""
    typical_distance: float
    """The typical distance between two arbitrary rows."""


@dataclass(frozen=True)
class Scorer(ABC):
    """One measure of how anomalous a row is.

    A saved result stores only the scorer's fields, so every parameter must be a field. To be
    saved, a subclass needs an entry in `rowdist.serialization.registry`.
    """

    is_global: ClassVar[bool] = False
    """Whether the scorer, and hence the explanation, compares a row with the landmarks."""

    weight: float = 1
    """The scorer's weight in the ensemble."""
    min_spread: float = 0.01
    """Lower bound on the standardization scale, in units of `get_unit`.

    It keeps tiny deviations from scoring high when nearly all rows have the same measure.
    """

    @abstractmethod
    def compute_measure(self, neighborhood: Neighborhood) -> FloatArray:
        """Return one value per row, on any scale. Higher is more anomalous."""

    def get_unit(self, typical_distance: float) -> float:
        """Return the unit of the measure, which by default is a distance."""
        return typical_distance
