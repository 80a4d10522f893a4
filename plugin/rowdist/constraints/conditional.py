"""The `conditional` check: a value that is improbable given the other cells of its row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rowdist.conditional.backoff import BackoffLevel, ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.estimation import (
    MARGIN_PSEUDOCOUNT,
    compute_competitor_similarities,
    estimate_probabilities,
)
from rowdist.conditional.peer_groups import PeerGroup
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.variables import CategoricalVariable, describe_predictors
from rowdist.constraints import proximity
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.distribution_constraint import DistributionConstraint
from rowdist.constraints.learning import LearningContext
from rowdist.kernels.group_counts import UNSEEN_CODE
from rowdist_sql.arrays import FloatArray, IntArray

MAJORITY_FRACTION = 0.5  # a suggested value must occur in more than this fraction of the peers
MIN_MARGIN = 0.1  # at which a value counts as outnumbered
SATURATING_MARGIN = 0.3  # at which it counts as fully outnumbered
MAIN_CATEGORY_FRACTION = 0.1  # of the rows
MIN_ERROR_REDUCTION = 0.2  # required of a level before its modal number is treated as a rule

FindingCache = dict[tuple[BackoffLevel, int], Finding]
"""By level, and the key of the suggested value in it."""


def suggest_majority_value(
    groups: list[PeerGroup], distribution: ConditionalDistribution, cache: FindingCache
) -> Finding | None:
    """Suggest the competing value of the highest-margin group in which it is the majority."""

    def compute_margin(group: PeerGroup) -> float:
        lead = (group.competitor_count - group.match_count) / (
            group.peer_count + MARGIN_PSEUDOCOUNT
        )
        return lead * distribution.compute_error_reduction(group.level)

    candidates = [
        group for group in groups if group.competitor_count > MAJORITY_FRACTION * group.peer_count
    ]
    if not candidates:
        return None
    group = max(candidates, key=compute_margin)
    # Many cells share a group, and formatting is slow.
    cache_key = group.level, group.key - group.target_code + group.competitor_code
    if cache_key not in cache:
        claim = distribution.target.describe_code(group.encoder, group.competitor_code)
        condition, excluded_count = "", 0
        blank_count = group.count_rows_between(0, UNSEEN_CODE - 1)
        if group.competitor_count <= blank_count:
            name = group.encoder.features[distribution.target.feature_indices[0]].name
            condition, excluded_count = f"a usable {name}", blank_count
        cache[cache_key] = Finding(
            group.describe_count(group.competitor_count, claim, condition, excluded_count),
            distribution.target.decode_value(group.encoder, group.competitor_code),
            group.predictor_feature_indices,
        )
    return cache[cache_key]


def select_max_surprisal_group(groups: list[PeerGroup]) -> PeerGroup:
    """Return the group in which the cell's value is least frequent."""
    return max(groups, key=lambda group: group.peer_count / (group.match_count + 1))


