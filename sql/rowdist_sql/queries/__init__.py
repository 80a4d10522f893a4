"""SQL templates, and the quoting of user text for SQL.

Every user-supplied name goes through `quote_identifier`, and every user-supplied value through
`quote_literal`. The parts that fill a template must already be SQL.
"""

import math
import re
from functools import cache
from pathlib import Path


def quote_identifier(*names: str) -> str:
    """Return a quoted identifier, which is qualified if there are several `names`."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def quote_literal(value: str | float) -> str:
    """Return a DuckDB literal: VARCHAR for a string, and DOUBLE for a number."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if math.isinf(value):
        return f"'{value}'::DOUBLE"
    return f"{value:.17e}"  # the exponent makes it a DOUBLE, and 17 digits round-trip


def render_query(query: str, /, **parts: object) -> str:
    """Return the template `<query>.sql` with its placeholders replaced by `parts`."""
    return fill_template(_load_template(query), **parts)


def fill_template(template: str, /, **parts: object) -> str:
    """Replace each `{name}` that is in `parts` with its SQL. Other braces are left unchanged."""
    return re.sub(r"\{([a-z_]+)\}", lambda match: str(parts.get(match[1], match[0])), template)


@cache
def _load_template(query: str) -> str:
    """Return the text of `<query>.sql` without its comment lines."""
    text = Path(__file__).with_name(f"{query}.sql").read_text(encoding="utf-8")
    return re.sub(r"(?m)^--.*\n", "", text).strip()
