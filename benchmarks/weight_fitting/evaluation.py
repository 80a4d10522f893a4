"""Ranking quality and calibration of the listed cells."""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import rowdist
from weight_fitting.tables import load_table
from weight_fitting.weight_table import override_weights

TOP_COUNT = 20
HIGH_CONFIDENCE = 0.9
CONFIDENCE_BIN_EDGES = [0.05, 0.2, 0.5, 0.7, 0.9, 1]


def list_pipeline_findings(source, weights, output_directory):
    """Return what `TableSignals.list_findings` approximates, from a full run of `mistakes`."""
    table = load_table(source, output_directory)
    with override_weights(weights):
        findings = rowdist.mistakes(table.path).to_frame()
    cells = pd.Index(table.column_names).get_indexer(findings["column"]), findings["row"].to_numpy()
    is_labeled = table.is_labeled[cells]
    return findings["confidence"].to_numpy()[is_labeled], table.is_error[cells][is_labeled]


def measure_ranking(table, confidences, is_error):
    """Return the measures of `table`'s listed cells. Its other cells tie at a confidence of 0."""
    missed_count = table.error_count - is_error.sum()
    unlisted_counts = [missed_count, table.labeled_count - len(is_error) - missed_count]
    average_precision = average_precision_score(
        np.append(is_error, [True, False]),
        np.append(confidences, [0, 0]),
        sample_weight=np.append(np.ones(len(is_error)), unlisted_counts),
    )
    # Cells that tie at the last rank share the remaining ranks.
    ties = pd.Series(is_error, dtype=float).groupby(-confidences).transform("mean").to_numpy()
    top_count = ties[np.argsort(-confidences)[:TOP_COUNT]].sum()
    return {
        "AP": average_precision,
        f"P@{TOP_COUNT}": top_count / TOP_COUNT,
        f"P at {HIGH_CONFIDENCE}": pd.Series(is_error[confidences >= HIGH_CONFIDENCE]).mean(),
    }


def measure_calibration(findings_by_table):
    """Return the mean confidence and the fraction of labeled errors in each confidence bin.

    `findings_by_table` holds (confidences, is_error) pairs. Each table has the same total weight.
    """
    cells = pd.concat(
        pd.DataFrame({"confidence": confidences, "wrong": is_error, "weight": 1 / len(is_error)})
        for confidences, is_error in findings_by_table
        if len(is_error)
    )
    bins = pd.cut(cells["confidence"], CONFIDENCE_BIN_EDGES, right=False).rename("Confidence")
    rows = {
        f"{interval.left:g} to {interval.right:g}": {
            "Cells": len(group),
            "Mean confidence": np.average(group["confidence"], weights=group["weight"]),
            "Fraction wrong": np.average(group["wrong"], weights=group["weight"]),
        }
        for interval, group in cells.groupby(bins.array, observed=True)
    }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("Confidence")
