"""The output columns of each task, as the `ResultSchema` that the writers require."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rowdist_sql.writers.result_schema import ResultSchema

Layouts = Sequence[tuple[str, ...]]


class ResultType(NamedTuple):
    """The output columns of one task."""

    layouts: Layouts
    """Each sequence of columns that may follow the key columns."""
    released_layouts: Layouts
    """The layouts of the releases that wrote no ownership marker. These must never change."""
    key_prefixes: tuple[str, ...] = ("",)
    """The column name prefix of each copy of the key. The first copy identifies the row."""


# The names are the result classes' in lower case, and are stored in ownership markers.
RESULT_TYPES = {
    "outliers": ResultType(
        layouts=[("score", "reason"), ("score", "flag", "reason")],
        released_layouts=[("score", "reason"), ("score", "flag", "reason")],
    ),
    "mistakes": ResultType(
        layouts=[("column", "value", "suggestion", "confidence", "evidence", "check")],
        released_layouts=[("column", "value", "suggestion", "confidence", "evidence")],
    ),
    "clusters": ResultType(layouts=[("cluster",)], released_layouts=[("cluster",)]),
    "neighbors": ResultType(
        layouts=[("rank", "distance")],
        released_layouts=[("rank", "distance")],
        key_prefixes=("", "neighbor_"),
    ),
}


def build_result_schema(
    type_name: str,
    key: Sequence[str],
    columns: Sequence[str] = (),
    input_columns: Sequence[str] = (),
) -> ResultSchema:
    """Return the schema of a result whose type is `type_name`, one of RESULT_TYPES.

    `columns` are the result's actual columns, and `input_columns` are the metric's. Omit both to
    validate a target before the result is computed.
    """
    result_type = RESULT_TYPES[type_name]
    identifiers = key or ["row"]
    references = [prefix + name for prefix in result_type.key_prefixes[1:] for name in identifiers]

    def prepend_keys(layout: tuple[str, ...]) -> tuple[str, ...]:
        return (*resolve_key_names(identifiers, [*references, *layout]), *references, *layout)

    layouts = [prepend_keys(layout) for layout in result_type.layouts]
    released_layouts = [prepend_keys(layout) for layout in result_type.released_layouts]
    return ResultSchema(
        kind=type_name,
        key=tuple(key),
        layouts=[tuple(columns)] if columns else layouts,
        released_layouts=released_layouts,
        known_columns=frozenset(columns).union(*layouts, *released_layouts),
        key_columns=dict(zip(columns, [*key] * len(result_type.key_prefixes), strict=False)),
        input_columns=tuple(input_columns),
    )


def resolve_key_names(key: Iterable[str], result_columns: Iterable[str]) -> list[str]:
    """Return the key's output names. One that collides with a result column gets `_key` added."""
    reserved = {name.lower() for name in result_columns}
    return [f"{name}_key" if name.lower() in reserved else name for name in key]
