"""A labeled table's sparse signals, from which its confidences follow for any weights."""

import hashlib
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import expit

import rowdist
import rowdist_sql
from rowdist.distance.fitting import resolve_metric
from rowdist.error_detection.attribution import CellDependencies, attribute_errors
from rowdist.error_detection.error_model import MAX_CONFIDENCE, MIN_CONFIDENCE, fit_error_model
from rowdist.error_detection.identifier_formats import iter_identifier_violations
from rowdist.error_detection.priors import MIN_EVIDENCE, estimate_prior_log_odds
from rowdist_sql.aggregation.engine import open_engine
from weight_fitting.tables import TableSource, load_table
from weight_fitting.weight_table import override_weights

EVIDENCE_MARGIN_FACTOR = 1.3  # a cell is kept if weights that differ by this factor could list it
UNCACHED_MODULE_NAMES = {"weights.py", "priors.py", "attribution.py"}  # they run for each trial


@dataclass(frozen=True, eq=False)
class TableSignals:
    """The cells of a table that have evidence. Weights are vectors in the order of their table."""

    source: TableSource
    shape: tuple[int, int]
    """(columns that the metric uses, rows)."""
    labeled_count: int
    error_count: int
    """These two include the cells with no evidence."""
    signals: sparse.csr_array
    """Of shape (violations, weights)."""
    cell_indices: np.ndarray
    """For each violation: an index into the arrays below, which have one element per cell."""
    column_indices: np.ndarray
    """-1 for an identifier column, which the metric does not use."""
    is_error: np.ndarray
    is_labeled: np.ndarray
    suspect_indices: np.ndarray
    """The cells to which `dependencies` refers."""
    dependencies: CellDependencies
    max_confidences: np.ndarray
    """For each suspect cell: the bound that its finding sets."""

    def compute_evidence(self, weights):
        weighted_sums = self.signals @ np.fromiter(weights.values(), float)
        return np.bincount(self.cell_indices, np.maximum(weighted_sums, 0), len(self.is_error))

    def compute_priors(self, evidence, weights):
        """Return each cell's prior log odds."""
        is_counted = (evidence > MIN_EVIDENCE) & (self.column_indices >= 0)
        priors = estimate_prior_log_odds(
            self.column_indices[is_counted], evidence[is_counted], self.shape, weights
        )
        return np.append(priors, priors.min())[self.column_indices]

    def compute_probabilities(self, evidence, priors, weights):
        """Return each cell's probability of being erroneous, after attribution."""
        probabilities, suspects = expit(evidence + priors), self.suspect_indices
        probabilities[suspects] = attribute_errors(
            evidence[suspects], priors[suspects], self.dependencies, weights
        )
        bounds = self.max_confidences / MAX_CONFIDENCE
        probabilities[suspects] = np.minimum(probabilities[suspects], bounds)
        return probabilities

    def list_findings(self, weights):
        """Return the confidence and the label of each labeled cell that `mistakes` would list.

        Unlike in `mistakes`, the dependencies between cells are those of the starting weights.
        """
        evidence = self.compute_evidence(weights)
        priors = self.compute_priors(evidence, weights)
        confidences = MAX_CONFIDENCE * self.compute_probabilities(evidence, priors, weights)
        is_listed = (confidences >= MIN_CONFIDENCE) & (evidence > MIN_EVIDENCE) & self.is_labeled
        return confidences[is_listed], self.is_error[is_listed]


def iter_table_signals(sources, starting_weights, cache_directory):
    """Yield each source's TableSignals, extracting those that `cache_directory` lacks."""
    cache_directory = cache_directory / _hash_extraction_inputs(starting_weights)
    cache_directory.mkdir(parents=True, exist_ok=True)
    for source in sources:
        path = cache_directory / f"{source.file_stem}.pickle"
        if not path.exists():
            with override_weights(starting_weights):
                table = load_table(source, cache_directory)
                path.write_bytes(pickle.dumps(_extract_signals(source, table, starting_weights)))
        yield pickle.loads(path.read_bytes())


