"""kmodes adapters, which cluster raw tables with a learned distance."""

from rowdist_integrations.extras import report_missing_extra

with report_missing_extra("kmodes"):
    from rowdist_integrations.kmodes.estimators import KModes, KPrototypes
    from rowdist_integrations.sklearn.clusterer import Clusterer

__all__ = ["Clusterer", "KModes", "KPrototypes"]
