-- An expression: the first day of a month or quarter such as 2024-01, Jan 2024, 2024Q1 or Q1 2024.
(CASE
    WHEN regexp_full_match({cell}, '(?i)(19|20)\d\d-\d\d|[a-z]{3,9}[- ](19|20)\d\d')
        THEN try_strptime(replace({cell}, '-', ' '), ['%Y %m', '%b %Y', '%B %Y'])
    WHEN regexp_full_match({cell}, '(?i)(19|20)\d\d[- ]?q[1-4]|q[1-4][- ](19|20)\d\d')
        THEN make_date(
            regexp_extract({cell}, '\d{4}')::INTEGER,
            3 * regexp_extract({cell}, '(?i)q(\d)', 1)::INTEGER - 2,
            1
        )
END)::DATE
