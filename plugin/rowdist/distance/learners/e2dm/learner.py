"""The default learner: iterate the ground distances (Eq. 7 and 8), then weight the features.

Equation numbers are those of the E2DM paper.
"""

from dataclasses import dataclass

import numpy as np

from rowdist.distance.learners.base import LearnedDistances, Learner
from rowdist.distance.learners.e2dm.categorical import CategoricalGroundDistance
from rowdist.distance.learners.e2dm.co_missing_correction import compute_co_missing_correction
from rowdist.distance.learners.e2dm.ground_distance import GroundDistance
from rowdist.distance.learners.e2dm.numeric import (
    CircularGroundDistance,
    NumericGroundDistance,
    TimelineGroundDistance,
)
from rowdist.distance.learners.e2dm.redundancy import compute_redundancy, compute_redundancy_weights
from rowdist.distance.learners.e2dm.string_distance import TEXT_WEIGHT, add_string_distance
from rowdist.distance.learners.exact_transport import solve_exact_transport, validate_transport_cost
from rowdist.kernels.distance import compute_manhattan_distances
from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.errors import build_unknown_name_error, validate_number
from rowdist_sql.features import (
    CategoricalFeature,
    Feature,
    NumericFeature,
    OrdinalFeature,
    TextFeature,
    TimelineFeature,
    TimeOfDayFeature,
)

BETA = 0.8  # the initial weight of the external distances in Eq. 8
BETA_DECAY = 0.95  # per iteration
# Rows of the marginal distribution added to each profile, so that sampling noise does not make a
# rare value distant from all others.
PROFILE_PSEUDOCOUNT = 1
# The total association at which a feature's context weights sum to 1/2.
CONTEXT_HALF_SATURATION = 0.02
# The total predictiveness at which a feature gets half of the maximum weight bonus.
PREDICTIVENESS_HALF_SATURATION = 0.1
# Added to the mean distance that normalizes a feature, to bound a nearly constant one's scale.
MEAN_DISTANCE_OFFSET = 0.15

# The first matching entry applies, so subclasses precede their bases.
GROUND_DISTANCE_TYPES: dict[type, type[GroundDistance]] = {
    TimelineFeature: TimelineGroundDistance,
    TimeOfDayFeature: CircularGroundDistance,
    NumericFeature: NumericGroundDistance,
    OrdinalFeature: NumericGroundDistance,
    CategoricalFeature: CategoricalGroundDistance,
}


@dataclass(frozen=True)
class E2DM(Learner):
    max_iter: int = 6
    """The number of iterations."""
    transport: str = "tree"
    """The solver for categorical contexts: "tree" for the closed form, or "exact" for POT."""

    description = (
        "rowdist's repair of E2DM into a true metric; the published method is 'e2dm-paper'"
    )
    is_metric = True
    uses_semantic_types = True

    def __post_init__(self) -> None:
        validate_number("max_iter", self.max_iter, 0, is_integer=True)
        if self.transport not in ("tree", "exact"):
            raise build_unknown_name_error("transport", self.transport, ["tree", "exact"])

    def learn_distances(self, counts: CooccurrenceCounts) -> LearnedDistances:
        # Learn the distances within each feature.
        features = counts.features
        can_be_context = _build_context_mask(counts)
        association = counts.association * can_be_context
        total_association = association.sum(axis=1, keepdims=True)
        context_weights = association / (CONTEXT_HALF_SATURATION + total_association)
        ground_distances = self._learn_ground_distances(counts, context_weights)

        # Redundant features share one weight. Identifier-like text is exempt: a rare name predicts
        # the rest of its few rows, but they carry no information about its characters.
        is_text = np.array([isinstance(feature, TextFeature) for feature in features])
        can_be_redundant = ~(is_text & [feature.is_identifier_like for feature in features])
        redundancy = compute_redundancy(
            counts, can_be_context & np.outer(can_be_redundant, can_be_redundant)
        )
        redundancy_weights = compute_redundancy_weights(redundancy)
        co_missing = compute_co_missing_correction(counts, redundancy)

        # A feature that non-redundant features predict gets up to twice the weight.
        is_date_derived = np.array([feature.transform.is_date_derived for feature in features])
        can_predict = can_be_context & ~np.outer(is_date_derived, is_date_derived)
        predictiveness = (
            co_missing.association * can_predict * (1 - redundancy) * redundancy_weights
        )
        total_predictiveness = predictiveness.sum(axis=1)
        bonus = total_predictiveness / (total_predictiveness + PREDICTIVENESS_HALF_SATURATION)
        base_weights = np.array([feature.transform.weight for feature in features])
        weights = base_weights * redundancy_weights * np.where(is_text, TEXT_WEIGHT, 1 + bonus)

        # Normalize each feature by its baseline mean, then the mean row distance to 1.
        fitted_components = []
        for i, ground_distance in enumerate(ground_distances):
            bin_weights = co_missing.bin_weights[counts.bin_slices[i]]
            fitted = ground_distance.build_component(redundancy_weights[i], bin_weights)
            fitted_components.append(add_string_distance(features[i], fitted, is_text.sum()))
        components, baseline_means, means = zip(*fitted_components, strict=True)
        factors = weights / np.add(baseline_means, MEAN_DISTANCE_OFFSET)
        factors /= factors @ means or factors.sum()
        scaled_components = [
            component.scale_distances(factor)
            for component, factor in zip(components, factors, strict=True)
        ]
        return LearnedDistances(
            scaled_components,
            weights,
            context_weights,
            redundancy=redundancy,
            predictiveness=predictiveness,
        )

    def _learn_ground_distances(
        self, counts: CooccurrenceCounts, context_weights: FloatArray
    ) -> list[GroundDistance]:
        """Run `max_iter` iterations, each of which updates all features from the previous one."""
        ground_distances = [
            _create_ground_distance(feature, counts.get_marginal_counts(i))
            for i, feature in enumerate(counts.features)
        ]
        is_exact = [
            self.transport == "exact" and not feature.is_ordered for feature in counts.features
        ]
        if any(is_exact):
            validate_transport_cost(counts.features, self.max_iter, context_weights * is_exact)
        profiles = _compute_profiles(counts)
        for iteration in range(self.max_iter):
            weights = BETA * BETA_DECAY**iteration * context_weights
            external_distances = _compute_external_distances(
                counts, profiles, ground_distances, weights, is_exact
            )
            for target, distances in external_distances.items():  # Eq. 8
                ground_distances[target].update_distances(1 - weights[target].sum(), distances)
        return ground_distances


