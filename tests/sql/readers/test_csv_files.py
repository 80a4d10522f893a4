"""Dialects, titles, headers, totals, malformed rows and cell types of CSV files."""

import csv
import datetime as dt
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowdist
from rowdist import RowdistError, RowdistWarning
from support.tables import get_snapshot, read_keys, read_typed_cells

HEADER = ["city", "price", "day", "paid", "zip"]
ROWS = [
    ["Oslo", 12.5, dt.date(2024, 1, 5), True, "00123"],
    ["New York, NY", 1300.25, dt.date(2024, 2, 17), False, "10001"],
    ["Zürich", 7.125, dt.date(2024, 3, 9), True, "08001"],
    ["Oslo", -4.0, dt.date(2024, 11, 30), False, "00123"],
]


def format_csv(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


CLEAN_CSV = format_csv()
EXPECTED = read_typed_cells(rowdist.table(pd.DataFrame(ROWS, columns=HEADER)))


@pytest.fixture
def read_csv(tmp_path):
    """Return a function that writes text or bytes to table.csv and opens it."""

    def write_and_read(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return rowdist.table(path, **options)

    return write_and_read


@pytest.fixture
def read_column(read_csv):
    """Return a function that opens a CSV file whose column "x" has the given values."""

    def write_and_read(values, separator=",", **options):
        rows = [["x", "other"], *([value, "a"] for value in values)]
        return read_csv(format_csv(rows, delimiter=separator), header=True, **options)

    return write_and_read


CSV_VARIANTS = {
    "plain": CLEAN_CSV,
    "tabs": format_csv(delimiter="\t"),
    "pipes": format_csv(delimiter="|"),
    "decimal commas": format_csv(delimiter=";").replace(".", ","),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "apostrophes": format_csv(quoting=csv.QUOTE_NONNUMERIC, quotechar="'"),
    "spaces after separators": format_csv(delimiter="|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "windows": "\ufeff" + format_csv(lineterminator="\r\n"),
    "old mac": format_csv(lineterminator="\r"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 2).rstrip(),
    "blank lines": "\n" + CLEAN_CSV.replace("\n", "\n\n \n"),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separator below the header": format_csv([HEADER, *([*row, ""] for row in ROWS)]),
    "separator hint": "sep=;\n" + format_csv(delimiter=";"),
    "upper case": CLEAN_CSV.replace("True", "TRUE").replace("False", "false"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_every_dialect_gives_the_same_table(read_csv, variant):
    assert read_typed_cells(read_csv(CSV_VARIANTS[variant])) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected_note"),
    [
        ("Sales report\n\n" + CLEAN_CSV, "Sales report"),
        ("Report,,,,\n,,,,\n" + CLEAN_CSV, "Report"),
        ("Exported,2024-05-01\nBy,finance\n" + CLEAN_CSV, "Exported"),
        ("Where,Sale,,Status,\n" + CLEAN_CSV, "Where"),
        (CLEAN_CSV.replace("\nZ", "\n,,,,\nZ") + ",,,,\n", "Empty rows left out of 'table.csv': 2"),
        (CLEAN_CSV + "Total,1315.875,,,\n", "as a total"),
        (CLEAN_CSV.replace("Zürich", "Zürich "), "spaces trimmed"),
    ],
)
def test_titles_totals_and_empty_rows_are_removed_with_note(read_csv, text, expected_note):
    table = read_csv(text)
    assert read_typed_cells(table) == EXPECTED
    assert expected_note in " ".join(get_snapshot(table).notes)


def test_comment_like_sparse_and_unnamed_data_is_preserved(read_csv):
    assert len(read_csv("name,n\n#1,1\n# two,2\n,3\nTotal,4\nTotal,5\n")) == 5
    assert len(read_csv("5,,\n1,2,3\n4,5,6\n", header=False)) == 3
    assert list(read_csv(",a\n0,x\n1,y\n").provenance.columns) == ["column1", "a"]
    assert list(read_csv("a,,c\n1,2,3\n4,5,6\n").provenance.columns) == ["a", "column2", "c"]


@pytest.mark.parametrize("text", [format_csv(ROWS), "a,x\nb,x\na,y\nb,y\n"])
def test_file_without_header_keeps_first_row(read_csv, text):
    table = read_csv(text)
    assert (len(table), next(iter(table.provenance.columns))) == (4, "column1")
    assert "no header" in get_snapshot(table).notes[0]


def test_ambiguous_header_requires_header_option(read_csv):
    text = "country,2023,2024\nNorway,5,6\nChile,7,8\n"
    with pytest.raises(RowdistError, match="header or a row of data"):
        read_csv(text)
    with pytest.raises(RowdistError, match="header or a row of data"):
        read_csv("0,1,2\n0,1,1\n1,1,2\n")
    assert list(read_csv(text, header=True).provenance.columns) == ["country", "2023", "2024"]
    assert len(read_csv(text, header=False)) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3\n4,5\n6,7\n", "Line 3 .* not have 2 cells but 1"),
        ('a,b\n"x\ny",2\n' + "1,2\n" * 3000 + "1,2,3\n", "Line 3,004 .* but 3"),
        ("a,b\n1,2\n3,4\n2 rows exported\n", "Line 4"),
        ('a,b\n1,x\n2,"y\n3,z\n', "Line 3 .* quote"),
        ("", "is empty"),
        ("a,b\n", "has no rows"),
        (CLEAN_CSV.encode("cp1252"), "name its encoding"),
        (b"PK\x03\x04 torn", "as a workbook"),
    ],
    ids=range(8),
)
def test_malformed_file_error_names_line_or_cause(read_csv, text, message):
    with pytest.raises(RowdistError, match=message):
        rowdist.fit(read_csv(text))


def test_encoding_separator_and_quote_options_are_applied(read_csv):
    assert read_typed_cells(read_csv(CLEAN_CSV.encode("utf-16"), encoding="utf-16")) == EXPECTED
    assert read_typed_cells(read_csv(format_csv(delimiter=" "), separator=" ")) == EXPECTED
    assert read_typed_cells(read_csv('a\tb\n"x" y\t1\n', quote=""))["a"] == ("text", ['"x" y'])
    with pytest.raises(RowdistError, match="Only a CSV file or a sheet"):
        rowdist.table(pd.DataFrame({"a": [1]}), header=False)


def to_epoch_seconds(*timestamps):
    return [pd.Timestamp(timestamp, tz="UTC").timestamp() for timestamp in timestamps]


EXPECTED_DATES = ("date", to_epoch_seconds("2024-01-05", "2024-02-17"))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "?", "NA", "", "n/a", "#DIV/0!", "2"], ("number", [1, *[None] * 5, 2])),
        (["1e3", "+.25", "03", "-inf", "NaN"], ("number", [1000, 0.25, 3, -np.inf, None])),
        (["1,234.5", "1'000", "(7)", "8-", "\u22129"], ("number", [1234.5, 1000, -7, -8, -9])),
        (["1.234,5", "2\xa0000,25", "#DIV/0!"], ("number", [1234.5, 2000.25, None])),
        (["$1,200", "-$3.50", "$ 4"], ("number", [1200, -3.5, 4])),
        (["50%", "12.5 %"], ("number", [0.5, 0.125])),
        (["1"] * 30_000 + ["2.7"], ("number", [1] * 30_000 + [2.7])),
        (["1"] * 30_000 + ["00123"], ("text", ["1"] * 30_000 + ["00123"])),
        (["9" * 20, "9" * 19 + "8"], ("text", ["9" * 20, "9" * 19 + "8"])),
        (["NA", "?", "", "SE", "se"], ("text", ["NA", "?", None, "SE", "se"])),
        (["TRUE", "false", "NA"], ("boolean", ["true", "false", None])),
        (["yes", "no", "t"], ("text", ["yes", "no", "t"])),
        (["05/01/2024", "17/02/2024"], EXPECTED_DATES),
        (["1/5/24", "2/17/24"], EXPECTED_DATES),
        (["05.01.2024", "17.02.2024"], EXPECTED_DATES),
        (["2024/01/05", "2024/2/17"], EXPECTED_DATES),
        (["5-JAN-24", "February 17, 2024"], EXPECTED_DATES),
        (["2024-01-05T02:00:00+02:00", "2024-02-16 20:30 -0330"], EXPECTED_DATES),
        (["2024-01-05T00:00:00.0Z", "2024-02-17"], EXPECTED_DATES),
        (
            ["1/5/2024 12:30 AM", "2/17/2024 1:05:09 pm"],
            ("date", to_epoch_seconds("2024-01-05 00:30", "2024-02-17 13:05:09")),
        ),
        (["9:30", "12:00 PM", "23:59:59.5"], ("time", [34200, 43200, 86399.5])),
        (["30:00:00", "1 days 00:00:01"], ("interval", [108000, 86401])),
    ],
    ids=lambda case: str(case[-1])[:24],
)
def test_cells_are_typed_over_all_rows(read_column, values, expected):
    assert read_typed_cells(read_column(values))["x"] == expected


