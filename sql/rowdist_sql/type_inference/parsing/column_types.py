"""Type inference for columns of text cells, from parse statistics over all rows."""

import datetime as dt
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.queries import fill_template, quote_literal, render_query
from rowdist_sql.schema.fields import TRIMMED, Field, FieldType, ParseFormat
from rowdist_sql.schema.spooling import SpooledStore
from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.parsing.alphanumeric_codes import has_category_codes
from rowdist_sql.type_inference.parsing.date_serials import (
    RANGE_AMONG_DATES,
    RANGE_WITHOUT_DATES,
    SERIAL_UNIT,
    build_serial_notation,
    is_date_name,
)
from rowdist_sql.type_inference.parsing.multi_select import are_number_pairs
from rowdist_sql.type_inference.parsing.notations import (
    INTEGER_NOTATION,
    NOTATIONS,
    OPPOSITE_CONVENTIONS,
    Notation,
    combine_notations,
)
from rowdist_sql.type_inference.parsing.parse_statistics import (
    MIN_CONSENSUS_FRACTION,
    MISSING_MARKERS_SQL,
    MatchingCells,
    ParseStatistics,
    bind_cell,
    compute_parse_statistics,
    count_texts,
    find_matching_cells,
    format_type_plural,
)
from rowdist_sql.type_inference.parsing.part_notations import (
    Parts,
    check_part_units,
    combine_part_notations,
)

# Up to this many unparseable cells never raise an error, even if they are a table's majority.
TOLERATED_UNPARSEABLE_COUNT = 2
# Parseable cells needed to give a type to a column that also has unparseable ones.
MIN_MAJORITY_COUNT = 8
# If at least this fraction of the cells are dates, five-digit numbers are date serials.
MIN_DATE_FRACTION = 0.1
# Up to this fraction of the cells may be valid only in the opposite date order without a note.
MAX_TYPO_FRACTION = 0.01
# Preferred and maximum number of years from now to the end of a two-digit year's century.
DEFAULT_YEARS_AHEAD = 10
MAX_YEARS_AHEAD = 30

# A number's percent or currency sign, or ''. NULL for zero, which is equal in every unit.
_UNIT_SQL = r"if(regexp_matches({cell}, '[1-9]'), regexp_extract({cell}, '[\p{Sc}%]'), NULL)"
_IS_FRACTIONAL_SERIAL_SQL = r"regexp_full_match({cell}, '\d{5}[.,]\d*[1-9]\d*')"


class UnparseableColumnError(RowdistError):
    """Most of a column's cells are not of the requested type, or not in its unit."""


def infer_column_types(
    table: Table, names: Sequence[str], *, default_conventions: Collection[str] = ()
) -> Table:
    """Return `table` with inferred types for the text columns `names`."""
    return TypeInferrer(table, (), default_conventions).infer_columns(names)


