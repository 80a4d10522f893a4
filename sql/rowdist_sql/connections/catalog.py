"""Lookup of tables and views in the catalog of a DuckDB database."""

import string
from typing import NamedTuple

from rowdist_sql.connections.duckdb_connections import Connection
from rowdist_sql.queries import quote_identifier, render_query

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class CatalogEntry(NamedTuple):
    database: str
    schema: str
    name: str
    is_view: bool = False

    @property
    def qualified_name(self) -> str:
        return quote_identifier(self.database, self.schema, self.name)


def list_catalog_entries(connection: Connection) -> list[CatalogEntry]:
    """Return the user's tables and views, in the order in which a name is resolved."""
    rows = connection.execute(render_query("catalog_duckdb")).fetchall()
    return [CatalogEntry(*row) for row in rows]


def find_catalog_entry(entries: list[CatalogEntry], name: str) -> CatalogEntry | None:
    """Return the entry that matches `name` case-insensitively, or None.

    `name` is `table`, `schema.table` or `database.schema.table`.
    """
    for fold_case in (to_ascii_lowercase, str.lower):
        for start in (2, 1, 0):
            for entry in entries:
                parts = entry.database, entry.schema, entry.name
                if fold_case(".".join(parts[start:])) == fold_case(name):
                    return entry
    return None


def to_ascii_lowercase(name: str) -> str:
    """Fold case as DuckDB and SQLite do for identifiers: 'A' equals 'a', but 'Ä' is not 'ä'."""
    return name.translate(_ASCII_LOWER)
