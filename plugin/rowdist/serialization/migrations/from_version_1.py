"""The migration from format 1 to format 2, which saves what format 1 left to the code.

Type names and keys are those of formats 1 and 2; `from_version_2` lists their current names. The
numeric constants are the ones that the format 1 release had in its code.
"""

import math
from collections.abc import Callable

import numpy as np

from rowdist.serialization.archive import Record, RecordFields

_EMPTY_DRIFT_BASELINE = {"baseline": Record("baseline", {"rows": 0, "watched": []})}


def migrate_record(record: Record) -> Record:
    """Return a format 1 record in format 2. Its nested records are already migrated."""
    if record.type in _MIGRATION_BY_TYPE:
        return _MIGRATION_BY_TYPE[record.type](record.fields)
    return Record(record.type.lower(), record.fields | _ADDED_FIELDS.get(record.type, {}))


def _migrate_column(fields: RecordFields) -> Record:
    """Return a feature with the identity transform: each column had exactly one feature."""
    return Record(fields["kind"], fields | {"aspect": Record("aspect cell", {})})


def _migrate_metric(fields: RecordFields) -> Record:
    """Add source columns with an unknown parse format, and an identity redundancy matrix."""
    features = fields["columns"]
    parse_format = Record("spelling", {"style": "", "unit": "", "last_year": 0})
    defaults = {"spelling": parse_format, "reading": "", "fillers": ()}
    columns = []
    for _, feature in features:
        column_type = None if feature["values"] == (None,) else feature["type"]
        columns.append(Record("column", {"name": feature["name"], "type": column_type} | defaults))
    changes = {
        "columns": columns,
        "features": features,
        "details": fields["workings"],
        "repeats": np.eye(len(columns)),
        "support": fields["association"],
    }
    return Record("metric", fields | changes)


def _migrate_outlier_model(fields: RecordFields) -> Record:
    """Put the reference rows in one shard. Without an explicit `k`, add the default ensemble."""
    rows = fields["reference"]
    cells = rows.fields["cells"]
    row_count = len(cells)
    k = fields["k"] or min(20, max(row_count // 8, 2), row_count - 1)
    shard = Record("shard", {"number": 0, "rows": rows, "positions": np.arange(row_count)})
    landmarks = Record("rows", rows.fields | {"cells": cells[fields["landmarks"]]})
    reference = Record("reference", fields | {"shards": [shard], "landmarks": landmarks, "k": k})
    ensemble = None if fields["k"] else _build_ensemble(fields, row_count)
    return Record("detector", {"reference": reference, "blend": ensemble, "conflict": None})


def _build_ensemble(fields: RecordFields, row_count: int) -> Record:
    """Return format 1's fixed scorers, with the winsorized mean of the k-NN distances."""
    defaults = {"vote": 1, "least_spread": 0.01}
    scorers = [
        Record("view local", defaults | {"vote": 2, "soften": 0.25, "slight": 0.03}),
        Record("view near", defaults),
        *(Record("view wide", defaults | {"one_in": divisor}) for divisor in (16, 4, 1)),
    ]
    distances = np.sort(fields["reach"])
    tail_count = min(math.ceil(0.005 * (row_count - 1)), (row_count - 1) // 2)
    mean = float(distances.clip(distances[tail_count], distances[-1 - tail_count]).mean())
    scorer_set = Record("lens", {"views": scorers, "reach": fields["reach"], "usual_reach": mean})
    return Record("blend", fields | {"lens": scorer_set, "bend": 10})


def _migrate_outliers(fields: RecordFields) -> Record:
    """Add the scored rows. Format 1 saved them only if they were the reference rows."""
    fields = fields | _EMPTY_DRIFT_BASELINE | {"threshold": None}
    if fields["whole"]:
        return Record("outliers", fields | {"rows": None, "kept": None})
    empty_rows = Record("rows", {"cells": np.zeros((0, 0)), "unseen": {}})
    return Record("outliers", fields | {"rows": empty_rows, "kept": np.zeros(0, np.int64)})


def _migrate_grid(fields: RecordFields) -> Record:
    """Add the feature weights, which format 1 derived from each feature's total association."""
    metric = fields["metric"].fields
    strengths = np.sort(metric["association"]).sum(axis=1)
    weights = 1 / (1 + (0.07 * strengths.max() / (strengths + 0.01)) ** 2)
    weights[[column.fields["name"] in metric["user_weights"] for column in metric["columns"]]] = 1
    return Record("grid", fields | {"say": weights})


def _migrate_clusters(fields: RecordFields) -> Record:
    """Add cluster statistics from the bin counts. All three quartiles are set to the median."""
    centroids = fields["centres"].fields
    grid = centroids["grid"].fields
    metric, counts = grid["metric"].fields, centroids["tallies"]
    names = [column.fields["name"] for column in metric["columns"]]
    # (bin_count, cluster_count + 1): features are in name order, and the last column is all rows.
    remaining = np.c_[counts, counts.sum(axis=1)]
    quartiles, split_fractions = np.full((2, len(names), remaining.shape[1], 3), np.nan)
    for i in sorted(range(len(names)), key=names.__getitem__):
        points = grid["points"][i]
        bin_count = 1 + (len(points) or len(metric["parts"][i].fields["table"]))
        feature_counts, remaining = remaining[:bin_count], remaining[bin_count:]
        if len(points):
            fractions = feature_counts[:-1] / np.maximum(feature_counts.sum(axis=0), 1)
            median_bins = [np.searchsorted(pmf.cumsum(), pmf.sum() / 2) for pmf in fractions.T]
            quartiles[i] = np.where(fractions.any(axis=0), points[median_bins], np.nan)[:, None]
            signs = np.sign(points - points[median_bins[-1]])  # relative to the overall median
            split_fractions[i] = fractions.T @ (signs[:, None] == [-1, 0, 1])
    statistics = {
        "counts": counts,
        "quartiles": quartiles,
        "sides": split_fractions,
        "examples": centroids["examples"],
    }
    fields = fields | _EMPTY_DRIFT_BASELINE | {"breakdown": Record("breakdown", statistics)}
    return Record("clusters", fields)


_MIGRATION_BY_TYPE: dict[str, Callable[[RecordFields], Record]] = {
    "Column": _migrate_column,
    "Metric": _migrate_metric,
    "Detector": _migrate_outlier_model,
    "Outliers": _migrate_outliers,
    "Grid": _migrate_grid,
    "Clusters": _migrate_clusters,
}

# For the other types: the keys that format 2 added, with the values that format 1 implied.
_ADDED_FIELDS: dict[str, RecordFields] = {
    "Lookup": {"to_new": None},
    "Scale": {"unreadable": 3.0},
    "Centres": {"by_distance": True, "stabilities": np.zeros(0)},
}
