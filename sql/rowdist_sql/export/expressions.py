"""A fit's features as SQL in any dialect, equal to what `features.encoding` reads in DuckDB."""

import re
from collections.abc import Sequence

import sqlalchemy as sa

from rowdist_sql.errors import RowdistError
from rowdist_sql.export.dialects import SqlDialect, SqlExpression
from rowdist_sql.export.operands import DialectOperands
from rowdist_sql.export.text_columns import TextCell
from rowdist_sql.features import Feature, NumericFeature
from rowdist_sql.features.columns import Column
from rowdist_sql.schema.fields import TRIMMED
from rowdist_sql.type_inference.parsing.notations import MISSING_MARKERS

TABLE_ALIAS = "t"
MAX_EXACT_INTEGER = 2**53  # a double holds every integer up to this value
# The lengths are bounded, since PostgreSQL raises an error for a number that overflows a double.
PLAIN_NUMBER_PATTERN = "([0-9]{1,99}([.][0-9]{0,99})?|[.][0-9]{1,99})([eE][-+]?[0-9]{1,2})?"
COMMA_GROUPED_NUMBER_PATTERN = "[1-9][0-9]{0,2}(,[0-9]{3}){1,30}([.][0-9]{0,99})?"
SPACE_GROUPED_NUMBER_PATTERN = COMMA_GROUPED_NUMBER_PATTERN.replace("(,", "( ")


