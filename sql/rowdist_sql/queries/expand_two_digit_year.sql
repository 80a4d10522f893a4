-- An expression: space-separated date parts, such as '4 1 58', with a final two-digit year
-- expanded to the latest matching year up to {last_year}.
coalesce(left({parts}, -2) || ({last_year} - ({last_year} - {short_year}) % 100), {parts})
