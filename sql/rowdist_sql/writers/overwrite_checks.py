"""The rule for every write: modify only an earlier result of the same kind and key.

Column names cannot prove that rowdist wrote a target, so the proof is the target's marker.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rowdist_sql.connections.locations import FilePath, split_glob_path, to_local_path
from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers.result_schema import RUN_AT_COLUMN, Marker, ResultSchema


class TableTarget(NamedTuple):
    """A request to write the table `name`, with the result's provenance and schema."""

    name: str
    replace: bool
    provenance: Provenance
    schema: ResultSchema
    append: bool = False


class ExistingTable(NamedTuple):
    """The table or view that is found under a target's name."""

    name: str
    columns: Sequence[str]
    marker: Marker | None
    is_view: bool
    dependents: Sequence[str] = ()
    """The database objects that dropping the table would break or drop too."""


def validate_file_target(
    target: FilePath,
    provenance: Provenance,
    description: str,
    is_earlier_output: Callable[[Path], bool],
) -> Path:
    """Return the path of `target`, unless it holds anything but an earlier output.

    `is_earlier_output` recognizes such an output, and `description` names it in the error.
    """
    path = check_not_source(target, provenance)
    if has_content(path) and not is_earlier_output(path):
        raise _build_foreign_target_error(str(path), description)
    return path


def check_not_source(target: FilePath, provenance: Provenance) -> Path:
    """Return the path of `target`, unless it belongs to the source or to the source of the fit."""
    path = to_local_path(target)
    validate_output_directory(path)
    for source in (ancestor.location for ancestor in provenance.list_lineage()):
        if not isinstance(source, Path):
            continue
        if _is_partition_path(path.resolve(), source):
            raise RowdistError(
                f"{str(path)!r} would be read as a part of the source. Choose a path outside it."
            )
        if path.exists() and source.exists() and source.samefile(path):
            raise _build_source_error(str(path))
    return path


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _is_partition_path(path: Path, source: Path) -> bool:
    """Return whether the directory or glob pattern `source` would include the file `path`."""
    glob = split_glob_path(source)
    if not glob or not path.is_relative_to(glob[0].resolve()):
        return False
    directory, pattern_text = glob
    relative, pattern = path.relative_to(directory.resolve()), Path(pattern_text)
    if "**" in pattern.parts:
        return relative.match(pattern.name)
    return len(relative.parts) == len(pattern.parts) and relative.match(pattern_text)


def validate_output_directory(path: Path) -> None:
    """Raise unless the parent of `path` is writable and `path` is absent or a regular file."""
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise RowdistError(
            f"No directory {str(path.parent)!r} to write in. Create it, or choose another path."
        )
    if path.exists() and not path.is_file():
        raise RowdistError(f"{str(path)!r} is not a regular file. Choose another name.")


def check_result_file(
    name: str,
    columns: Sequence[str],
    marker: Marker | None,
    schema: ResultSchema,
    provenance: Provenance,
    *,
    replace: bool,
) -> None:
    """Raise unless the existing file `name`, with `columns` and `marker`, may be replaced."""
    if marker:
        _check_marked(name, columns, marker, schema)
    elif not schema.has_same_columns(columns):
        raise _build_foreign_target_error(name, "a file with the columns of these results")
    _check_not_fit_input(name, columns, marker, schema, provenance)
    if not (marker or replace):
        raise RowdistError(
            f"File {name!r} exists, and nothing in it shows that rowdist wrote it. "
            "Choose another name, or replace it (replace=True, --replace)."
        )


def validate_table_target(table: ExistingTable, target: TableTarget) -> None:
    """Raise unless the existing `table` may be replaced or appended to, as `target` requests."""
    name, schema = table.name, target.schema
    for ancestor in target.provenance.list_lineage():
        if name == ancestor.table_name and tuple(table.columns) == ancestor.columns:
            raise _build_source_error(name)
    if table.is_view:
        raise RowdistError(f"{name!r} is a view, which is never replaced. Choose another name.")
    # An unmarked table is adopted only if it has exactly the columns that a release appended.
    adoptable_columns = [{*layout, RUN_AT_COLUMN} for layout in schema.released_layouts]
    if table.marker:
        _check_marked(name, table.columns, table.marker, schema)
    elif set(table.columns) not in adoptable_columns:
        raise _build_foreign_target_error(name, "marked as a table of rowdist's results")
    _check_not_fit_input(name, table.columns, table.marker, schema, target.provenance)
    if target.append:
        return
    if not target.replace:
        raise RowdistError(
            f"Table {name!r} exists. Choose another name, replace it (replace=True, --replace), "
            "or add to it (append=True, --append)."
        )
    if table.dependents:
        raise RowdistError(
            f"Table {name!r} cannot be replaced, because of {format_names(table.dependents)}, "
            "which depends on it. Choose another name, or remove that first."
        )


def find_added_columns(
    target: TableTarget, stored_columns: Sequence[str], result_columns: Sequence[str]
) -> list[str]:
    """Return the `result_columns` that the table lacks. Raise if it cannot take the results."""
    added_columns = [column for column in result_columns if column not in stored_columns]
    has_extra_columns = set(stored_columns) - set(result_columns)
    lacks_key_columns = target.schema.key_columns.keys() & added_columns
    if has_extra_columns or lacks_key_columns:
        raise RowdistError(
            f"Table {target.name!r} has columns {format_names(stored_columns)}, but these results "
            f"have {format_names(result_columns)}. Append them to another table."
        )
    return added_columns


def _check_marked(name: str, columns: Sequence[str], marker: Marker, schema: ResultSchema) -> None:
    """Raise unless a marked target has the kind and key of `schema`, and no user columns."""
    if marker.kind != schema.kind:
        raise RowdistError(
            f"{name!r} holds results of kind {marker.kind!r}, not {schema.kind!r}, so it is never "
            "replaced. Choose another name, or remove it yourself."
        )
    if marker.key_hash != schema.marker.key_hash:
        key = f"the key {format_names(schema.key)}" if schema.key else "row numbers"
        raise _build_foreign_target_error(name, f"a result with {key}")
    allowed_columns = {*schema.known_columns, RUN_AT_COLUMN}
    unknown_columns = [column for column in columns if column not in allowed_columns]
    if unknown_columns:
        raise RowdistError(
            f"{name!r} has columns that rowdist did not write ({format_names(unknown_columns)}), "
            "so it is never replaced. Choose another name, or remove those columns."
        )


def _check_not_fit_input(
    name: str,
    columns: Sequence[str],
    marker: Marker | None,
    schema: ResultSchema,
    provenance: Provenance,
) -> None:
    """Raise if the target has the columns of a source whose location is unknown.

    That is the case for a query, a view, a frame and a loaded model. A marker with `has_overlap`
    shows that the target is the output of such a model, and not its input.
    """
    is_unknown = any(
        ancestor.is_derived or ancestor.location is None for ancestor in provenance.list_lineage()
    )
    if is_unknown and schema.has_all_inputs(columns) and not (marker and marker.has_overlap):
        raise RowdistError(
            f"{name!r} has all the columns of the fit ({format_names(schema.input_columns)}). "
            "It may be the source, so it is never replaced. "
            "Choose another name, or remove it yourself."
        )


def _build_source_error(name: str) -> RowdistError:
    return RowdistError(f"{name!r} is the source, which is never replaced. Choose another name.")


def _build_foreign_target_error(name: str, description: str) -> RowdistError:
    return RowdistError(
        f"{name!r} is not {description}. It may be a source, so it is never replaced. "
        "Choose another name, or remove it yourself."
    )