@pytest.mark.slow
def test_ambiguous_cells_are_resolved_by_option_or_another_column(read_column, read_csv):
    with pytest.raises(RowdistError, match=r"'01/02/2024' in data row 2.*day_first"):
        rowdist.fit(read_column(["03/03/2024", "01/02/2024"]))
    for day_first, expected_date in [(True, "2024-02-01"), (False, "2024-01-02")]:
        table = read_column(["01/02/2024"], day_first=day_first)
        assert read_typed_cells(table)["x"][1] == to_epoch_seconds(expected_date)
    with pytest.raises(RowdistError, match=r"'1.234' in data row 1.*decimal"):
        rowdist.fit(read_column(["1.234", "5"], ";"))
    assert read_typed_cells(read_column(["1.234"], ";", decimal=","))["x"][1] == [1234]
    assert read_typed_cells(read_column(["1.234"], ","))["x"][1] == [1.234]
    cells = read_typed_cells(read_csv("a;b;c;d\n1.234;0,5;01/02/2024;25/02/2024\n"))
    assert (cells["a"][1], cells["c"][1]) == ([1234], to_epoch_seconds("2024-02-01"))


def test_rare_text_in_numeric_column_ranks_as_outlier(read_column):
    table = read_column([*range(38), "ten", "ask"])
    for options in ({}, {"numeric": ["x"]}):
        with pytest.warns(RowdistWarning, match="'ten' in data row 39, 'ask' in data row 40"):
            result = rowdist.outliers(table, metric=rowdist.fit(table, **options))
        assert sorted(result.explain(result.oddest(2)).query("column == 'x'")["value"]) == [
            "ask",
            "ten",
        ]
    assert rowdist.fit(table, exclude=["x"]).names == ["other"]
    assert "ten" in rowdist.fit(table, categorical=["x"]).value_distances("x").index


