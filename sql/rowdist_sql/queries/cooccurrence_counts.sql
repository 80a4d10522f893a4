-- One row per observed pair of packed bin indices of two column blocks, with its row count.
SELECT _{first} AS _first, {offset} + _{second}::INTEGER AS _second, count(*) AS _count
FROM {packed} GROUP BY _{first}, _{second}
