"""Matching of a later table's columns to the types and parse formats that they had at fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.errors import RowdistError, build_unknown_name_error
from rowdist_sql.features import Feature, NumericFeature
from rowdist_sql.features.columns import Column
from rowdist_sql.schema.fields import QUANTITATIVE_TYPES, Field, FieldType
from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.parsing.date_serials import SERIAL_UNIT
from rowdist_sql.type_inference.parsing.notations import OPPOSITE_CONVENTIONS
from rowdist_sql.type_inference.parsing.text_columns import parse_text_columns

_TYPE_LABELS = {"number": "numeric", "date": "a date", "timestamp": "a date", "time": "a time"}


def resolve_fitted_fields(
    table: Table, columns: Sequence[Column], primary_features: Sequence[Feature]
) -> dict[str, Field]:
    """Return a field of `table` for each fitted column, or raise if one is absent or retyped."""
    for column in columns:
        if column.name not in table.fields:
            error = build_unknown_name_error("column", column.name, table.fields, repr(table.name))
            raise RowdistError(f"{error} The fit used it: add or rename it, or fit again.")
    fields = _parse_with_fitted_formats(table, columns)
    for column, feature in zip(columns, primary_features, strict=True):
        field = fields[column.name]
        if column.type and not _are_types_compatible(column.type, field.type):
            field = _coerce_to_fitted_type(table, field, feature)
        has_new_percent_sign = field.parse_format.unit == "%" and column.parse_format.unit != "%"
        if has_new_percent_sign and isinstance(feature, NumericFeature):
            _validate_fitted_fractions(feature)
        fields[column.name] = field.remove_sentinels(column.sentinels)
    return fields


def _parse_with_fitted_formats(table: Table, columns: Sequence[Column]) -> dict[str, Field]:
    """Return fields that parse text with the type, decimal mark and date order of the fit."""
    fields = {column.name: table.fields[column.name] for column in columns}
    unparsed_types = {name: field.type for name, field in fields.items() if not field.parse_as}
    text_names = [
        column.name
        for column in columns
        if column.type in QUANTITATIVE_TYPES and unparsed_types.get(column.name) == "text"
    ]
    date_serial_names = [
        column.name
        for column in columns
        if column.parse_format.unit == SERIAL_UNIT and unparsed_types.get(column.name) == "number"
    ]
    fields |= parse_text_columns(table, text_names + date_serial_names)

    # A convention that this table proves, and that the fit never saw, overrides its opposite.
    fitted_conventions = {column.parse_format.convention for column in columns}
    overridden_conventions = {
        OPPOSITE_CONVENTIONS[convention]
        for convention in table.conventions
        if convention not in fitted_conventions
    }
    for column in columns:
        parse_as = fields[column.name].parse_as
        if not (parse_as and column.type):
            continue
        parse_format = column.parse_format
        if parse_format.convention in overridden_conventions:
            parse_format = replace(parse_format, convention="")
        try:
            fields[column.name] = parse_as(column.type, parse_format)
        except RowdistError as error:
            if column.name in text_names:
                change = _describe_type_change(column.name, column.type, "text")
                raise RowdistError(f"{change} {error}") from None
            raise
    return fields


def _validate_fitted_fractions(feature: NumericFeature) -> None:
    """Raise unless the fit had fractions in the column, since 15% is parsed as 0.15."""
    median_magnitude = np.median(np.abs(feature.quantiles))
    if median_magnitude > 1:
        raise RowdistError(
            f"Column {feature.name!r} holds percentages, but was fitted on numbers such as "
            f"{median_magnitude:g}. Remove the % signs, or fit again."
        )


def _are_types_compatible(fitted_type: FieldType, current_type: FieldType) -> bool:
    return fitted_type == current_type or {fitted_type, current_type} == {"date", "timestamp"}


def _coerce_to_fitted_type(table: Table, field: Field, feature: Feature) -> Field:
    """Accept a `field` of another type if all its cells are missing or their meaning is equal."""
    present_count = table.select_expressions([f"count({field.text_sql})"])[0][0].as_py()
    if not present_count:
        return Field.from_number_sql("NULL::DOUBLE", feature.type)
    type_change = (feature.type, field.type)
    if type_change == ("number", "boolean"):
        return Field(f"{field.sql}::INTEGER", "number")
    if type_change == ("text", "number") and _are_numerals_canonical(feature.values):
        return field
    change = _describe_type_change(feature.name, feature.type, field.type)
    raise RowdistError(f"{change} Cast it back, or fit again.")


def _describe_type_change(name: str, fitted_type: FieldType, current_type: FieldType) -> str:
    fitted_label = _TYPE_LABELS.get(fitted_type, fitted_type)
    current_label = _TYPE_LABELS.get(current_type, current_type)
    return f"Column {name!r} was {fitted_label} at fit but is {current_label} now."


def _are_numerals_canonical(values: Sequence[str | None]) -> bool:
    """Return whether `values` has numerals, all of which equal the text of their integer.

    Otherwise the number 7 would silently differ from the category '007' or '7.0'.
    """
    texts = pa.array(values, pa.large_string())
    canonical_count = pc.match_substring_regex(texts, r"^(0|-?[1-9]\d*)$").true_count
    numeral_count = pc.match_substring_regex(texts, r"^\s*[-+]?[\d.]+\s*$").true_count
    return bool(0 < canonical_count == numeral_count)