@pytest.mark.slow
def test_warning_names_unparseable_cell_and_row(read_column):
    with pytest.warns(RowdistWarning, match="unreadable .* '€2' in data row 2"):
        rowdist.fit(read_column(["$1", "€2", "$3"]))
    for typical, unparseable in [
        ("2024-01-05", "2024-02-30"),
        ("$1", "€2"),
        ("15%", "15"),
        ("15", "15%"),
    ]:
        with pytest.warns(RowdistWarning, match=f"unreadable .* '{unparseable}' in data row 31"):
            assert rowdist.outliers(read_column([typical] * 30 + [unparseable])).oddest(1) == [30]


@pytest.mark.parametrize(
    ("values", "expected_note"),
    [
        ([*range(20), *"abcdefghijklmnopqrst"], "only 20 of its 40 cells are numbers"),
        (["007", "12"], "'007' looks like a code"),
        (["12 kg", "3 kg"], "more than a number"),
        (["Oslo", "OSLO"], "differ only in letter case"),
    ],
)
def test_warning_explains_why_column_is_categorical(read_column, values, expected_note):
    with pytest.warns(rowdist.RowdistWarning, match=expected_note):
        assert len(rowdist.fit(read_column(values)).value_distances("x")) >= len(values)


def test_file_is_parsed_with_types_of_fitted_metric(read_csv):
    frame = pd.DataFrame({"code": ["10", "x", "1.50"], "n": [1.0, 7.0, None]})
    metric = rowdist.fit(frame)
    distances = metric.pairwise(read_csv("code,n\n10,01\n1.50,?\n", header=True), frame)
    np.testing.assert_array_equal(distances, metric.pairwise(frame)[[0, 2]])
    with pytest.raises(RowdistError, match="'n' should hold numbers but has 'many' in data row 1"):
        metric.pairwise(read_csv("code,n\n" + "x,many\n" * 3, header=True))


