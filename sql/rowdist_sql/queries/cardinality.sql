-- One row per column index, with its numbers of non-missing cells and of distinct values.
-- The input is a union of value_counts.sql.
SELECT
    column_index,
    sum(if(text IS NULL, 0, count))::BIGINT AS present_count,
    count(text) AS distinct_count
FROM {value_counts} GROUP BY column_index
