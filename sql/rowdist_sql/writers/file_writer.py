"""Writing of results to a Parquet, CSV or TSV file."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.connections.file_locks import read_first_bytes
from rowdist_sql.connections.locations import detect_file_format
from rowdist_sql.errors import RowdistError, emit_warnings, format_names
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers import overwrite_checks
from rowdist_sql.writers.atomic import write_atomically
from rowdist_sql.writers.result_schema import Marker, ResultSchema, parse_marker

SEPARATORS_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}
MAX_HEADER_BYTES = 1 << 16  # read from an existing CSV file to find its column names
MARKER_METADATA_KEY = b"rowdist"
# The start of a cell that a spreadsheet evaluates as a formula.
FORMULA_PREFIX_PATTERN = r"^(\s*[-+=@]|[\t\r])"
# A signed number with an optional currency or percent sign, such as '-1,5 €'.
SIGNED_AMOUNT_PATTERN = r"^[-+]\p{Sc}?[.,]?\d[\d.,]*([eE][-+]?\d+|\pZ?[\p{Sc}%])?$"
# Text that, even as a formula, cannot call a function or a program or refer to another file.
HARMLESS_KEY_PATTERN = r"^[-+@]([\pL\pN_ .,:/@+-]*|[\d ().+-]*)$"


def validate_target(
    path: Path, schema: ResultSchema, provenance: Provenance, *, replace: bool
) -> None:
    """Raise unless a result with `schema` may be written to `path`."""
    overwrite_checks.check_not_source(path, provenance)
    if overwrite_checks.has_content(path):
        columns, marker = _read_header(path, schema)
        overwrite_checks.check_result_file(
            str(path), columns, marker, schema, provenance, replace=replace
        )
    if path.suffix.lower() not in (".parquet", *SEPARATORS_BY_SUFFIX):
        raise RowdistError(
            f"Cannot write {str(path)!r}. End the name in .parquet, .csv or .tsv, "
            "or name a table to write in a database."
        )


def write_results(
    rows: pa.Table, path: Path, schema: ResultSchema, provenance: Provenance, *, replace: bool
) -> None:
    """Write `rows` to `path` atomically, in the format that its suffix names."""
    import pyarrow.csv
    import pyarrow.parquet

    validate_target(path, schema, provenance, replace=replace)
    with (
        write_atomically(path, provenance.read_restrictions) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        if separator := SEPARATORS_BY_SUFFIX.get(path.suffix.lower()):
            options = pyarrow.csv.WriteOptions(delimiter=separator)
            pyarrow.csv.write_csv(_escape_formulas(rows, schema), file, options)
        else:
            metadata = {MARKER_METADATA_KEY: str(schema.marker)}
            pyarrow.parquet.write_table(rows.replace_schema_metadata(metadata), file)


def to_text_column(column: pa.Array) -> pa.Array:
    """Return a nested column as JSON, or a binary column as hexadecimal."""
    to_text = (lambda cell: json.dumps(cell, default=str)) if column.type.num_fields else bytes.hex
    cells = [None if cell is None else to_text(cell) for cell in column.to_pylist()]
    return pa.array(cells, pa.string())


def _read_header(path: Path, schema: ResultSchema) -> tuple[list[str], Marker | None]:
    """Return an existing file's column names and marker. An unreadable file has neither."""
    import pyarrow.parquet

    file_format = detect_file_format(path)
    try:
        if file_format == "parquet":
            stored_schema = pyarrow.parquet.read_schema(path)
            marker = (stored_schema.metadata or {}).get(MARKER_METADATA_KEY, b"")
            return list(stored_schema.names), parse_marker(marker.decode("ascii", "replace"))
        if file_format != "text":
            return [], None
        prefix = read_first_bytes(path, MAX_HEADER_BYTES).decode("utf-8-sig", "replace")
        separator = SEPARATORS_BY_SUFFIX.get(path.suffix.lower(), ",")
        names = next(csv.reader(prefix.splitlines(keepends=True), delimiter=separator), [])
    except (pa.ArrowException, OSError, csv.Error):
        return [], None
    unescaped = {f"'{name}": name for name in schema.known_columns}
    return [unescaped.get(name, name) for name in names], None


def _escape_formulas(rows: pa.Table, schema: ResultSchema) -> pa.Table:
    """Escape the cells and column names of `rows` against CSV formula injection."""
    columns = [
        _escape_key(name, column) if name in schema.key_columns else _escape_column(column)
        for name, column in zip(rows.column_names, rows.columns, strict=True)
    ]
    return pa.table(columns, _escape_column(pa.array(rows.column_names)).to_pylist())


def _escape_key(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Escape only the keys that a spreadsheet could execute, because keys must join back."""
    escaped = _escape_column(column)
    if column.type.num_fields or "string" not in str(column.type):
        return escaped
    text = column.cast(pa.string())
    escaped = pc.if_else(pc.match_substring_regex(text, HARMLESS_KEY_PATTERN), text, escaped)
    changed_keys = text.filter(pc.not_equal(text, escaped)).unique().to_pylist()
    if changed_keys:
        message = (
            f"In column {name!r}, an apostrophe precedes {format_names(changed_keys, 3)}, which a "
            "spreadsheet would execute. For exact keys, write a .parquet file or a table."
        )
        emit_warnings([message])
    return escaped


def _escape_column(column: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate, except amounts."""
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        column = to_text_column(column)
    if "string" not in str(column.type):
        return column
    text = column.cast(pa.string())
    escaped = pc.replace_substring_regex(text, FORMULA_PREFIX_PATTERN, r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(text, SIGNED_AMOUNT_PATTERN), text, escaped)
