-- One row per primary or foreign key of one table, with the list of its columns.
SELECT constraint_type = 'PRIMARY KEY' AS is_primary, constraint_column_names
FROM duckdb_constraints()
WHERE constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
    AND database_name = {database} AND schema_name = {schema} AND table_name = {name}
