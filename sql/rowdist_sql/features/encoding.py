"""The `TableEncoder`, which converts any table with a fit's columns to encoded rows."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from rowdist_sql.arrays import FloatArray, IntArray, build_slices
from rowdist_sql.errors import emit_warnings
from rowdist_sql.features import Feature, NumericFeature, UnseenValues
from rowdist_sql.features.columns import Column
from rowdist_sql.features.encoded_rows import EncodedBatch, EncodedRows
from rowdist_sql.features.field_resolution import resolve_fitted_fields
from rowdist_sql.features.numeric import encode_unparseable
from rowdist_sql.readers.sources import Data, open_source
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.table import Table


class RowProvider(Protocol):
    """The part of `aggregation.engine.Engine` that the encoder uses."""

    @property
    def row_count(self) -> int: ...

    def prepare_columns(self, names: Sequence[str]) -> None: ...

    def collect_rows(self, names: Sequence[str], positions: IntArray | None = None) -> Table: ...


@dataclass(frozen=True, eq=False)
class TableEncoder:
    """The columns and features of a fit, which define the encoding of every later table."""

    columns: list[Column]
    features: list[Feature]
    """Grouped by column, in the order of `columns`. A column's first is its primary feature."""
    reported_notes: list[str]
    """Warnings that the fit already emitted, which `scan_batches` does not repeat."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def feature_ranges(self) -> list[range]:
        """For each column, the indices of its features."""
        feature_counts = Counter(feature.name for feature in self.features).values()
        return [range(span.start, span.stop) for span in build_slices(feature_counts)]

    @cached_property
    def primary_indices(self) -> list[int]:
        """For each column, the index of its primary feature."""
        return [indices.start for indices in self.feature_ranges]

    @property
    def primary_features(self) -> list[Feature]:
        return [self.features[index] for index in self.primary_indices]

    @property
    def unique_text_columns(self) -> list[str]:
        """The text columns with no frequent category, which are compared by n-grams alone."""
        return [
            feature.name
            for feature in self.features
            if feature.values and not feature.frequent_count
        ]

    def get_column_index(self, feature_index: int) -> int:
        return bisect_right(self.primary_indices, feature_index) - 1

    def reduce_to_columns(self, feature_matrix: FloatArray) -> FloatArray:
        """Reduce (features, features) to (columns, columns) by maximum, with a zero diagonal."""
        starts = self.primary_indices
        column_matrix = np.maximum.reduceat(np.maximum.reduceat(feature_matrix, starts), starts, 1)
        np.fill_diagonal(column_matrix, 0)
        return column_matrix

    def encode_rows(self, data: Data | EncodedRows) -> EncodedRows:
        """Encode all rows of `data` in memory. Rows that are already encoded pass through."""
        return EncodedRows.concatenate_rows(self.encode_batches(data))

    def encode_batches(self, data: Data | EncodedRows) -> Iterator[EncodedRows]:
        """Yield the result of `encode_rows` in batches of bounded size."""
        if isinstance(data, EncodedRows):
            yield data
            return
        with open_source(data) as source, source.open_snapshot() as table:
            yield from (batch.rows for batch in self._scan_table(table.infer_types(self.names)))

    def decode_value(self, column_index: int, cells: FloatArray, unseen: UnseenValues) -> Any:
        """Return one column's value from the encoded row `cells`, or None if it is missing."""
        values = (
            self.features[index].decode_cell(cells[index], unseen)
            for index in self.feature_ranges[column_index]
            if self.features[index].transform.preserves_value
        )
        return next((value for value in values if value is not None), None)

    def scan_batches(
        self,
        engine: RowProvider,
        positions: IntArray | None = None,
        *,
        include_keys: bool = False,
        include_raw_text: bool = False,
    ) -> Iterator[EncodedBatch]:
        """Encode all rows, or those at the sorted `positions`, and warn of unparseable cells.

        `include_keys` and `include_raw_text` are passed to `read_batches`.
        """
        engine.prepare_columns(self.names)
        table = engine.collect_rows(self.names, positions)
        is_complete = positions is None or len(positions) == engine.row_count
        return self._scan_table(
            table,
            is_complete=is_complete,
            include_keys=include_keys,
            include_raw_text=include_raw_text,
        )

    def _scan_table(
        self,
        table: Table,
        *,
        is_complete: bool = True,
        include_keys: bool = False,
        include_raw_text: bool = False,
    ) -> Iterator[EncodedBatch]:
        fields = self.resolve_fields(table)
        notes = []
        if is_complete:  # notes cite row numbers, which would be wrong for a subset
            notes = [*table.notes, *(field.note for field in fields.values() if field.note)]
            notes = [note for note in notes if note not in self.reported_notes]
            emit_warnings(notes)
        batches = self.read_batches(
            table, fields, include_keys=include_keys, include_raw_text=include_raw_text
        )
        return (
            batch._replace(notes=list(dict.fromkeys([*notes, *batch.notes]))) for batch in batches
        )

    def resolve_fields(self, table: Table) -> dict[str, Field]:
        """Return the fields of `table`, with the types and parse formats of the fit."""
        return resolve_fitted_fields(table, self.columns, self.primary_features)

    def read_batches(
        self,
        table: Table,
        fields: dict[str, Field],
        *,
        include_keys: bool = False,
        include_raw_text: bool = False,
    ) -> Iterator[EncodedBatch]:
        """Stream encoded rows, optionally with their keys and their unparsed text."""
        feature_sql = [build_feature_sql(feature, fields) for feature in self.features]
        unparseable_sql = {
            i: fields[feature.name].unparseable_sql
            for i, feature in enumerate(self.features)
            if isinstance(feature, NumericFeature)
            and feature.transform.preserves_value
            and fields[feature.name].unparseable_sql
        }
        key_sql = table.key if include_keys else {}
        raw_text_sql = {
            name: field.raw_text_sql
            for name, field in fields.items()
            if include_raw_text and field.raw_text_sql and field.type != "text"
        }
        expressions = [
            *feature_sql,
            *unparseable_sql.values(),
            *key_sql.values(),
            *raw_text_sql.values(),
        ]
        notes = [field.note for field in fields.values() if field.unparseable_sql]
        for batch in table.iter_batches(expressions):
            arrays = iter(batch)  # consumed in the order of `expressions`
            rows = EncodedRows(np.empty((len(batch[0]), len(self.features)), order="F"))
            for i, feature in enumerate(self.features):
                rows.cells[:, i] = feature.encode_cells(next(arrays), rows.unseen)
            for i in unparseable_sql:
                texts = next(arrays)
                codes = encode_unparseable(texts.drop_null().to_pylist(), rows.unseen)
                rows.cells[np.asarray(texts.is_valid()), i] = codes
            keys = _take_columns(arrays, list(key_sql))
            raw_texts = _take_columns(arrays, list(raw_text_sql))
            yield EncodedBatch(rows, keys, notes, raw_texts)


def build_feature_sql(feature: Feature, fields: dict[str, Field]) -> str:
    """Return the DuckDB expression that selects the cells of `feature`."""
    return feature.get_cell_sql(feature.transform.derive_field(fields[feature.name], fields))


def _take_columns(arrays: Iterator[pa.Array], names: list[str]) -> pa.Table | None:
    """Consume one of `arrays` per name and return them as a table, or None without `names`."""
    return pa.table([next(arrays) for _ in names], names) if names else None
