-- At most one row: the most frequent time zone of a text column. The zone is extracted once per
-- distinct suffix after the hour, which is faster than once per cell.
SELECT _zone FROM (
    SELECT {zone} AS _zone, _rows FROM (
        SELECT substring(_text, strpos(_text, ':')) AS _cell, count(*) AS _rows
        FROM (SELECT {cell} AS _text FROM {relation})
        WHERE contains(_text, ':') GROUP BY ALL
    )
)
WHERE _zone IS NOT NULL GROUP BY _zone ORDER BY sum(_rows) DESC, _zone LIMIT 1
