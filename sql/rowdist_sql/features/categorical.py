"""Categorical features: nominal, ordinal, or free text."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features.base import Feature, UnseenValues, hash_unseen_value, to_python_value
from rowdist_sql.queries import quote_literal
from rowdist_sql.schema.fields import Field


@dataclass(frozen=True, eq=False, kw_only=True)
class CategoricalFeature(Feature):
    """A feature whose encoded cell is its index in `values`, or a negative hash if it is unseen.

    Each frequent category has a bin. Any infrequent categories share the last bin.
    """

    semantic_type = "categorical"
    is_ordered = False

    @cached_property
    def arrow_values(self) -> pa.Array:
        return pa.array(self.values, pa.large_string())

    @property
    def bin_count(self) -> int:
        return self.frequent_count + 1 if self.has_infrequent_bin else self.frequent_count

    @property
    def description(self) -> str:
        if len(self.values) == 1:
            return "constant"
        return f"{self.semantic_type} ({len(self.values):,})"

    @staticmethod
    def get_cell_sql(source: Field) -> str:
        return source.text_sql

    def build_bin_sql(self, cell: str) -> str:
        if not self.frequent_count:
            return "0"
        frequent_values = self.values[: self.frequent_count]
        last_bin = self.bin_count - 1
        # An ENUM cannot hold NULL, so a text longer than any category reserves its index.
        placeholder = "?" * (1 + max(len(value or "") for value in self.values))
        texts = [placeholder if value is None else value for value in frequent_values]
        if any("\0" in text for text in texts):  # a SQL literal cannot hold NUL
            cell = f"hex({cell})"
            texts = [text.encode().hex().upper() for text in texts]
        literals = ", ".join(map(quote_literal, texts))
        # A failing cast takes 100 times longer than the IN test. The cast stays outside the `if`,
        # because it is 10 times slower inside one when the source is a Parquet file.
        frequent_cell = cell
        if self.has_infrequent_bin:
            frequent_cell = f"if({cell} IN (SELECT unnest([{literals}])), {cell}, NULL)"
        code = f"enum_code(try_cast({frequent_cell} AS ENUM({literals})))::INTEGER"
        missing_bin = frequent_values.index(None) if None in frequent_values else last_bin
        return f"coalesce({code}, if({cell} IS NULL, {missing_bin}, {last_bin}))"

    def compute_bin_indices(self, cells: pa.Array) -> IntArray:
        indices = np.asarray(pc.index_in(cells, self.arrow_values[: self.frequent_count]), float)
        return np.asarray(np.fmin(indices, self.bin_count - 1), np.int64)  # NaN is the last bin

    def encode_cells(self, cells: pa.Array, unseen: UnseenValues) -> FloatArray:
        indices = pc.index_in(cells, self.arrow_values)
        if not indices.null_count:
            return np.asarray(indices.to_numpy())
        codes: FloatArray = indices.to_numpy(zero_copy_only=False, writable=True)
        unseen_cells = pc.dictionary_encode(cells.filter(indices.is_null()), null_encoding="encode")
        unseen_texts = unseen_cells.dictionary.to_pylist()
        unseen_codes = [hash_unseen_value(text) for text in unseen_texts]
        unseen.update(zip(unseen_codes, unseen_texts, strict=True))
        codes[np.isnan(codes)] = np.array(unseen_codes)[unseen_cells.indices.to_numpy()]
        return codes

    def _decode_value(self, cell: float, unseen: UnseenValues) -> object:
        text = self.values[int(cell)] if cell >= 0 else unseen.get(cell)
        if text is None or self.type in ("text", "nested", "binary"):
            return text
        try:
            if self.type == "boolean":
                return {"true": True, "false": False}[text]
            is_integer = self.type == "number" and text.lstrip("-").isdigit()
            return int(text) if is_integer else to_python_value(self.type, float(text))
        except (KeyError, ValueError):  # an unseen value need not be of the column's type
            return text

    def list_representative_cells(self) -> FloatArray:
        return np.arange(len(self.values), dtype=float)

    def find_infrequent_cells(self, cells: FloatArray) -> FloatArray:
        is_unseen = cells < 0
        return np.unique(cells[is_unseen | (cells >= self.frequent_count)])

    def compute_frequencies(self, cells: FloatArray) -> FloatArray:
        return np.where(cells >= 0, self.counts[cells.clip(0).astype(int)] / self.row_count, 0)

    def compute_typical_cells(self, cells: FloatArray) -> FloatArray:
        """Return each group's mode, which is the value of its longest run of equal cells."""
        indices = np.arange(cells.shape[1])
        run_starts = np.where(np.diff(cells, prepend=np.nan) != 0, indices, 0)
        offsets_in_run = indices - np.maximum.accumulate(run_starts, axis=1)
        return np.asarray(cells[np.arange(len(cells)), offsets_in_run.argmax(axis=1)])


@dataclass(frozen=True, eq=False, kw_only=True)
class TextFeature(CategoricalFeature):
    """Names, addresses or titles. If they are nearly unique, `frequent_count` is 0."""

    semantic_type = "text"

    @property
    def description(self) -> str:
        return f"text ({len(self.values):,}), compared by spelling"


@dataclass(frozen=True, eq=False, kw_only=True)
class OrdinalFeature(CategoricalFeature):
    """Categories in a declared order. Learners treat their ranks as numbers, one per bin."""

    semantic_type = "ordinal"
    is_ordered = True
