"""Metrics, outliers, mistakes and clusters for a Spark DataFrame, as docs/spark.md describes."""

from rowdist_integrations.extras import report_missing_extra

with report_missing_extra("spark"):
    from rowdist_integrations.spark.tasks import (
        apply,
        cluster,
        fit,
        list_constraints,
        mistakes,
        outliers,
    )

__all__ = ["apply", "cluster", "fit", "list_constraints", "mistakes", "outliers"]
