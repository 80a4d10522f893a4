"""Learned distances between the rows of a table: outliers, mistakes, clusters and similar rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rowdist import demo, plots
    from rowdist.clustering.clusters import Clusters, cluster
    from rowdist.distance.fitting import fit
    from rowdist.distance.metric import Metric
    from rowdist.entity_resolution.neighbors import Neighbors, neighbors
    from rowdist.error_detection.mistakes import Mistakes, mistakes
    from rowdist.loading import load
    from rowdist.outlier_detection.outliers import Outliers, outliers
    from rowdist.reporting.page import report
    from rowdist_sql.errors import RowdistError, RowdistWarning
    from rowdist_sql.readers.sources import table

__all__ = [
    "Clusters",
    "Metric",
    "Mistakes",
    "Neighbors",
    "Outliers",
    "RowdistError",
    "RowdistWarning",
    "cluster",
    "demo",
    "fit",
    "load",
    "mistakes",
    "neighbors",
    "outliers",
    "plots",
    "report",
    "table",
]

# Exports are imported lazily, so that `rowdist --help` does not import numba or pandas.
_EXPORTS_BY_MODULE = {
    "rowdist.distance.fitting": ["fit"],
    "rowdist.loading": ["load"],
    "rowdist.distance.metric": ["Metric"],
    "rowdist.reporting.page": ["report"],
    "rowdist.clustering.clusters": ["Clusters", "cluster"],
    "rowdist.error_detection.mistakes": ["Mistakes", "mistakes"],
    "rowdist.entity_resolution.neighbors": ["Neighbors", "neighbors"],
    "rowdist.outlier_detection.outliers": ["Outliers", "outliers"],
    "rowdist_sql.errors": ["RowdistError", "RowdistWarning"],
    "rowdist_sql.readers.sources": ["table"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module_name, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(import_module(module_name), name)
        if name in __all__:  # a public subpackage
            return import_module(f"rowdist.{name}")
        raise AttributeError(f"module 'rowdist' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
