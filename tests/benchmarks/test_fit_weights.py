"""The fit of the weight table, on generated signals and on a generated data directory."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import average_precision_score
from weight_fitting.evaluation import list_pipeline_findings, measure_ranking
from weight_fitting.injection import add_constrained_columns, format_cells, inject_errors
from weight_fitting.objective import TrainingTable, fit_held_out_weights, fit_weights
from weight_fitting.signals import TableSignals, iter_table_signals
from weight_fitting.tables import DIRTY, INJECTED, REAL, TableSource, list_sources
from weight_fitting.weight_table import WEIGHTS_PATH, load_starting_weights, write_weights

from rowdist.constraints.weights import WEIGHTS
from rowdist.error_detection.attribution import CellDependencies

STARTING_WEIGHTS = {"strong": 1.0, "weak": 1.0, "unused": 3.0} | {
    name: value for name, value in WEIGHTS.items() if name.startswith(("prior.", "attribution."))
}
CELL_COUNT = 3000


def make_signals(seed, group=DIRTY, true_weights=(1.3, 0.75), completeness=1.0):
    """Return a table so large that its prior is the intercept. A cell has one of two signals."""
    rng = np.random.default_rng(seed)
    values, signal_indices = rng.uniform(3, 14, CELL_COUNT), rng.integers(2, size=CELL_COUNT)
    log_odds = WEIGHTS["prior.intercept"] + values * np.take(true_weights, signal_indices)
    is_error = rng.random(CELL_COUNT) < completeness * expit(log_odds)
    cells, no_cells = np.arange(CELL_COUNT), np.zeros(0, int)
    return TableSignals(
        source=TableSource(group, Path(f"table{seed}.csv")),
        shape=(1, 10**9),
        labeled_count=10**9,
        error_count=is_error.sum(),
        signals=sparse.csr_array(
            (values, (cells, signal_indices)), (CELL_COUNT, len(STARTING_WEIGHTS))
        ),
        cell_indices=cells,
        column_indices=np.zeros(CELL_COUNT, int),
        is_error=is_error,
        is_labeled=np.ones(CELL_COUNT, bool),
        suspect_indices=no_cells,
        max_confidences=np.zeros(0),
        dependencies=CellDependencies(*[no_cells] * len(CellDependencies._fields)),
    )


def prepare_tables(tables):
    return [TrainingTable(table, STARTING_WEIGHTS) for table in tables]


def make_shipments(row_count=400):
    rng = np.random.default_rng(0)
    port_indices = rng.integers(4, size=row_count)
    columns = {
        "port": np.take(["Rotterdam", "Valencia", "Hamburg", "Piraeus"], port_indices),
        "country": np.take(["Netherlands", "Spain", "Germany", "Greece"], port_indices),
        "tons": rng.normal(50 + 20 * port_indices, 3).round(1),
    }
    return add_constrained_columns(pd.DataFrame(columns), rng)


@pytest.mark.parametrize(("group", "completeness"), [(DIRTY, 1.0), (REAL, 0.4)])
def test_fit_recovers_true_weights_from_complete_or_incomplete_labels(group, completeness):
    tables = [make_signals(seed, group, completeness=completeness) for seed in range(3)]
    weights = fit_weights(prepare_tables(tables), STARTING_WEIGHTS, relative_deviation=1)
    assert weights["strong"] == pytest.approx(1.3, abs=0.12)
    assert weights["weak"] == pytest.approx(0.75, abs=0.06)
    assert (weights["unused"], weights["prior.intercept"]) == (3.0, WEIGHTS["prior.intercept"])


def test_penalty_shrinks_toward_the_starting_weights():
    tables = prepare_tables([make_signals(0)])
    weak, strong = (fit_weights(tables, STARTING_WEIGHTS, deviation) for deviation in (1, 0.02))
    assert weak["weak"] < strong["weak"] < 1 < strong["strong"] < weak["strong"]


def test_held_out_table_has_no_influence_on_its_fold():
    tables = [make_signals(seed) for seed in range(3)]
    changed_tables = [make_signals(0, true_weights=(0.6, 1.5)), *tables[1:]]
    original = fit_held_out_weights(prepare_tables(tables), STARTING_WEIGHTS)
    changed = fit_held_out_weights(prepare_tables(changed_tables), STARTING_WEIGHTS)
    assert [a == b for a, b in zip(original, changed, strict=True)] == [True, False, False]


def test_samples_of_one_clean_table_are_held_out_together():
    samples = [
        replace(make_signals(seed), source=TableSource(INJECTED, Path("clean.parquet"), seed))
        for seed in range(2)
    ]
    tables = prepare_tables([*samples, make_signals(2), make_signals(3)])
    folds = fit_held_out_weights(tables, STARTING_WEIGHTS)
    assert folds[0] == folds[1] == fit_weights(tables[3:], STARTING_WEIGHTS)


def test_writing_keeps_the_comments_and_the_starting_weights(tmp_path, monkeypatch):
    path, starting_path = tmp_path / "weights.py", tmp_path / "starting.json"
    source = WEIGHTS_PATH.read_text("utf-8")
    path.write_text(source, "utf-8")
    starting_weights = load_starting_weights(starting_path)
    fitted_weights = {name: value - 0.25 for name, value in starting_weights.items()}
    write_weights(fitted_weights, starting_weights, path, starting_path)

    assert runpy.run_path(str(path))["WEIGHTS"] == fitted_weights
    assert [line.partition("#")[2] for line in path.read_text("utf-8").splitlines()] == [
        line.partition("#")[2] for line in source.splitlines()
    ]
    monkeypatch.setattr("rowdist.constraints.weights.WEIGHTS", fitted_weights | {"new": 2.0})
    assert load_starting_weights(starting_path) == starting_weights | {"new": 2.0}


def test_injector_labels_exactly_the_changed_cells():
    frame = make_shipments()
    cells, is_error = inject_errors(frame, 0.02, np.random.default_rng(1))
    assert (is_error == (cells != format_cells(frame))).all(axis=None)
    assert is_error.mean() == pytest.approx(0.02, rel=0.25)


def test_average_precision_counts_unlisted_cells_as_ties():
    confidences = np.array([0.9, 0.6, 0.6, 0.1, 0, 0, 0, 0])
    is_error = np.array([1, 0, 1, 0, 1, 0, 0, 0], bool)
    table = replace(make_signals(0), labeled_count=8, error_count=3)
    measures = measure_ranking(table, confidences[:4], is_error[:4])
    expected = {"AP": average_precision_score(is_error, confidences), "P@20": 2 / 20, "P at 0.9": 1}
    assert measures == pytest.approx(expected)


@pytest.mark.slow
def test_cached_signals_reproduce_the_confidences_of_mistakes(tmp_path):
    (tmp_path / "dirty").mkdir()
    frame = make_shipments()
    format_cells(frame).to_csv(tmp_path / "dirty" / "ships.clean.csv", index=False)
    cells, _ = inject_errors(frame, 0.025, np.random.default_rng(2))
    cells.to_csv(tmp_path / "dirty" / "ships.dirty.csv", index=False)
    sources, weights = list_sources(tmp_path), dict(WEIGHTS)

    (table,) = iter_table_signals(sources, weights, tmp_path / "cache")
    confidences, is_error = table.list_findings(weights)
    expected, expected_is_error = list_pipeline_findings(sources[0], weights, tmp_path)
    assert is_error.sum() == expected_is_error.sum() > 10
    assert np.sort(confidences) == pytest.approx(np.sort(expected))
