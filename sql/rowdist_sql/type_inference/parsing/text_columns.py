"""Parsing of the text columns of a frame or database, by the rules that apply to CSV files."""

from collections.abc import Sequence

from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.parsing.column_types import infer_column_types


def parse_text_columns(table: Table, names: Sequence[str]) -> dict[str, Field]:
    """Return the fields that the columns `names` would have if they were read from a CSV file."""
    trimmed_fields = {
        name: Field(f"nullif(trim({table.fields[name].text_sql}), '')", "text") for name in names
    }
    typed_table = infer_column_types(
        table.replace_fields(trimmed_fields), names, default_conventions=["."]
    )
    return {name: typed_table.fields[name] for name in names}
