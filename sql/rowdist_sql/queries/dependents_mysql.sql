-- One row per table with a foreign key to the table :name. After a RENAME, that foreign key would
-- refer to the renamed table.
SELECT DISTINCT table_name FROM information_schema.referential_constraints
WHERE unique_constraint_schema = :schema AND referenced_table_name = :name