def _create_ground_distance(feature: Feature, marginal_counts: IntArray) -> GroundDistance:
    feature_type = next(base for base in GROUND_DISTANCE_TYPES if isinstance(feature, base))
    return GROUND_DISTANCE_TYPES[feature_type](feature, marginal_counts)


def _build_context_mask(counts: CooccurrenceCounts) -> BoolArray:
    """Flag the (features, features) pairs that are from different columns and have no timeline.

    Learning from a timeline would make later rows differ from the training rows.
    """
    names = np.array([feature.name for feature in counts.features], object)
    is_timeline = np.array([isinstance(feature, TimelineFeature) for feature in counts.features])
    return np.asarray((names[:, None] != names) & np.outer(~is_timeline, ~is_timeline))


def _compute_external_distances(
    counts: CooccurrenceCounts,
    profiles: FloatArray,
    ground_distances: list[GroundDistance],
    weights: FloatArray,
    is_exact: list[bool],
) -> dict[int, FloatArray]:
    """Map each target that has a context to its (bins, bins) weighted sum of Eq. 7 over contexts.

    `weights` is (targets, contexts). `is_exact` flags the contexts that are solved with POT.
    """
    bin_slices = counts.bin_slices
    # The closed-form contexts' flows are stacked, so that one L1 distance sums over all of them.
    contexts = [j for j in np.flatnonzero(weights.any(axis=0)) if not is_exact[j]]
    context_flows = [ground_distances[j].compute_flows(profiles[bin_slices[j]]) for j in contexts]
    flows = np.concatenate([profiles[:0], *context_flows])  # (edges, all bins)
    edge_contexts = np.repeat(contexts, [len(edges) for edges in context_flows]).astype(int)

    distances = {}
    for target in np.flatnonzero(weights.any(axis=1)).tolist():
        edges = np.flatnonzero(weights[target, edge_contexts])
        edge_weights = np.float32(weights[target, edge_contexts[edges]])
        vectors = flows[edges, bin_slices[target]].T * edge_weights
        distances[target] = compute_manhattan_distances(vectors)
        for j in np.flatnonzero(weights[target] * is_exact):
            histograms = profiles[bin_slices[j], bin_slices[target]].astype(float)
            histograms = (histograms / histograms.sum(axis=0)).T
            exact_distances = solve_exact_transport(histograms, ground_distances[j].table)
            distances[target] += weights[target, j] * exact_distances
    return distances


def _compute_profiles(counts: CooccurrenceCounts) -> FloatArray:
    """Compute the (bins, bins) float32 matrix whose entry [y, x] is the smoothed P(y | x)."""
    marginal_counts = counts.matrix.diagonal()
    profiles = counts.matrix.astype(np.float32)
    profiles += PROFILE_PSEUDOCOUNT * marginal_counts[:, None] / counts.row_count
    profiles /= marginal_counts + PROFILE_PSEUDOCOUNT
    for feature, bins in zip(counts.features, counts.bin_slices, strict=True):
        # The infrequent bin is uninformative as a context value, and would dilute the others.
        if feature.has_infrequent_bin and feature.frequent_count:
            profiles[bins.stop - 1] = 0
            profiles[bins] /= profiles[bins].sum(axis=0)
    return profiles
