"""A column that the fit read as text, in a database that may have converted its values.

A loader turns "yes" into true and "007" into 7, and keeps the spaces that rowdist trims.
"""

import re
from collections import Counter
from decimal import Decimal

import sqlalchemy as sa

from rowdist_sql.export.dialects import SqlDialect, SqlExpression

# For the texts of a stored boolean, the words that a loader may have converted to it.
_BOOLEAN_WORDS = {
    ("true", "1"): ("true", "t", "yes", "y", "on"),
    ("false", "0"): ("false", "f", "no", "n", "off"),
}
_NUMBER_PATTERN = re.compile(
    r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?\s*", re.ASCII | re.IGNORECASE
)
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class TextCell:
    """The cell `stored` of a column that the fit read as text, and checks of its type."""

    def __init__(
        self, stored: SqlExpression, values: tuple[str | None, ...], dialect: SqlDialect
    ) -> None:
        """`values` are the fit's categories, with None if it had missing cells."""
        self.stored = stored
        self.dialect = dialect
        self.values = [value for value in values if value is not None]
        self.has_missing = None in values
        self.text = dialect.apply_template("text", stored)
        self.is_text = dialect.build_condition("is_text", stored)
        self.numbers = {
            value: Decimal(value) for value in self.values if _NUMBER_PATTERN.fullmatch(value)
        }
        self.booleans = {} if self.numbers else self._match_booleans()

    def _match_booleans(self) -> dict[str, str]:
        """Map a stored boolean's text to its category, if true and false each have exactly one."""
        categories: dict[str, str] = {}
        for texts, words in _BOOLEAN_WORDS.items():
            if len(matches := [value for value in self.values if value.lower() in words]) != 1:
                return {}
            categories |= dict.fromkeys(texts, matches[0])
        return categories

    def build_value(self) -> SqlExpression:
        """Return the cell as the text of a category."""
        if not self.booleans:
            return self.text
        categories = {
            text: self.dialect.build_text_literal(value) for text, value in self.booleans.items()
        }
        return sa.case((self.is_text, self.text), else_=sa.case(categories, value=self.text))

    def build_type_check(self) -> SqlExpression:
        """Return whether the cell is text, or a value that only one text could have become."""
        counts = Counter(self.numbers.values())
        unambiguous = [value for value, number in self.numbers.items() if counts[number] == 1]
        integers = {
            value: int(number)
            for value, number in self.numbers.items()
            if number == number.to_integral_value()
        }
        checks = [self.is_text]
        if integers and all(value == str(integer) for value, integer in integers.items()):
            checks.append(self.dialect.build_condition("is_integer", self.stored))
            unambiguous = [value for value in unambiguous if value not in integers]
        if accepted := [*unambiguous, *self.booleans]:
            checks.append(self.text.in_(list(map(self.dialect.build_text_literal, accepted))))
        return sa.or_(*checks)

    def build_ambiguity_check(self, *, is_trimmed: bool) -> SqlExpression | None:
        """Return whether the cell is unseen as stored, but may be a category's text as loaded.

        `is_trimmed` is True if the fit read a file, whose cells are trimmed. CHAR(n) strips
        trailing spaces, and a UUID column converts to lower case.
        """
        variants = {
            value.lower() if _UUID_PATTERN.fullmatch(value) else value.rstrip(" ")
            for value in self.values
        }
        checks = []
        if is_trimmed and all(value == value.strip() for value in self.values):
            checks.append(self.dialect.build_condition("is_padded", self.text))
            if self.has_missing:
                variants.add("")
        if unseen := sorted(variants.difference(self.values)):
            checks.append(self.text.in_(list(map(self.dialect.build_text_literal, unseen))))
        return sa.or_(*checks) if checks else None