@pytest.mark.parametrize(
    "keys", [["007", "7"], ["1.0", "1.00"], ["05/01/2024", "17/02/2024"], ["NA", "TRUE"], [-1, 2]]
)
def test_key_values_are_preserved_exactly(read_column, keys):
    assert read_keys(read_column(keys, key="x"))["x"] == keys


def test_format_is_detected_from_content_not_extension(tmp_path, read_csv):
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "really parquet.csv")
    assert len(rowdist.table(tmp_path / "really parquet.csv")) == 2
    assert list(read_csv("PAR1,id,DUCK\n1,2,3\n").provenance.columns) == ["PAR1", "id", "DUCK"]


@pytest.mark.parametrize("seed", range(8))
def test_random_text_round_trips_in_every_dialect(read_csv, seed):
    rng = np.random.default_rng(seed)
    characters = [*"ab,;|\t\"'\n\\# é", "\r\n"]
    rows = [[f"<{''.join(rng.choice(characters, 4))}>" for _ in range(3)] for _ in range(60)]
    table = read_csv(
        format_csv([["x", "y", "z"], *rows], delimiter=",;|\t"[seed % 4], lineterminator="\r\n")
    )
    assert [values for _, values in read_typed_cells(table).values()] == np.transpose(rows).tolist()


def make_order_rows(row_count=30):
    return [[f"item {i % 4}", 10 + i, f"note {i % 3}"] for i in range(row_count)]


def join_rows(rows, separator=",", line_end="\n"):
    return "".join(separator.join(map(str, row)) + line_end for row in rows)


def get_notes(source):
    return " ".join(get_snapshot(source).notes)


@pytest.mark.parametrize(
    ("separator", "line_end"), [("\t", "\n"), (",", "\r\n"), (";", "\r"), (", ", "\n")]
)
@pytest.mark.parametrize("column_index", [0, 2])
@pytest.mark.parametrize(("first_index", "last_index"), [(4, 5), (4, 20)])
@pytest.mark.parametrize(("opening", "closing"), [('"', '"'), ('"Big one', 'pipe 12"')])
def test_bare_quotes_that_enclose_rows_are_rejected(
    read_csv, separator, line_end, column_index, first_index, last_index, opening, closing
):
    rows = make_order_rows()
    rows[first_index][column_index], rows[last_index][column_index] = opening, closing
    text = join_rows([["item", "count", "note"], *rows], separator, line_end)
    with pytest.raises(
        RowdistError, match=f"Lines {first_index + 2} to {last_index + 2} .* quote=''"
    ):
        read_csv(text)
    assert len(read_csv(text, quote="")) == 30
    assert len(read_csv(text, quote='"')) == 30 - (last_index - first_index)


def test_bare_quote_in_header_is_rejected(read_csv):
    rows = make_order_rows()
    rows[9][2] = 'pipe 12"'
    with pytest.raises(RowdistError, match="Lines 1 to 11"):
        read_csv(join_rows([["item", "count", '"note'], *rows], "\t"), header=True)


def test_bare_quotes_in_single_column_are_rejected(read_csv):
    with pytest.raises(RowdistError, match="Lines 3 to 6"):
        read_csv('name\nAsh\n"\nElm\nOak\n"\nYew\n')


