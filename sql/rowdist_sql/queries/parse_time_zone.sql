-- An expression: the time zone at the end of a time string, as an offset such as '-08:00', or 'UTC'.
CASE
    WHEN regexp_matches({cell}, '(?i)(z|utc|gmt|wet|\+00?:?(00)?)$') THEN 'UTC'
    WHEN right({cell}, 1) IN ('t', 'T') THEN printf('%+03d:00', {named_hours})
    WHEN {offset}.hours <> ''
        THEN printf('%+03d:', {offset}.hours::INTEGER) || rpad({offset}.minutes, 2, '0')
END
