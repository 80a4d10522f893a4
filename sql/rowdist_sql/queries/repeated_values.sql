-- One row for each of the most frequent non-missing values of a text column that satisfy a
-- condition, with its row count.
SELECT _cell, count(*) AS _rows FROM (SELECT {cell} AS _cell FROM {relation})
WHERE lower(_cell) NOT IN ({missing}) AND ({condition})
GROUP BY _cell ORDER BY _rows DESC, hash(_cell) LIMIT {limit}
