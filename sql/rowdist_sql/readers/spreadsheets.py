"""Reader for one sheet of a workbook. Cells are formatted as text and then typed as CSV cells."""

import datetime as dt
import io
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from rowdist_sql.errors import RowdistError, build_unknown_name_error, format_names, get_first_line
from rowdist_sql.readers.header_detection import HEAD_ROW_COUNT, ReaderOptions, detect_layout
from rowdist_sql.readers.merged_cells import (
    MergedRange,
    clip_ranges,
    count_header_rows,
    fill_across,
    fill_down,
)
from rowdist_sql.readers.text_tables import (
    ARROW_TEXT_TYPE,
    BlockStream,
    build_text_table,
    clean_block,
)
from rowdist_sql.schema.table import Table

CellValue = str | float | dt.date | dt.time | dt.timedelta | CellError

# A float of this magnitude may have been rounded, so it is not formatted as an integer, which
# could be used as a key.
MAX_EXACT_INTEGER = 2**53
ONE_DAY = dt.timedelta(days=1)
_ODS_DURATION = re.compile(r"(-?)PT(\d+)H(\d+)M([\d.]+)S")  # calamine returns these as text


def read_sheet(path: Path, sheet_name: str | None, options: ReaderOptions) -> Table:
    """Return the sheet `sheet_name` or, without a name, the only visible sheet with data."""
    rows, ranges = _read_cells(path, sheet_name)
    decimal_mark = options.decimal or "."
    columns = [
        [_format_cell(value, decimal_mark) for value in column]
        for column in zip(*rows, strict=True)
    ]
    while columns and not "".join(columns[-1]).strip():
        columns.pop()  # one space in a distant cell creates thousands of empty columns
    ranges = clip_ranges(ranges, columns)
    header = count_header_rows(columns, ranges) if options.header is None else options.header
    fill_down(columns, ranges)  # filling across now would make a merged title look like a header
    head_rows = list(zip(*(column[:HEAD_ROW_COUNT] for column in columns), strict=True))
    layout = fill_across(columns, ranges, detect_layout(path.name, head_rows, header))
    block = clean_block(
        [pa.array(column[layout.data_start_index :], ARROW_TEXT_TYPE) for column in columns]
    )
    part = BlockStream(path.name, layout.header_rows, [block])
    table = build_text_table(path.name, layout, [part], options, default_to_decimal_point=False)
    return replace(table, type_inferrer=partial(_infer_types_without_decimal_mark, table))


def _read_cells(
    path: Path, sheet_name: str | None
) -> tuple[list[list[CellValue]], list[MergedRange]]:
    """Return the sheet's rows and its merged ranges."""
    content = path.read_bytes()  # given a path, calamine would select the format by its extension
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet_name is None:
            sheet_name = _find_only_sheet(workbook, path)
        elif sheet_name not in workbook.sheet_names:
            names = workbook.sheet_names
            raise build_unknown_name_error("sheet", sheet_name, names, repr(path.name))
        sheet, ranges = _load_sheet_with_merges(workbook, sheet_name)
        return _restore_negative_times(_read_rows(sheet), content, sheet_name), ranges
    except (CalamineError, OverflowError) as error:  # a duration can overflow timedelta
        _reject_plain_archive(path.name, content)
        if "limit" in str(error):
            hint = "Delete any stray cells far from the table, or save it as CSV"
        else:
            hint = "Save it as xlsx or CSV"
        raise RowdistError(
            f"Cannot read {path.name!r} as a workbook: {get_first_line(error)}. {hint}."
        ) from error


def _infer_types_without_decimal_mark(sheet_table: Table, names: Sequence[str]) -> Table:
    """Infer the types of columns `names`, and clear the decimal mark from their parse formats.

    This reader chose the mark, so a fitted metric must not apply it to other files.
    """
    table = sheet_table.infer_types(names)
    number_fields = {
        name: replace(field, parse_format=replace(field.parse_format, convention=""))
        for name, field in table.fields.items()
        if field.type == "number"
    }
    return table.replace_fields(number_fields)


