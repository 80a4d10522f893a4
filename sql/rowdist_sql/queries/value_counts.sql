-- One row per distinct value of one column, including NULL, with the column index and row count.
SELECT {column_index} AS column_index, text, count(*) AS count
FROM (SELECT {cell} AS text FROM {relation})
GROUP BY text
