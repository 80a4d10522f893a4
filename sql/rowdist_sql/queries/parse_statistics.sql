-- One row per text column: the number of cells that each notation parses, the non-missing count,
-- the missing-value markers, and evidence that its digits are codes rather than quantities.
-- `ParseStatistics` documents each result column.
SELECT
    [{parseable_counts}] AS parseable_counts,
    coalesce(sum(_rows) FILTER (NOT _missing), 0) AS present_count,
    coalesce(list(_cell) FILTER (_missing AND _cell <> ''), []) AS missing_markers,
    min(_cell) FILTER (regexp_full_match(_cell, '{code_pattern}')) AS code_example,
    coalesce(sum(_rows) FILTER (regexp_matches(_cell, '[.,]\d+(e[-+]?\d+)?$')), 0) AS fraction_count,
    coalesce(sum(_rows) FILTER (regexp_full_match(_cell, '{serial_pattern}')), 0) AS serial_count,
    coalesce(sum(_rows) FILTER (regexp_full_match(_cell, '\d{3}( \d{3}){2,}')), 0) AS triplet_count,
    min(_cell) FILTER (regexp_full_match(_cell, '{measurement_pattern}')) AS measurement_example,
    coalesce(list(DISTINCT _unit) FILTER (_unit <> ''), []) AS units,
    bool_or(contains(_cell, ','))
        AND bool_and(_missing OR regexp_full_match(_cell, '-?[1-9]\d*|[1-9]\d?(,[1-9]\d?)+')) AS is_multi_select
FROM (
    SELECT *, lower(_cell) IN ({missing}) AS _missing, regexp_extract(_cell, '[\p{Sc}%]') AS _unit
    FROM (
        SELECT _column, _cell, sum(_rows) AS _rows
        FROM (FROM digit_masks UNION ALL SELECT range, NULL, 0 FROM range({column_count}))
        GROUP BY ALL
    )
)
GROUP BY _column ORDER BY _column
