-- One row per selected 0-based row index, in ascending order.
SELECT * FROM (SELECT *, row_number() OVER () - 1 AS "rowdist position" FROM {relation})
WHERE "rowdist position" IN (FROM {positions})
ORDER BY "rowdist position"