class TypeInferrer:
    """Infers the types of a table's text columns on demand, and caches their parse statistics.

    A convention is a decimal mark ('.' or ',') or a date order ('day' or 'month').
    `explicit_conventions` come from the user and exclude their opposites. Text that is valid in
    two conventions, such as 01/02/2024, is parsed in the one in `default_conventions`, or else in
    the one that the other columns prove.
    """

    def __init__(
        self,
        table: Table,
        explicit_conventions: Collection[str],
        default_conventions: Collection[str],
        parts: Parts = (),
    ) -> None:
        self.table = table
        self.explicit_conventions = explicit_conventions
        self.default_conventions = list(default_conventions)
        self.parts = parts
        self._statistics: dict[str, ParseStatistics] = {}

    def __call__(self, names: Sequence[str]) -> Table:
        """Return the table with inferred types for the columns `names`.

        If one of them is ambiguous, all text columns are analyzed, because another one may prove
        the convention.
        """
        text_names = [name for name, field in self.table.fields.items() if field.type == "text"]
        table = self.infer_columns([name for name in text_names if name in names])
        fields = [table.fields[name] for name in names]
        has_decimal_comma = any(field.parse_format.convention == "," for field in fields)
        may_have_number_pairs = has_decimal_comma and "." in self.default_conventions
        if may_have_number_pairs or any(field.error_message for field in fields):
            table = self.infer_columns(text_names)
        if isinstance(table.store, SpooledStore):
            expressions = [
                expression
                for field in (table.fields[name] for name in names)
                if field.type != "interval"  # a duration can overflow Arrow's type
                for expression in (field.sql, field.unparseable_sql)
                if expression
            ]
            with table.open_connection():
                table.store.cache_expressions(expressions)
        cached_fields = {name: _use_cached_values(table, table.fields[name]) for name in names}
        return table.replace_fields(cached_fields)

    def infer_columns(self, names: Sequence[str]) -> Table:
        """Return the table with the text columns `names` typed from those columns alone."""
        notations = [
            notation
            for notation in NOTATIONS
            if OPPOSITE_CONVENTIONS.get(notation.convention) not in self.explicit_conventions
        ]
        uncached_names = [name for name in names if name not in self._statistics]
        self._statistics |= compute_parse_statistics(self.table, uncached_names, notations)
        statistics = {name: self._statistics[name] for name in names}

        proven_conventions = {column.infer_convention() for column in statistics.values()} - {""}
        known_conventions = list(self.explicit_conventions)
        for convention in proven_conventions:
            if OPPOSITE_CONVENTIONS[convention] not in proven_conventions:
                known_conventions.append(convention)
        has_decimal_point = "." in proven_conventions and "," not in self.explicit_conventions
        fields = {
            name: TextColumn(
                self.table,
                name,
                column_statistics,
                self.default_conventions,
                known_conventions,
                self.parts,
                has_decimal_point,
            ).infer_field()
            for name, column_statistics in statistics.items()
        }

        notes = list(self.table.notes)
        names_with_markers = [
            name
            for name in statistics
            if statistics[name].missing_markers and fields[name].type != "text"
        ]
        if names_with_markers:
            markers = sorted(
                {
                    marker
                    for name in names_with_markers
                    for marker in statistics[name].missing_markers
                }
            )
            notes.append(
                f"{format_names(markers)} is read as missing in {format_names(names_with_markers)}."
            )
        typed_table = self.table.replace_fields(fields)
        return replace(typed_table, notes=tuple(notes), conventions=tuple(known_conventions))


def _use_cached_values(table: Table, field: Field) -> Field:
    """Return `field` with SQL that reads the store's cached values, if any, and does not parse."""
    store = table.store
    if not isinstance(store, SpooledStore):
        return field
    return replace(
        field,
        sql=store.resolve_expression(field.sql),
        unparseable_sql=store.resolve_expression(field.unparseable_sql),
    )