@dataclass(frozen=True, eq=False)
class ConditionalConstraint(DistributionConstraint):
    """A value is not much rarer in its groups than overall, nor outnumbered there."""

    check = Check.CONDITIONAL

    def describe_rule(self, batch: BatchContext) -> str:
        distribution = self.get_distribution(batch)
        if distribution.determining_levels:
            return ""  # the dependency is the rule
        hierarchies = distribution.hierarchies
        predictors = [predictor for hierarchy in hierarchies for predictor in hierarchy.predictors]
        names = describe_predictors(batch.encoder, predictors)
        return f"{self.get_column_name(batch)} is typical of the rows with its {names}"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        distribution = self.get_distribution(batch)
        codes = batch.get_codes(distribution.target)
        estimate = estimate_probabilities(batch, distribution)
        ratios = estimate.marginal_probability / estimate.conditional_probability
        # Where a dependency applies, it either confirms the value or reports it.
        is_scored = (codes >= UNSEEN_CODE) & ~estimate.is_determined
        row_indices = np.flatnonzero(is_scored & ((ratios > 1) | (estimate.margin > 0)))
        margins, surprisals = estimate.margin[row_indices], np.log(ratios[row_indices].clip(1))
        is_outnumbered = margins > MIN_MARGIN
        similarities = np.zeros(len(row_indices))
        minority_rows = row_indices[is_outnumbered]
        similarities[is_outnumbered] = compute_competitor_similarities(
            batch, distribution, minority_rows, estimate.competitor_code[minority_rows]
        )
        saturated_margins = np.minimum(margins / SATURATING_MARGIN, 1)
        # A wrong value is a frequent one, or a variant of the right one. Any other is only rare.
        commonness = _compute_commonness(distribution, codes[row_indices])
        plausibility = np.maximum(commonness, similarities)
        signals = {
            "conditional.margin": plausibility * -np.log1p(-margins),
            "conditional.similarity": saturated_margins * similarities,
            "conditional.corroboration": estimate.corroboration[row_indices],
        }
        if isinstance(distribution.target, CategoricalVariable):
            # A category that occurs once cannot have a match in any group.
            is_repeated = distribution.value_counts[codes[row_indices]] > 1
            signals["conditional.surprisal"] = plausibility * surprisals * is_repeated
            signals["conditional.weak_surprisal"] = plausibility * surprisals * ~is_repeated
            # Repeated errors have no surprisal, since they match each other.
            # A main category of the column is a valid minority in many groups, though.
            marginals = estimate.marginal_probability[row_indices]
            specificity = np.maximum(1 - marginals / MAIN_CATEGORY_FRACTION, similarities)
            signals["conditional.outnumbered"] = (
                plausibility * specificity * saturated_margins * np.exp(-surprisals / 2)
            )
        else:
            error_reduction = _compute_max_error_reduction(distribution)
            signals["conditional.weak_surprisal"] = (
                plausibility * error_reduction * surprisals * is_outnumbered
            )
        yield Violations(self.get_feature_index(batch), row_indices, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        distribution = self.get_distribution(batch)
        target = distribution.target
        cache: FindingCache = {}
        groups_by_row = batch.list_peer_groups(distribution, row_indices)
        for row_index, (marginal_group, *groups) in zip(row_indices, groups_by_row, strict=True):
            if finding := suggest_majority_value(groups, distribution, cache):
                yield finding
                continue
            group = select_max_surprisal_group(groups or [marginal_group])
            code = group.target_code
            if code == UNSEEN_CODE:
                count = 0
                claim = batch.describe_cell(target.feature_indices[0], row_index)
                is_single_value = True
            else:
                count = group.count_rows_between(code, code)
                claim = target.describe_code(batch.encoder, code)
                is_single_value = target.decode_value(batch.encoder, code) is not None
            after_value = group.describe_count(count, "that") if is_single_value else ""
            yield Finding(
                group.describe_count(count, claim),
                supporting_feature_indices=group.predictor_feature_indices,
                explanation_after_value=after_value,
            )


def _compute_commonness(distribution: ConditionalDistribution, codes: IntArray) -> FloatArray:
    """Return the fraction of mispredicted rows that values as rare as each of `codes` make up."""
    counts = np.sort(distribution.value_counts)
    rare_counts = np.cumsum(counts)[counts.searchsorted(distribution.value_counts, "right") - 1]
    levels = (level for hierarchy in distribution.hierarchies for level in hierarchy.levels)
    accuracy = max(level.accuracy for level in levels)
    fractions = rare_counts / ((1 - accuracy) * distribution.present_count)
    return np.asarray(np.sqrt(fractions.clip(max=1))[codes])


def _compute_max_error_reduction(distribution: ConditionalDistribution) -> float:
    return max(
        distribution.compute_error_reduction(level)
        for hierarchy in distribution.conditioned_hierarchies
        for level in hierarchy.levels
    )


def learn_constraints(context: LearningContext) -> Iterator[Constraint]:
    """Learn each column's rule of nearness, and its conditional model unless that is redundant."""
    proximity_by_index = {c.distribution_index: c for c in proximity.learn_constraints(context)}
    yield from proximity_by_index.values()
    for plan in context.plans:
        if nearness := proximity_by_index.get(plan.value_index):
            hierarchies = context.sample.distributions[plan.value_index].hierarchies
            predictors = max(hierarchies, key=lambda hierarchy: hierarchy.weight).predictors
            # Bins of the same coordinates only add false alarms along the boundaries.
            if all(p.feature_indices[0] in nearness.coordinate_indices for p in predictors):
                continue
        yield from _learn_column(context, plan)


def _learn_column(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    distribution = context.sample.distributions[plan.value_index]
    if distribution.conditioned_hierarchies and (
        plan.is_categorical or _compute_max_error_reduction(distribution) >= MIN_ERROR_REDUCTION
    ):
        # A violation is a value that no peer has, in a finest group with a majority value.
        finest_level = distribution.hierarchies[0].levels[-1]
        _, row_counts, statistics = finest_level.compute_training_statistics()
        is_violation = (statistics.match_counts == 0) & (
            statistics.competitor_counts > MAJORITY_FRACTION * (statistics.peer_counts + 1)
        )
        violation_count = int(row_counts[is_violation].sum())
        yield ConditionalConstraint(
            plan.value_index,
            support=distribution.present_count - violation_count,
            violation_count=violation_count,
        )
