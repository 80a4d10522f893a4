"""Notations and units of a column whose parts (files or sheets) are formatted differently."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from rowdist_sql.arrays import IntArray
from rowdist_sql.errors import RowdistError
from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.parsing.notations import (
    OPPOSITE_CONVENTIONS,
    Notation,
    combine_notations,
)
from rowdist_sql.type_inference.parsing.parse_statistics import (
    MISSING_MARKERS_SQL,
    bind_cell,
    find_matching_cells,
)

Parts = Sequence[tuple[str, int]]
"""The name and the row count of each file or sheet, in order."""

_IS_PRESENT_SQL = f"lower({{cell}}) NOT IN ({MISSING_MARKERS_SQL})"


def combine_part_notations(
    table: Table, name: str, parts: Parts, main_notation: Notation, candidates: Sequence[Notation]
) -> Notation:
    """Return `main_notation` combined with the best of `candidates` for each part.

    A candidate is added if it parses most of a part, and more of it than `main_notation` does.
    Raise RowdistError if two of the combined notations give one cell different values.
    """
    cell_sql = table.fields[name].sql
    conditions = [notation.match_sql for notation in (main_notation, *candidates)]
    present_counts, main_counts, *candidate_counts = _count_by_part(
        table, cell_sql, parts, [_IS_PRESENT_SQL, *conditions]
    )
    # For each notation in use, a part to name in an error message.
    part_names = {main_notation: parts[int(np.argmax(main_counts))][0]}
    for (part_name, _), present_count, main_count, counts in zip(
        parts, present_counts, main_counts, np.transpose(candidate_counts), strict=True
    ):
        if counts.max() <= max(main_count, present_count / 2):
            continue
        best, *tied = (candidates[i] for i in np.flatnonzero(counts == counts.max()).tolist())
        part_names.setdefault(best, part_name)
        for notation in tied:
            if notation.convention == OPPOSITE_CONVENTIONS.get(best.convention):
                part_names.setdefault(notation, part_name)

    for first, second in combinations(part_names, 2):
        if OPPOSITE_CONVENTIONS.get(first.convention) != second.convention:
            continue
        values_differ = (
            f"({first.match_sql}) AND ({second.match_sql}) "
            f"AND ({first.value_sql}) <> ({second.value_sql})"
        )
        if ambiguous := find_matching_cells(table, cell_sql, values_differ).examples:
            setting = "decimal mark" if main_notation.type == "number" else "date order"
            first_part, second_part = part_names[first], part_names[second]
            if first_part == second_part:
                first_part = part_names[main_notation] or first_part
            raise RowdistError(
                f"Column {name!r} has one {setting} in {first_part!r} and another "
                f"in {second_part!r}, so {ambiguous[0]} is ambiguous. Save all the parts "
                "in one format, or read them separately."
            )
    return combine_notations(list(part_names))


def check_part_units(
    table: Table, name: str, parts: Parts, unit: str, is_other_unit_sql: str
) -> None:
    """Raise RowdistError if one part is mostly in `unit` and another mostly in a different one."""
    present_counts, other_unit_counts = _count_by_part(
        table, table.fields[name].sql, parts, [_IS_PRESENT_SQL, is_other_unit_sql]
    )
    has_same_unit = 2 * other_unit_counts < present_counts
    has_other_unit = 2 * other_unit_counts > present_counts
    if has_same_unit.any() and has_other_unit.any():
        expected = f"is in {unit!r}" if unit else "has plain numbers"
        same_unit_part, _ = parts[int(has_same_unit.argmax())]
        other_unit_part, _ = parts[int(has_other_unit.argmax())]
        raise RowdistError(
            f"Column {name!r} {expected} in {same_unit_part!r} but has another unit in "
            f"{other_unit_part!r}. Convert all the parts to one unit, or read them separately."
        )


def _count_by_part(
    table: Table, cell_sql: str, parts: Parts, conditions: Sequence[str]
) -> list[IntArray]:
    """Return for each condition the number of cells that meet it in each part."""
    part_offsets = np.cumsum([0, *(row_count for _, row_count in parts)])
    masks = table.select_expressions(
        [f"coalesce({bind_cell(cell_sql, condition)}, false)" for condition in conditions]
    )
    return [np.diff(np.searchsorted(np.flatnonzero(mask), part_offsets)) for mask in masks.columns]
