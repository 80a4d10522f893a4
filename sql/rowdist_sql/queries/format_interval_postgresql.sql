-- An expression: a PostgreSQL interval as text that DuckDB parses, with separate months, days
-- and microseconds.
(12 * extract(year FROM {cell}) + extract(month FROM {cell})) || ' months '
|| extract(day FROM {cell}) || ' days '
|| round(1e6 * extract(epoch FROM {cell} - date_trunc('day', {cell}))) || ' microseconds'