@pytest.mark.parametrize("cell", ["1 Mill Lane\nLeeds, UK", "first\n\nsecond", "a,b,c\nd,e,f"])
def test_quoted_multiline_cells_are_preserved(read_csv, cell):
    table = read_csv(format_csv([["id", "text"], [1, cell], [2, "plain"], [3, cell]]))
    assert read_typed_cells(table)["text"] == ("text", [cell, "plain", cell])


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("step", [1, 2])
def test_repeated_header_rows_are_removed(read_csv, prefix, quoting, step):
    exports = [
        format_csv([HEADER, *ROWS[i : i + step]], quoting=quoting) for i in range(0, 4, step)
    ]
    table = read_csv("".join(prefix + export for export in exports))
    assert read_typed_cells(table) == EXPECTED
    assert f"Repeated header rows left out of 'table.csv': {4 // step - 1}." in get_notes(table)


def test_repeated_multirow_header_is_removed(read_csv):
    table = read_csv("item,price\n,EUR\ntea,3\nlamp,40\n" * 2, header=2)
    assert read_typed_cells(table)["price: EUR"] == ("number", [3, 40, 3, 40])


def test_repeated_header_in_another_order_is_rejected(read_csv):
    with pytest.raises(RowdistError, match="columns in another order: 'zip', 'paid'"):
        read_csv(CLEAN_CSV + format_csv([row[::-1] for row in (HEADER, ROWS[0])]))


def test_rows_that_resemble_header_are_preserved(read_csv):
    assert len(read_csv("0,1\n0,1\n1,0\n", header=True)) == 2
    assert len(read_csv("home,away\naway,home\nhome,draw\n", header=True)) == 2


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("a,b,a,a", ("a", "b", "a_1", "a_2")),
        ("a,a,a_1,b", ("a", "a_2", "a_1", "b")),
        ("a,,column2,b", ("a", "column2_1", "column2", "b")),
    ],
)
def test_repeated_column_names_get_suffixes(read_csv, header, expected):
    table = read_csv(f"{header}\n1,2,3,4\n")
    columns = [(name, values) for name, (_, values) in read_typed_cells(table).items()]
    assert columns == [(name, [value]) for value, name in enumerate(expected, 1)]
    assert "Repeated column names" in get_notes(table)


@pytest.mark.parametrize(
    ("values", "total", "is_sum"),
    [
        (["20", "31", "45"], "96", True),
        (["20", "31", "45"], "38", False),
        (["$1,200.50", "($200.25)", "NA"], "$1,000.25", True),
        (["1.200,5", "0,25", "3"], "1.203,75", True),
        (["33.3", "33.3", "33.3"], "100", True),
        (["8:30:00", "19:00:00", "1:00:00"], "28:30:00", True),
        (["0.1", "0.2", "-0.3"], "0", True),
        (["0", "0", "0"], "0", False),
    ],
)
def test_total_row_is_removed_only_if_it_is_a_sum(read_csv, values, total, is_sum):
    rows = zip(["brand", "Aral", "Esso", "Shell", "Total"], ["x", *values, total], strict=True)
    table = read_csv(format_csv(rows), header=True)
    assert len(table) == 4 - is_sum
    assert ("as a total" if is_sum else "'Total', is kept") in get_notes(table)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("item,n\ntea,1\nmug,2\nTotal,3\nitem,n\ntea,4\nmug,5\nTotal,9\n", [1, 2, 4, 5]),
        ("item,n\ntea,1\nmug,2\nitem,n\ntea,4\nmug,5\nTotal,12\n", [1, 2, 4, 5]),
        ("item,n\ntea,1\nmug,2\nSubtotal,3\ntea,4\nGrand total,7\n", [1, 2, 3, 4]),
    ],
)
def test_total_may_cover_section_or_whole_file(read_csv, text, expected):
    assert read_typed_cells(read_csv(text))["n"] == ("number", expected)


def test_header_only_csv_file_has_no_rows(tmp_path):
    (path := tmp_path / "empty.csv").write_text("n,word\n")
    assert [values for _, values in read_typed_cells(rowdist.table(path)).values()] == [[], []]
    with pytest.raises(RowdistError, match="has no rows"):
        rowdist.fit(path)


@pytest.mark.slow
def test_reading_csv_imports_no_database_or_spreadsheet_library(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n")
    code = "import sys, rowdist; rowdist.table('t.csv'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"sqlalchemy", "python_calamine"} & set(modules)
