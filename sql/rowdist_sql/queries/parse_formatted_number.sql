-- An expression: the value of a cell such as '$1,200', '(7)' or '15%', or NULL for other formats.
CASE
    WHEN {is_infinite} THEN try_cast({cell} AS DOUBLE)
    ELSE CASE WHEN {is_positive} THEN 1 WHEN {is_negative} THEN -1 END
        * try_cast(replace(
            regexp_extract(regexp_replace({cell}, '{group_marks}', '', 'g'), '(?i){plain}'), ',', '.'
        ) AS DOUBLE)
        / if(suffix({cell}, '%'), 100, 1)
END
