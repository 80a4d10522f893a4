"""The argument parser. It imports no large library, so that --help responds quickly."""

import argparse
from importlib.metadata import version
from typing import Any, NoReturn

from rowdist_sql.errors import redact_passwords

# The options that are passed on as fields of `ReaderOptions`.
READER_OPTIONS = ("header", "separator", "quote", "decimal", "day_first", "encoding")
# The options of `fit` that take a list of columns, with their help texts.
COLUMN_LIST_OPTIONS = {
    "columns": "use only these columns",
    "exclude": "leave these columns out",
    "categorical": "treat these columns as categories",
    "numeric": "treat these columns as numbers",
}


class _ArgumentParser(argparse.ArgumentParser):
    """A parser whose usage errors are one line, with passwords redacted."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"rowdist: {redact_passwords(message)}. See '{self.prog} --help'.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="rowdist",
        description="Learn how far apart a table's rows are, then find its outliers, mistakes, "
        "clusters and similar rows, with reasons.",
    )
    parser.add_argument("--version", action="version", version=f"rowdist {version('rowdist')}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, help_text: str) -> argparse.ArgumentParser:
        return subparsers.add_parser(name, help=help_text, description=f"{help_text.capitalize()}.")

    def add_table_command(name: str, help_text: str, k_help: str = "") -> argparse.ArgumentParser:
        """Add a command that reads a table. It takes -k only if `k_help` is given."""
        subparser = add_command(name, help_text)
        subparser.usage = f"rowdist {name} SOURCE [options]"
        _add_source_arguments(subparser)
        _add_metric_arguments(subparser)
        if k_help:
            subparser.add_argument("-k", type=int, metavar="N", help=k_help)
        return subparser

    demo = add_command("demo", "try it on a synthetic table")
    demo.add_argument("--output", metavar="FILE", help="also write the HTML report to this file")

    fit = add_table_command("fit", "learn the distance and show it")
    fit.add_argument("--output", metavar="FILE", help="save the metric, for --metric")

    outliers = add_table_command(
        "outliers",
        "score how anomalous each row is",
        "score by the mean distance to the N nearest rows",
    )
    outliers.add_argument(
        "--flag",
        type=_parse_fraction,
        metavar="FRACTION",
        help="flag this fraction of the rows, such as 1%%; new rows get the same score threshold",
    )
    mistakes = add_table_command("mistakes", "list the cells that are likely wrong, with evidence")
    mistakes.add_argument(
        "--constraints", action="store_true", help="also list the rules that were learned"
    )
    cluster = add_table_command(
        "cluster", "group similar rows", "the number of clusters (default: chosen)"
    )
    add_argument = cluster.add_argument
    add_argument("--like", metavar="FILE", help="refit, keeping a saved result's k and labels")
    add_argument(
        "--by",
        **_build_column_list_keywords(
            "also show these columns, such as an outcome, for each cluster"
        ),
    )
    add_argument(
        "--sql",
        nargs="?",
        const="",
        metavar="DIALECT",
        help="print only a SELECT that labels the table, for duckdb, sqlite, postgresql or mysql "
        "(default: the source's own)",
    )
    neighbors = add_table_command(
        "neighbors",
        "find the closest pairs, or the rows nearest to one row",
        "the number of neighbors per row (default: 5)",
    )
    neighbors.add_argument("--of", nargs="+", metavar="KEY", help="the row's key, or its number")
    report = add_table_command(
        "report", "write all results as one HTML page", "the number of clusters (default: chosen)"
    )
    report.add_argument(
        "--output", metavar="FILE", help="the HTML file (default: <table>-report.html)"
    )

    for subparser in (outliers, mistakes, cluster, report):
        subparser.add_argument(
            "--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)"
        )
    for subparser in (outliers, cluster, report):
        subparser.add_argument(
            "--exact", action="store_true", help="disable approximation and sampling"
        )
    for subparser in (outliers, mistakes, neighbors):
        subparser.add_argument(
            "--top", type=_parse_positive_integer, default=10, metavar="N", help="lines to show"
        )
    for subparser in (outliers, mistakes, cluster, neighbors):
        _add_result_arguments(subparser, is_savable=subparser is not neighbors)
    for subparser in subparsers.choices.values():
        subparser.add_argument(
            "--verbose",
            action="store_true",
            help="log each stage and SQL statement to standard error",
        )
    return parser


def _add_source_arguments(subparser: argparse.ArgumentParser) -> None:
    add_argument = subparser.add_argument_group("the table").add_argument
    add_argument(
        "source",
        metavar="SOURCE",
        help="a file, directory, glob pattern or URL; - for standard input",
    )
    add_argument("--table", metavar="NAME", help="the table, view or sheet, if there are several")
    add_argument("--query", metavar="SQL", help="a SELECT to read instead of a table")
    add_argument(
        "--key",
        **_build_column_list_keywords(
            "what identifies a row (default: the primary key, or the row number)"
        ),
    )

    format_group = subparser.add_argument_group("a CSV file or sheet that is ambiguous")
    add_argument = format_group.add_argument
    add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether it has a header row"
    )
    add_argument(
        "--header-rows",
        type=_parse_positive_integer,
        dest="header",
        metavar="N",
        help="the number of header rows",
    )
    add_argument("--separator", metavar="CHAR", help="the cell separator")
    add_argument("--quote", metavar="CHAR", help="the quote character; '' for none")
    add_argument("--decimal", metavar="CHAR", help="the decimal mark: '.' or ','")
    add_argument(
        "--day-first",
        action=argparse.BooleanOptionalAction,
        help="whether 01/02/2024 is 1 February",
    )
    add_argument("--encoding", metavar="NAME", help="the text encoding, if it is not UTF-8")


def _add_metric_arguments(subparser: argparse.ArgumentParser) -> None:
    add_argument = subparser.add_argument_group("the distance").add_argument
    add_argument(
        "--method", help="e2dm (default), e2dm-paper, condist, dilca, gower, eskin, of or iof"
    )
    add_argument("--metric", metavar="FILE", help="use a saved metric instead of fitting one")
    for name, help_text in COLUMN_LIST_OPTIONS.items():
        add_argument(f"--{name}", **_build_column_list_keywords(help_text))
    add_argument(
        "--ordinal", **_build_assignment_keywords("COLUMN=A,B,C", "a column's values in order")
    )
    add_argument(
        "--weight", **_build_assignment_keywords("COLUMN=N", "multiply a column's distances")
    )
    add_argument(
        "--option",
        **_build_assignment_keywords("NAME=VALUE", "an option of the method, such as max_iter=20"),
    )


def _add_result_arguments(subparser: argparse.ArgumentParser, *, is_savable: bool) -> None:
    add_argument = subparser.add_argument_group("the results").add_argument
    add_argument("--output", metavar="FILE", help="write them all to a .parquet, .csv or .tsv file")
    add_argument(
        "--into", metavar="TABLE", help="write them to a new table in the source's database"
    )
    add_argument(
        "--database", metavar="URL", help="the database or file for --into, if it is another"
    )
    add_argument(
        "--replace", action="store_true", help="let --into or --output replace earlier results"
    )
    add_argument(
        "--append", action="store_true", help="let --into add to a table of earlier results, by key"
    )
    if is_savable:
        add_argument("--save", metavar="FILE", help="save the fitted result, for --against")
        add_argument(
            "--against", metavar="FILE", help="apply a saved result to these rows, without fitting"
        )
    else:
        subparser.set_defaults(save=None)


def _build_column_list_keywords(help_text: str) -> dict[str, Any]:
    """Return the `add_argument` keywords of a repeatable option that takes column names."""
    return {"nargs": "+", "action": "extend", "metavar": "COLUMN", "help": help_text}


def _build_assignment_keywords(metavar: str, help_text: str) -> dict[str, Any]:
    """Return the `add_argument` keywords of a repeatable option that takes NAME=VALUE pairs."""

    def parse_assignment(text: str) -> tuple[str, str]:
        name, separator, value = text.partition("=")
        if not separator:
            raise argparse.ArgumentTypeError(f"write {text!r} as {metavar}")
        return name, value

    return _build_column_list_keywords(help_text) | {"metavar": metavar, "type": parse_assignment}


def _parse_fraction(text: str) -> float:
    """Parse a percentage, such as "1%", or a fraction, such as "0.01"."""
    divisor = 100 if text.endswith("%") else 1
    try:
        return float(text.removesuffix("%")) / divisor
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} as 1% or as 0.01") from None


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)
