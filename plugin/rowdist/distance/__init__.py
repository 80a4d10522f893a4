"""The learned row distance: the fitted Metric, its components, its index and its learners."""
