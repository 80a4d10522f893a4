-- One row per observed pair of a packed bin index of one column block and one of that block or a
-- later one, with its row count. Each input row is a list of these indices plus the blocks' offsets.
SELECT _first - {offset} AS _first, _second, count(*) AS _count
FROM (SELECT _0[{position}] AS _first, unnest(_0[{position}:]) AS _second FROM {packed})
GROUP BY ALL
