"""The description of a result that callers supply, and the marker that records it in a target."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

RUN_AT_COLUMN = "run_at"
_MARKER_PATTERN = re.compile(r"rowdist:(\w+):([0-9a-f]{16})(:overlap)?")


class Marker(NamedTuple):
    """The record, in Parquet metadata, a table comment or a constraint name, of a result."""

    kind: str
    key_hash: str
    has_overlap: bool
    """Whether every input column of the model has the name of a result column."""

    def __str__(self) -> str:
        return f"rowdist:{self.kind}:{self.key_hash}" + ":overlap" * self.has_overlap


def parse_marker(text: str | None) -> Marker | None:
    """Return the marker anywhere in `text`, so that a user can extend a table's comment."""
    match = _MARKER_PATTERN.search(text or "")
    return Marker(match[1], match[2], bool(match[3])) if match else None


@dataclass(frozen=True)
class ResultSchema:
    """The columns and key of a result, which determine the targets that it may overwrite."""

    kind: str
    """The name of the task, such as "outliers"."""
    key: tuple[str, ...] = ()
    """The source's key columns. Empty if rows are identified by number."""
    layouts: Sequence[tuple[str, ...]] = ()
    """The column lists that the result may have. There is exactly one after it is computed."""
    released_layouts: Sequence[tuple[str, ...]] = ()
    """The column lists that releases without markers wrote for this kind and key."""
    known_columns: frozenset[str] = frozenset()
    """All columns that results of this kind and key have had."""
    key_columns: Mapping[str, str] = field(default_factory=dict)
    """For each result column that holds a key, the source's column. The row's own key is first."""
    input_columns: tuple[str, ...] = ()
    """The columns that the model was fitted on, once it is fitted."""

    @property
    def marker(self) -> Marker:
        key_hash = hashlib.sha256(json.dumps(self.key).encode()).hexdigest()[:16]
        return Marker(self.kind, key_hash, any(map(self.has_all_inputs, self.layouts)))

    def has_same_columns(self, columns: Sequence[str]) -> bool:
        """Return whether `columns` are this result's, or were before more were added at the end."""
        layout = tuple(columns)
        is_extended = any(current[: len(layout)] == layout for current in self.layouts)
        return layout in self.layouts or (is_extended and layout in self.released_layouts)

    def has_all_inputs(self, columns: Sequence[str]) -> bool:
        """Return whether a table with `columns` could be the one that the model was fitted on."""
        return bool(self.input_columns) and set(self.input_columns) <= set(columns)
