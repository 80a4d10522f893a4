-- One row for each of the first 3 non-missing cells of a column that satisfy a condition, with its
-- 1-based row number and the total number of such cells.
SELECT _row, _cell, count(*) OVER () AS _count
FROM (SELECT row_number() OVER () AS _row, {cell} AS _cell FROM {relation})
WHERE lower(_cell) NOT IN ({missing}) AND ({condition})
ORDER BY _row LIMIT 3
