"""Lexical analysis of a user's SQL query."""

import re
import string

_STANDARD_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_STANDARD_COMMENT = r"/\*.*?\*/|--[^\n]*"
# For each SQL dialect: the pattern of a quoted string or identifier, and that of a comment.
_NON_CODE_PATTERNS = {
    "mysql": (
        r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`""",
        r"/\*.*?\*/|(?:#|--(?!\S)|(?<=;)\s*--)[^\n]*",
    ),
    "postgresql": (
        rf"\b[eE]'(?:''|\\.|[^'\\])*'|(?<!\w)(?P<tag>\$\w*\$).*?(?P=tag)|{_STANDARD_QUOTED}",
        _STANDARD_COMMENT,
    ),
    "sqlite": (rf"\[[^]]*\]|{_STANDARD_QUOTED}", _STANDARD_COMMENT),
}


def mask_non_code(query: str, dialect_name: str) -> str:
    """Return `query` at the same length, with comments as spaces and quoted text as quotes."""
    standard_patterns = (_STANDARD_QUOTED, _STANDARD_COMMENT)
    quoted_text, comment = _NON_CODE_PATTERNS.get(dialect_name, standard_patterns)
    return re.sub(
        f"(?s)(?P<quoted>{quoted_text})|{comment}",
        lambda match: ("'" if match["quoted"] else " ") * len(match[0]),
        query,
    )


def strip_terminator(query: str, dialect_name: str) -> str:
    """Remove a final semicolon and any comments after it, so that `query` can be a subquery."""
    code = mask_non_code(query, dialect_name)
    index = code.find(";", len(code.rstrip(f";{string.whitespace}")))
    return query if index < 0 else query[:index]
