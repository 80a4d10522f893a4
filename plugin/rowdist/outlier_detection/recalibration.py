"""Recalibration of an outlier model that was saved without the weights of its constraints."""

from dataclasses import replace

import numpy as np

from rowdist.outlier_detection.outlier_model import OutlierModel
from rowdist.outlier_detection.scoring_job import CALIBRATION_SAMPLE_SIZE
from rowdist_sql.aggregation.sampling import draw_rows
from rowdist_sql.features.encoded_rows import EncodedRows

# A baseline of format 2 is this fraction of this quantile of its column's evidence.
FORMAT_2_BASELINE_FRACTION = 0.6
FORMAT_2_BASELINE_QUANTILE = 0.99


def recalibrate_baselines(model: OutlierModel) -> OutlierModel:
    """Return a `model` of format 2 with baselines for the current weights, and any other as it is.

    Each column's excess evidence at the baseline's quantile stays what it was in the fit, so the
    stored threshold keeps flagging about the same fraction of rows.
    """
    stored = model.inconsistency_model
    if stored is None or stored.constraint_set.fitted_weights:
        return model
    encoder = model.reference.metric.encoder
    shards = model.reference.shards
    assert isinstance(shards, list)
    rows = EncodedRows.concatenate_rows(shard.rows for shard in shards)
    sample = draw_rows(rows, encoder.features, CALIBRATION_SAMPLE_SIZE)
    evidence = stored.constraint_set.compute_evidence(encoder, sample)
    quantiles = np.quantile(evidence, FORMAT_2_BASELINE_QUANTILE, axis=1, method="lower")
    excess = stored.baseline_evidence * (1 / FORMAT_2_BASELINE_FRACTION - 1)
    baselines = np.where(np.isinf(excess), np.inf, np.maximum(quantiles - excess, 0))
    constraint_set = replace(stored.constraint_set, fitted_weights=stored.constraint_set.weights)
    inconsistency = replace(stored, constraint_set=constraint_set, baseline_evidence=baselines)
    return replace(model, inconsistency_model=inconsistency)
