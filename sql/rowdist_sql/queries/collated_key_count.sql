-- One row: the number of staged keys that are distinct under the table's collation.
-- The UNION takes the collation of its first operand.
SELECT count(*) FROM (
    SELECT {keys} FROM {table} WHERE 1 = 0 UNION SELECT {keys} FROM {stage}
) AS collated
