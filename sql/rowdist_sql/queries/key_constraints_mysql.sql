-- One row per column of the primary key or of a foreign key of one table, in key order.
SELECT constraint_name = 'PRIMARY' AS is_primary, column_name
FROM information_schema.key_column_usage
WHERE table_schema = coalesce(:schema, database()) AND table_name = :name
    AND (constraint_name = 'PRIMARY' OR referenced_table_name IS NOT NULL)
ORDER BY ordinal_position
