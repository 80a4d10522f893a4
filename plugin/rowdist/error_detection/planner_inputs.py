"""The part of a fitted Metric from which a conditional model is planned."""

from rowdist.conditional.planning import PlannerInputs
from rowdist.distance.metric import Metric


def build_planner_inputs(metric: Metric) -> PlannerInputs:
    excluded_columns = {name for name, weight in metric.user_weights.items() if not weight}
    return PlannerInputs(metric.encoder, metric.association, excluded_columns)
