-- An expression: the interval from midnight UTC to a time such as '9:30 PM GMT+2' or '10:00+02:00'.
if(contains({cell}, ':'), to_seconds(
    epoch({clock})
    + 3600 * CASE
        WHEN lower({cell}) LIKE '%:%pm%' THEN 12 - hour({clock}) // 12 * 12
        WHEN lower({cell}) LIKE '%:%am%' THEN -(hour({clock}) // 12 * 12)
        ELSE 0
    END
    - coalesce(if(right({cell}, 1) IN ('t', 'T'), 3600 * {named_hours}, epoch(try_cast(
        ltrim({zone}.hours, '+') || ':' || rpad({zone}.minutes, 2, '0') || ':00' AS INTERVAL
    ))), 0)
), INTERVAL 0 DAY)