class FeatureCompiler:
    """Compiles features to SQL, and collects checks that their columns have the fitted types."""

    def __init__(self, columns: Sequence[Column], dialect: SqlDialect) -> None:
        self.columns = {column.name: column for column in columns}
        self.dialect = dialect
        self.unparseable_conditions: dict[str, SqlExpression] = {}
        """For each compiled column: whether the cell is text that only rowdist can parse."""
        self.type_checks: dict[str, SqlExpression] = {}
        """For each compiled column: whether a non-NULL cell has a type that converts correctly."""

    def compile_feature(self, feature: Feature) -> SqlExpression:
        """Return the feature's value as a number or text, which is NULL for a missing cell."""
        column = self.columns[feature.name]
        is_dynamic = self.dialect.is_dynamically_typed
        if column.type == "text":
            cell = self._compile_text_column(feature)
        else:
            cell = self._compile_typed_column(column)
        if column.is_stored_as_text or (is_dynamic and column.type != "text"):
            self._register_unparseable(feature, cell)
        if column.type == "number" and has_long_integers(feature):
            cell = self._compile_raw_column(column)
            if not is_dynamic:
                if column.is_stored_as_text:
                    raise self.dialect.build_unsupported_error(
                        column.name, "its long numbers are stored as text"
                    )
                self.type_checks[column.name] = ~self.dialect.build_condition("is_text", cell)
        operands = DialectOperands(
            self.dialect, column, cell, self.columns, self._compile_typed_column
        )
        return sa.literal_column(f"({feature.transform.build_sql(operands)})", sa.Double)

    def guard_result(self, result: SqlExpression) -> SqlExpression:
        """Return the integer `result`, or else an error or NULL where a cell would be misread."""
        branches: list[tuple[SqlExpression, SqlExpression]] = []
        for name, has_fitted_type in self.type_checks.items():
            column = self.columns[name]
            stored = self._compile_raw_column(column)
            failure: SqlExpression = sa.null()
            if "error" in self.dialect.templates:
                message = self.dialect.build_text_literal(
                    f"rowdist fitted column {name} as {column.type}, but this table stores another "
                    "type. Load it with the type of the fit, or fit again on this table."
                )
                failure = self.dialect.apply_template("error", message, stored)
            branches.append((stored.is_not(None) & ~has_fitted_type, failure))
        branches += [(condition, sa.null()) for condition in self.unparseable_conditions.values()]
        return sa.case(*branches, else_=result) if branches else result

    def compile_category(self, feature: Feature, text: str) -> SqlExpression:
        """Return the category `text` as a literal to compare with `compile_feature(feature)`."""
        if feature.type == "text":
            return self.dialect.build_text_literal(text)
        if feature.type == "boolean" and text in ("true", "false"):
            return sa.literal(int(text == "true"))
        if re.fullmatch(r"-?\d+", text):
            return sa.literal_column(text)
        try:
            return self.dialect.build_number_literal(float(text))
        except ValueError:  # the category is an unparseable cell, which no numeric column can hold
            return sa.null()

    def _compile_raw_column(self, column: Column) -> SqlExpression:
        name = self.dialect.render_sql(sa.column(to_quoted_name(column.name)))
        return sa.literal_column(f"{TABLE_ALIAS}.{name}", sa.Double)

    def _compile_text_column(self, feature: Feature) -> SqlExpression:
        """Return the cell of a column that was fitted as text, and register its checks."""
        column = self.columns[feature.name]
        cell = TextCell(self._compile_raw_column(column), feature.values, self.dialect)
        self.type_checks[column.name] = cell.build_type_check()
        is_trimmed = column.parse_format.convention == TRIMMED
        is_ambiguous = cell.build_ambiguity_check(is_trimmed=is_trimmed)
        if is_ambiguous is not None:
            self.unparseable_conditions[column.name] = is_ambiguous
        return cell.build_value()

    def _compile_typed_column(self, column: Column) -> SqlExpression:
        """Return the cell of any other column as a double, and register its type check."""
        field_type = column.type or "text"
        if field_type not in self.dialect.templates:
            raise self.dialect.build_unsupported_error(column.name, f"it is of type {field_type}")
        is_plain = column.parse_format.convention in ("", ".") and not column.parse_format.unit
        if column.is_stored_as_text:
            if is_plain and field_type == "number":
                return self._compile_number_from_text(column)
            if not (is_plain and self.dialect.is_dynamically_typed):
                reason = f"its {field_type}s are stored as text"
                raise self.dialect.build_unsupported_error(column.name, reason)
            if column.has_non_iso_dates:
                reason = f"its {field_type}s are stored as text in a notation other than ISO 8601"
                raise self.dialect.build_unsupported_error(column.name, reason)
        stored = self._compile_raw_column(column)
        if field_type == "number" and not is_plain:  # as text, 1.234 or 15 is another number
            self.type_checks[column.name] = ~self.dialect.build_condition("is_text", stored)
        elif column.type and f"is_{field_type}" in self.dialect.templates:
            self.type_checks[column.name] = self.dialect.build_condition(f"is_{field_type}", stored)
        return self.dialect.apply_template(field_type, stored)

    def _compile_number_from_text(self, column: Column) -> SqlExpression:
        """Return the number in a text cell, or NULL if SQL does not parse its notation."""
        stored = self._compile_raw_column(column)
        text: SqlExpression = sa.func.trim(stored)
        if "grouped_number" in self.dialect.templates:
            plain_number = self.dialect.apply_template("number", stored)
            grouped_number = self.dialect.apply_template("grouped_number", text)
            return sa.func.coalesce(plain_number, grouped_number)
        text = self.dialect.apply_template("normalize_group_marks", text)
        patterns = [PLAIN_NUMBER_PATTERN, SPACE_GROUPED_NUMBER_PATTERN]
        if column.parse_format.convention == ".":
            patterns.append(COMMA_GROUPED_NUMBER_PATTERN)
        pattern = sa.literal(f"^[-+]?({'|'.join(patterns)})$")
        ungrouped = sa.func.replace(sa.func.replace(text, ",", ""), " ", "")
        number = self.dialect.apply_template("number", ungrouped)
        return sa.case((self.dialect.build_condition("matches", text, pattern), number))

    def _register_unparseable(self, feature: Feature, typed_cell: SqlExpression) -> None:
        """Register the condition that `typed_cell` is NULL for text that rowdist might parse.

        A text column, like any SQLite column, can hold anything. To a numeric feature, a word is a
        missing number both here and in rowdist, but only rowdist parses "(5)".
        """
        column = self.columns[feature.name]
        text = sa.func.lower(sa.func.trim(self._compile_raw_column(column)))
        missing_markers = list(map(self.dialect.build_text_literal, MISSING_MARKERS))
        is_unparsed = typed_cell.is_(None) & text.not_in(missing_markers)
        if isinstance(feature, NumericFeature) and column.type == "number":
            is_word = self.dialect.build_condition("has_letter", text)
            self.unparseable_conditions.setdefault(feature.name, is_unparsed & ~is_word)
        else:
            self.unparseable_conditions[feature.name] = is_unparsed


def to_quoted_name(name: str) -> sa.quoted_name:
    """Return `name` as an identifier that is always quoted, or raise if SQL cannot hold it."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise RowdistError(f"{name!r} cannot be a name in SQL. Use a non-empty string without NUL.")
    return sa.quoted_name(name, quote=True)


def has_long_integers(feature: Feature) -> bool:
    """Return whether its cells must be compared as integers, since doubles would round them."""
    return any(map(_is_long_integer, feature.values))


def _is_long_integer(text: str | None) -> bool:
    return bool(text and re.fullmatch(r"-?\d{16,}", text) and abs(int(text)) >= MAX_EXACT_INTEGER)