def _hash_extraction_inputs(starting_weights):
    """Hash `starting_weights` and the source files that determine the signals."""
    checksum = hashlib.sha256(repr(starting_weights).encode())
    paths = [Path(__file__).with_stem(stem) for stem in ("injection", "tables", "signals")]
    for package in (rowdist, rowdist_sql):
        paths += sorted(Path(package.__file__).parent.rglob("*.py"))
    for path in paths:
        if path.name not in UNCACHED_MODULE_NAMES:
            checksum.update(path.read_bytes())
    return checksum.hexdigest()[:16]


def _extract_signals(source, table, weights):
    row_count = table.is_error.shape[1]
    with open_engine(table.path) as engine:
        model, batch, evidence = fit_error_model(resolve_metric(engine, None), engine, seed=0)
        if len(batch.rows) != row_count:
            raise ValueError(f"{len(batch.rows)} of the {row_count} rows of {table.path} were fit.")
        matrices, cell_ids = [], []
        for name, row_indices, violations in _iter_violations(model, batch, engine.table):
            matrix = np.zeros((len(row_indices), len(violations.signals)))
            for i, values in enumerate(violations.signals.values()):
                matrix[:, i] = values
            is_nonzero = matrix.any(axis=1)
            weight_indices = [list(weights).index(name) for name in violations.signals]
            selector = sparse.eye_array(len(weights), format="csr")[weight_indices]
            matrices.append(sparse.csr_array(matrix[is_nonzero]) @ selector)
            cell_ids.append(table.column_names.index(name) * row_count + row_indices[is_nonzero])
    signals = sparse.vstack([sparse.csr_array((0, len(weights))), *matrices], format="csr")
    cell_ids = np.concatenate([np.zeros(0, int), *cell_ids])

    # Positive terms are scaled up and negative ones down, to keep any cell that a fit could list.
    vector = np.fromiter(weights.values(), float)
    bounds = np.maximum(signals @ (vector * EVIDENCE_MARGIN_FACTOR ** np.sign(vector)), 0)
    is_selected = np.bincount(cell_ids, bounds)[cell_ids] > MIN_EVIDENCE
    selected_ids, cell_indices = np.unique(cell_ids[is_selected], return_inverse=True)

    table_columns = np.array([table.column_names.index(n) for n in model.metric.encoder.names])
    model_columns = np.full(len(table.column_names), -1)
    model_columns[table_columns] = np.arange(len(table_columns))
    suspects = model.find_suspect_cells(batch.rows, evidence)
    suspect_ids = table_columns[suspects.column_indices] * row_count + suspects.row_indices
    return TableSignals(
        source=source,
        shape=evidence.shape,
        labeled_count=int(table.is_labeled.sum()),
        error_count=int(table.is_error.sum()),
        signals=signals[is_selected],
        cell_indices=cell_indices,
        column_indices=model_columns[selected_ids // row_count],
        is_error=table.is_error.ravel()[selected_ids],
        is_labeled=table.is_labeled.ravel()[selected_ids],
        suspect_indices=np.searchsorted(selected_ids, suspect_ids),
        dependencies=suspects.dependencies,
        max_confidences=np.array([finding.max_confidence for finding in suspects.findings]),
    )


def _iter_violations(model, batch, table):
    """Yield (column name, row indices in the table, Violations) for every constraint of `model`."""
    encoder, all_rows = model.metric.encoder, np.arange(len(batch.rows))
    for block, _, violations in model.constraint_set.iter_violations(encoder, batch.rows):
        column_name = encoder.names[encoder.get_column_index(violations.feature_index)]
        yield column_name, all_rows[block][violations.row_indices], violations
    for constraint, violations in iter_identifier_violations(model.identifier_formats, table):
        yield constraint.column_name, all_rows[violations.row_indices], violations
