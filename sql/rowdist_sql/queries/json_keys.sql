-- One row per file and JSON key, in order of first appearance, with the number of objects that
-- have the key and whether any of its values is nested.
SELECT file_index, key, count(*) AS object_count, bool_or(value_type IN ('OBJECT', 'ARRAY')) AS is_nested
FROM (
    SELECT row_number() OVER () AS ordinal, *
    FROM (
        SELECT file_index, unnest(json_keys(json)) AS key, unnest(json_type(json, '$.*')) AS value_type
        FROM {objects}
    )
)
GROUP BY file_index, key ORDER BY min(ordinal)
