"""Plots of metrics and results. Each function returns a matplotlib Figure."""

from rowdist.plots.metric_plots import relations, values
from rowdist.plots.result_plots import cluster_map, profiles, scores, silhouettes

__all__ = ["cluster_map", "profiles", "relations", "scores", "silhouettes", "values"]
