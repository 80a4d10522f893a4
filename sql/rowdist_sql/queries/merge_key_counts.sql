-- One row per key, with its row count summed over the partial counts in the relation `parts`.
SELECT key, sum(rows)::BIGINT AS rows FROM parts GROUP BY key