@dataclass(frozen=True, eq=False)
class TextColumn:
    """One text column with its parse statistics, from which typed Fields are built."""

    table: Table
    name: str
    statistics: ParseStatistics
    default_conventions: list[str]
    """The default conventions of the file format."""
    known_conventions: list[str]
    """The conventions that the user specified, or that the table's columns prove."""
    parts: Parts
    has_decimal_point: bool
    """Whether a column of the table proves that the decimal mark is a point."""

    @property
    def cell_sql(self) -> str:
        return self.table.fields[self.name].sql

    @property
    def text_field(self) -> Field:
        return Field(
            self.cell_sql,
            "text",
            raw_text_sql=self.cell_sql,
            parse_format=ParseFormat(TRIMMED),
            parse_as=self.parse_as,
        )

    def infer_field(self) -> Field:
        """Return the field of the inferred type. An ambiguous column gets an `error_message`."""
        try:
            field_type, reason = self._infer_type()
            if field_type != "text":
                return self.parse_as(field_type, ParseFormat())
        except UnparseableColumnError:
            reason = "no one notation or unit fits most of its cells"
        except RowdistError as error:
            return replace(self.text_field, error_message=str(error))
        note = f"Column {self.name!r} is categorical: {reason}." if reason else ""
        return replace(self.text_field, note=note)

    def _infer_type(self) -> tuple[FieldType, str]:
        """Return the type of most cells, and for 'text' the reason to report, if there is one."""
        statistics = self.statistics
        present_count = statistics.present_count
        notation = statistics.find_best_notations()[0]
        if notation.type == "number" and statistics.code_example and not statistics.fraction_count:
            code = statistics.code_example
            return "text", f"{code!r} looks like a code. Name it as numeric if it is a quantity"
        if statistics.triplet_count > MIN_CONSENSUS_FRACTION * present_count:
            return "text", "its cells look like codes. Name it as numeric if they are quantities"
        if statistics.is_multi_select or self._has_number_pairs(notation):
            content = "lists of choices" if statistics.is_multi_select else "pairs of numbers"
            return "text", f"its cells look like {content}. Name it as numeric if they are decimals"
        if self._has_serial_dates():
            return "date", ""

        parseable_count = statistics.parseable_counts[notation]
        if not parseable_count:
            example = statistics.measurement_example
            return "text", f"cells such as {example!r} hold more than a number" if example else ""
        combined_notation = self._add_part_notations(notation)
        if combined_notation != notation:
            unparseable_count = self._count_matching_cells(f"NOT ({combined_notation.match_sql})")
            parseable_count = present_count - unparseable_count
        if parseable_count == present_count:
            return notation.type, ""

        has_majority = (
            notation.type != "boolean"
            and parseable_count >= MIN_MAJORITY_COUNT
            and 2 * parseable_count > present_count
        )
        if has_majority and not has_category_codes(self.table, self.cell_sql, statistics, notation):
            return notation.type, ""
        type_plural = format_type_plural(notation.type)
        return "text", f"only {parseable_count:,} of its {present_count:,} cells are {type_plural}"

    def _has_number_pairs(self, notation: Notation) -> bool:
        """Return whether commas separate two numbers, in a file whose decimal mark is a point."""
        if notation.convention != "," or not self.has_decimal_point:
            return False
        return are_number_pairs(count_texts(self.table, self.cell_sql, "contains({cell}, ',')"))

    def _has_serial_dates(self) -> bool:
        """Return whether the column's other cells, or its name, show its numbers to be serials."""
        statistics = self.statistics
        if not statistics.serial_count:
            return False
        date_count = statistics.parseable_counts[statistics.find_best_notations("date")[0]]
        if 2 * (date_count + statistics.serial_count) <= statistics.present_count:
            return False
        if date_count >= MIN_DATE_FRACTION * statistics.present_count:
            number_count = statistics.parseable_counts[statistics.find_best_notations("number")[0]]
            return statistics.serial_count >= MIN_CONSENSUS_FRACTION * number_count
        if not is_date_name(self.name):
            return False
        serial_notation = build_serial_notation(RANGE_WITHOUT_DATES, has_time=False)
        in_range_count = self._count_matching_cells(serial_notation.match_sql)
        return date_count + in_range_count >= MIN_CONSENSUS_FRACTION * statistics.present_count

    def parse_as(self, field_type: FieldType, fitted_format: ParseFormat) -> Field:
        """Return the column parsed as `field_type`, in `fitted_format` where the cells allow it.

        Raise RowdistError if the convention is ambiguous or most cells are unparseable.
        """
        if field_type in ("text", "nested", "binary"):
            return self.text_field
        candidates = self.statistics.find_best_notations(field_type)
        main_notation, convention = self._choose_notation(candidates, fitted_format)
        notation = self._add_part_notations(main_notation)
        notes = []
        if notation == main_notation:
            notes.append(self._describe_mixed_date_orders(main_notation))

        unit, is_other_unit_sql = "", ""
        if field_type == "number":
            unit, is_other_unit_sql = self._infer_unit(notation, fitted_format)
        if field_type in ("date", "timestamp") and self.statistics.serial_count:
            has_time = self._count_matching_cells(_IS_FRACTIONAL_SERIAL_SQL) > 0
            serial_notation = build_serial_notation(RANGE_AMONG_DATES, has_time=has_time)
            serials = self._find_matching_cells(serial_notation.match_sql)
            if serials.cell_count:
                notation, unit = combine_notations([notation, serial_notation]), SERIAL_UNIT
                notes.append(
                    f"Numbers in {self.name!r} are read as spreadsheet date serials: "
                    f"{serials.cell_count:,}, such as {serials.examples[0]}."
                )
        max_year = fitted_format.max_year or self._infer_max_year(notation)
        if max_year:
            year_range = f"{max_year - 99} to {max_year}"
            notes.append(f"Two-digit years in {self.name!r} are read as {year_range}.")

        field = Field(
            f"({fill_template(notation.value_sql, cell=self.cell_sql, last_year=max_year)})",
            notation.type,
            is_inexact=field_type == "number" and notation != INTEGER_NOTATION,
            time_zone=self._infer_time_zone(notation),
            raw_text_sql=self.cell_sql,
            parse_format=ParseFormat(convention, unit, max_year),
            note=" ".join(filter(None, notes)),
            parse_as=self.parse_as,
        )
        if is_other_unit_sql or not self._parses_all_cells(main_notation):
            condition = f"NOT ({notation.match_sql}) OR {is_other_unit_sql or 'false'}"
            field = self._mark_unparseable(field, condition)
        return _use_cached_values(self.table, field)

    def _parses_all_cells(self, notation: Notation) -> bool:
        return self.statistics.parseable_counts[notation] >= self.statistics.present_count

    def _add_part_notations(self, notation: Notation) -> Notation:
        """Return `notation` combined with any notations that other files or sheets use."""
        if len(self.parts) < 2 or self._parses_all_cells(notation):
            return notation
        parseable_counts = self.statistics.parseable_counts
        candidates = [
            candidate
            for candidate, count in parseable_counts.items()
            if count
            and candidate != notation
            and format_type_plural(candidate.type) == format_type_plural(notation.type)
        ]
        max_parseable_count = sum(parseable_counts[other] for other in (notation, *candidates))
        if not candidates or 2 * max_parseable_count <= self.statistics.present_count:
            return notation
        return combine_part_notations(self.table, self.name, self.parts, notation, candidates)

    def _describe_mixed_date_orders(self, notation: Notation) -> str:
        """Return a note if some dates are valid only in the opposite order of day and month."""
        if notation.convention not in ("day", "month") or self._parses_all_cells(notation):
            return ""
        opposite = _find_opposite_notation(notation, self.statistics.parseable_counts)
        if opposite is None:
            return ""
        condition = f"({opposite.match_sql}) AND NOT ({notation.match_sql})"
        max_typo_count = MAX_TYPO_FRACTION * self.statistics.present_count
        if self._count_matching_cells(condition) <= max_typo_count:
            return ""
        return (
            f"Column {self.name!r} mixes date orders. It is read with the {notation.convention} "
            f"first, which is wrong for any ambiguous cell that has the {opposite.convention} "
            "first."
        )

    def _mark_unparseable(self, field: Field, condition: str) -> Field:
        """Return `field` with the cells that meet `condition` NULL and in `unparseable_sql`.

        Raise UnparseableColumnError if they are the majority of a table that is not a subset.
        """
        unparseable = self._find_matching_cells(condition)
        if not unparseable.cell_count:
            return field
        type_plural = format_type_plural(field.type)
        examples = ", ".join(unparseable.examples)
        if unlisted_count := unparseable.cell_count - len(unparseable.examples):
            examples += f" and {unlisted_count:,} more"
        is_rejected = is_mostly_unparseable(unparseable.cell_count, self.statistics.present_count)
        if is_rejected and not self.table.is_subset:
            raise UnparseableColumnError(
                f"Column {self.name!r} should hold {type_plural} but has {examples}. "
                "Correct or empty those cells, exclude the column, or fit it as categorical."
            )
        is_unparseable = bind_cell(self.cell_sql, condition)
        is_present = f"lower({self.cell_sql}) NOT IN ({MISSING_MARKERS_SQL})"
        note = f"Column {self.name!r} has unreadable cells among its {type_plural}: {examples}."
        return replace(
            field,
            sql=f"if({is_unparseable}, NULL, {field.sql})",
            unparseable_sql=f"if({is_present} AND ({is_unparseable}), {self.cell_sql}, NULL)",
            note=f"{note} {field.note}".strip(),
        )

    def _choose_notation(
        self, candidates: Sequence[Notation], fitted_format: ParseFormat
    ) -> tuple[Notation, str]:
        """Return one of `candidates`, which parse equally many cells, and its convention or ''.

        Raise RowdistError if two of them give a cell different values and no convention is known.
        """
        first = candidates[0]
        opposite = _find_opposite_notation(first, candidates)
        if opposite is None:
            applicable = (".", ",") if first.type == "number" else ("day", "month")
            known = [
                convention for convention in self.known_conventions if convention in applicable
            ]
            return first, first.convention or next(iter(known), "")

        by_priority = (fitted_format.convention, *self.default_conventions, *self.known_conventions)
        for convention in by_priority:
            for notation in (first, opposite):
                if notation.convention == convention:
                    return notation, convention

        values_differ = f"({first.value_sql}) IS DISTINCT FROM ({opposite.value_sql})"
        ambiguous = self._find_matching_cells(f"({first.match_sql}) AND {values_differ}").examples
        if not ambiguous:
            return first, ""
        self._add_part_notations(first)  # raises a more specific error if the parts conflict
        if first.type == "number":
            hint = "Specify whether the decimal mark is '.' or ',' (decimal=, --decimal)"
        else:
            hint = "Specify whether the day is first (day_first=, --day-first or --no-day-first)"
        raise RowdistError(f"Column {self.name!r} has {ambiguous[0]}, which is ambiguous. {hint}.")

    def _infer_unit(self, notation: Notation, fitted_format: ParseFormat) -> tuple[str, str]:
        """Return the percent or currency sign, and a condition for the cells in another unit.

        Either is '' if there is none. Raise UnparseableColumnError if most cells are in another
        unit, unless the table is a subset.
        """
        if not (self.statistics.units or fitted_format.unit):
            return "", ""
        is_number = bind_cell(self.cell_sql, notation.match_sql)
        unit_sql = fill_template(_UNIT_SQL, cell=self.cell_sql)
        histogram_sql = f"histogram({unit_sql}) FILTER ({is_number})"
        [histogram] = self.table.select_expressions([histogram_sql])[0].to_pylist()
        unit_counts = Counter(dict(histogram or ()))
        most_frequent_unit = next((sign for sign, _ in unit_counts.most_common() if sign), "")
        unit = fitted_format.unit or most_frequent_unit
        if unit == "%" and not fitted_format.unit and unit_counts[""] > unit_counts[unit]:
            unit = ""

        # An amount without a sign is in the column's currency, but 15 among 15% is ambiguous.
        other_units = [sign for sign in unit_counts if sign != unit and (sign or unit == "%")]
        if not other_units:
            return unit, ""
        other_units_sql = ", ".join(map(quote_literal, other_units))
        is_other_unit_sql = f"coalesce({_UNIT_SQL} IN ({other_units_sql}), false)"
        if len(self.parts) > 1:
            check_part_units(self.table, self.name, self.parts, unit, is_other_unit_sql)
        other_unit_count = sum(unit_counts[sign] for sign in other_units)
        if 2 * other_unit_count <= self.statistics.present_count or self.table.is_subset:
            return unit, is_other_unit_sql

        has_percentages = "%" in (unit, *other_units)
        mixture = (
            "percentages with other numbers" if has_percentages else "amounts in two currencies"
        )
        example = self._find_matching_cells(is_other_unit_sql).examples[0]
        raise UnparseableColumnError(
            f"Column {self.name!r} mixes {mixture}, as with {example}. "
            "Write them all alike, exclude the column, or fit it as categorical."
        )

    def _infer_time_zone(self, notation: Notation) -> str:
        """Return the most frequent time zone in the cells, or '' if no cell has one."""
        if not notation.time_zone_sql:
            return ""
        zone_sql = bind_cell("_cell", notation.time_zone_sql)
        query = render_query(
            "main_zone", zone=zone_sql, cell=self.cell_sql, relation=self.table.relation
        )
        zones = self.table.run_query(query)[0].to_pylist()
        return str(zones[0]) if zones else ""

    def _infer_max_year(self, notation: Notation) -> int:
        """Return the last year of the 100-year window for two-digit years, or 0 if none occurs.

        The window is one that minimizes the range of the column's years.
        """
        if not notation.two_digit_year_sql:
            return 0
        year_sql = fill_template(notation.two_digit_year_sql, cell=self.cell_sql)
        [distinct] = self.table.select_expressions([f"list(DISTINCT {year_sql})"])[0].to_pylist()
        two_digit_years = [year for year in distinct or () if year is not None]
        if not two_digit_years:
            return 0
        current_year = dt.date.today().year

        def expand_years(max_year: int) -> list[int]:
            return [max_year - (max_year - year) % 100 for year in two_digit_years]

        def compute_cost(max_year: int) -> tuple[int, int]:
            years = expand_years(max_year)
            return max(years) - min(years), abs(max_year - current_year - DEFAULT_YEARS_AHEAD)

        candidates = range(current_year, current_year + MAX_YEARS_AHEAD + 1)
        years = expand_years(min(candidates, key=compute_cost))
        # New batches have later years, so 3/4 of the window's unused years follow the latest.
        latest_year = max(years)
        unused_year_count = 99 - (latest_year - min(years))
        upper_bound = max(current_year, latest_year) + MAX_YEARS_AHEAD
        return min(latest_year + 3 * unused_year_count // 4, upper_bound)

    def _find_matching_cells(self, condition: str) -> MatchingCells:
        return find_matching_cells(self.table, self.cell_sql, condition)

    def _count_matching_cells(self, condition: str) -> int:
        return self._find_matching_cells(condition).cell_count


def is_mostly_unparseable(unparseable_count: int, present_count: int) -> bool:
    """Return whether a column has too many unparseable cells to be read as the requested type."""
    return unparseable_count > max(TOLERATED_UNPARSEABLE_COUNT, present_count / 2)


def _find_opposite_notation(notation: Notation, candidates: Iterable[Notation]) -> Notation | None:
    """Return the first of `candidates` with the opposite decimal mark or date order, if any."""
    convention = OPPOSITE_CONVENTIONS.get(notation.convention)
    return next((other for other in candidates if other.convention == convention), None)
