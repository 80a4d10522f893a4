-- One row per user table or view, in the order in which an unqualified name is resolved.
SELECT database_name, schema_name, table_name, is_view FROM (
    SELECT database_name, schema_name, table_name, false AS is_view, temporary
    FROM duckdb_tables() WHERE NOT internal
    UNION ALL
    SELECT database_name, schema_name, view_name, true, temporary
    FROM duckdb_views() WHERE NOT internal
)
ORDER BY temporary DESC, database_name = current_database() DESC,
    schema_name = current_schema() DESC, database_name ASC, schema_name ASC, table_name ASC