def _reject_plain_archive(file_name: str, content: bytes) -> None:
    """Raise if `content` is a zip archive without the members of an Excel or ODS workbook."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.namelist()
        if not any(member.startswith("xl/") or member == "content.xml" for member in members):
            raise RowdistError(
                f"{file_name!r} is a zip archive of {format_names(members, max_count=3)}, not a "
                "workbook. Extract it, and pass the path of the table's file."
            )


def _load_sheet(workbook: CalamineWorkbook, sheet_name: str) -> CalamineSheet:
    return workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)


def _load_sheet_with_merges(
    workbook: CalamineWorkbook, sheet_name: str
) -> tuple[CalamineSheet, list[MergedRange]]:
    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
    except MergedCellsNotSupported:  # ODS
        return _load_sheet(workbook, sheet_name), []
    _, column_offset = sheet.start or (0, 0)  # iter_rows omits leading empty columns, but not rows
    return sheet, [
        MergedRange(top, left - column_offset, bottom + 1, right + 1 - column_offset)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges
    ]


def _read_rows(sheet: CalamineSheet) -> list[list[CellValue]]:
    rows = sheet.iter_rows(preserve_errors=True) if sheet.height else ()
    return [list(row) for row in rows]


def _find_only_sheet(workbook: CalamineWorkbook, path: Path) -> str:
    """Return the name of the only sheet, ignoring hidden and empty sheets if there are several."""
    names = workbook.sheet_names
    if len(names) > 1:
        visible_names = [
            metadata.name
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible
        ]
        names = [name for name in visible_names if _load_sheet(workbook, name).height] or names[:1]
    if len(names) > 1:
        raise RowdistError(
            f"There are {len(names)} sheets in {path.name!r}. Name one of {format_names(names)}."
        )
    return names[0]


def _restore_negative_times(
    rows: list[list[CellValue]], content: bytes, sheet_name: str
) -> list[list[CellValue]]:
    """Overwrite the negative times in `rows` with durations, and return `rows`.

    calamine reads -6:00 as 18:00. From a copy of the workbook `content` without its styles, it
    reads the signed number of days instead.
    """
    is_zip = content.startswith(b"PK")
    if not is_zip or not any(dt.time in map(type, row) for row in rows):
        return rows
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(buffer, "w") as copy:
        for member in archive.namelist():
            if not member.lower().startswith("xl/styles."):
                copy.writestr(member, archive.read(member))
    buffer.seek(0)
    unformatted_rows = _read_rows(_load_sheet(CalamineWorkbook.from_filelike(buffer), sheet_name))
    for row, unformatted_row in zip(rows, unformatted_rows, strict=True):
        for i, days in enumerate(unformatted_row):
            if isinstance(row[i], dt.time) and isinstance(days, int | float) and days < 0:
                row[i] = dt.timedelta(seconds=round(days * ONE_DAY.total_seconds(), 3))
    return rows


def _format_cell(value: CellValue, decimal_mark: str) -> str:
    """Return `value` as text that type inference parses back to the same value."""
    if isinstance(value, str):
        return _ODS_DURATION.sub(r"\1\2:\3:\4", value) if _ODS_DURATION.fullmatch(value) else value
    if isinstance(value, float):
        return _format_number(value, decimal_mark)
    if isinstance(value, int):  # includes bool
        return str(value).lower()
    if isinstance(value, dt.timedelta):
        return _format_duration(value)
    if isinstance(value, dt.datetime | dt.time):
        text = str(value).removesuffix(" 00:00:00")
        return text.removesuffix("000")  # Excel's resolution is a millisecond
    if isinstance(value, dt.date):
        return value.isoformat()
    return "#N/A"  # any error, such as #DIV/0! or #SPILL!


def _format_number(number: float, decimal_mark: str) -> str:
    """Return `number` at full precision, but never with three decimals: 1.234 is ambiguous."""
    if number.is_integer() and abs(number) < MAX_EXACT_INTEGER:
        return str(int(number))
    text = repr(number)
    if text[-4:-3] == ".":
        text += "0"
    return text.replace(".", decimal_mark)


def _format_duration(duration: dt.timedelta) -> str:
    if duration == ONE_DAY:
        return "1 day"  # 24:00:00 would be parsed as a time of day, namely midnight
    minutes, seconds = divmod(abs(duration) // dt.timedelta(seconds=1), 60)
    hours, minutes = divmod(minutes, 60)
    sign = "-" if duration < dt.timedelta(0) else ""
    fraction = f".{abs(duration).microseconds:06}".rstrip("0").rstrip(".")
    return f"{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"
