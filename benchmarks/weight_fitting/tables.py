"""The labeled tables: real errors, dirty files with clean versions, and injected errors."""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from weight_fitting.injection import add_constrained_columns, inject_errors

REAL, DIRTY, INJECTED = "real", "dirty", "injected"
MISSING_TEXTS = ["", "NA", "N/A", "NULL", "null", "NaN", "nan"]
# The nearly clean tables. They exclude many/midwest_survey, whose typed answers have hundreds of
# true spelling variants, and mixed/portal_rodents, which shares rows with a table of `real`.
CLEAN_TABLE_NAMES = {
    "business": "cards superstore",
    "many": "aircraft ames bird_strikes coffee diabetes_130 fifa18 hotel_rates pokemon "
    "videogame_sales",
    "mixed": "adult airbnb autos bank_marketing cars93 credit_data hawks kershaw_pitches "
    "orange_juice penguins professors telco_churn titanic",
}
# (maximum cell count, error rate, whether constrained columns are added) of each table's samples
SAMPLE_SPECIFICATIONS = [(120_000, 5e-4, False), (20_000, 2e-3, True)]


class TableSource(NamedTuple):
    group: str
    path: Path
    sample_index: int = 0
    """For INJECTED: an index into SAMPLE_SPECIFICATIONS."""

    @property
    def name(self):
        return self.path.name.split(".")[0]

    @property
    def file_stem(self):
        return f"{self.group}-{self.name}-{self.sample_index}"


class LabeledTable(NamedTuple):
    path: Path
    """The CSV file to check."""
    column_names: list[str]
    is_error: np.ndarray
    """Of shape (columns, rows)."""
    is_labeled: np.ndarray
    """Of the same shape. A cell that is not labeled counts in no loss and no measure."""


def list_sources(data_directory):
    """Return a TableSource for each labeled table and sample that `data_directory` provides."""
    clean_paths = [
        path
        for directory, names in CLEAN_TABLE_NAMES.items()
        for path in data_directory.glob(f"{directory}/*.parquet")
        if path.stem in names.split()
    ]
    return [
        *(TableSource(REAL, path) for path in sorted(data_directory.glob("real/*.csv.gz"))),
        *(TableSource(DIRTY, path) for path in sorted(data_directory.glob("dirty/*.dirty.csv"))),
        *(
            TableSource(INJECTED, path, sample_index)
            for path in sorted(clean_paths)
            for sample_index in range(len(SAMPLE_SPECIFICATIONS))
        ),
    ]


def load_table(source, output_directory):
    """Return the LabeledTable of `source`. An injected sample is written to `output_directory`."""
    path = source.path
    if source.group == INJECTED:
        cells, is_error = _draw_injected_sample(source)
        path = output_directory / f"{source.file_stem}.csv"
        cells.to_csv(path, index=False)
    elif source.group == DIRTY:
        cells = _read_cells(path)
        is_error = (cells != _read_cells(path.with_name(f"{source.name}.clean.csv"))).to_numpy()
    else:
        cells = _read_cells(path)
        corrections = _read_cells(path.with_name(f"{source.name}.corrections.csv"))
        is_error = np.zeros(cells.shape, bool)
        column_indices = cells.columns.get_indexer(corrections["column"])
        is_error[corrections["row"].astype(int), column_indices] = True
    is_labeled = np.ones(cells.shape, bool)
    if source.group == REAL:  # the corrections do not cover missing cells
        is_labeled = ~cells.apply(lambda column: column.str.strip().isin(MISSING_TEXTS)).to_numpy()
    return LabeledTable(path, list(cells), (is_error & is_labeled).T, is_labeled.T)


def _read_cells(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def _draw_injected_sample(source):
    max_cell_count, error_rate, has_added_columns = SAMPLE_SPECIFICATIONS[source.sample_index]
    rng = np.random.default_rng(zlib.crc32(source.file_stem.encode()))
    frame = pd.read_parquet(source.path)
    row_count = min(len(frame), max_cell_count // frame.shape[1])
    sample = frame.sample(row_count, random_state=rng, ignore_index=True)
    if has_added_columns:
        sample = add_constrained_columns(sample, rng)
    return inject_errors(sample, error_rate, rng, set(sample) - set(frame))
