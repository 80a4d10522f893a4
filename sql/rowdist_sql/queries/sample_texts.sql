-- One row per sampled cell of a text column: those with the smallest hashes, with that hash.
SELECT (hash(text) >> 1)::BIGINT AS text_hash, text
FROM (SELECT {cell} AS text FROM {relation})
WHERE text IS NOT NULL ORDER BY text_hash LIMIT {limit}
