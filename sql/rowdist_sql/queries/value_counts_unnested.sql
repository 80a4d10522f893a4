-- One row per distinct value of each listed column, including NULL, with the column index and row
-- count. It equals a union of value_counts.sql, in one scan.
SELECT column_index, text COLLATE "binary" AS text, count(*) AS count
FROM (SELECT unnest({indices}) AS column_index, unnest([{cells}]) AS text FROM {relation})
GROUP BY ALL
