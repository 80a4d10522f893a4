"""The subcommands. `run_<name>` calls the library, then writes and displays the result."""

import re
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

import rowdist
from rowdist.cli import options, outputs
from rowdist.cli.options import FIT_OPTIONS, ResultT
from rowdist.cli.terminal import Terminal
from rowdist.clustering.clusters import Clusters
from rowdist.entity_resolution.neighbors import Neighbors
from rowdist.error_detection.constraint_listing import summarize_constraints
from rowdist.error_detection.mistakes import Mistakes
from rowdist.outlier_detection.outliers import Outliers
from rowdist.outlier_detection.thresholds import validate_flag_fraction
from rowdist.serialization import archive
from rowdist_sql.errors import RowdistError, build_unknown_name_error
from rowdist_sql.readers.files import detect_common_format, list_part_files
from rowdist_sql.schema.table import Source


def run_demo(args: Namespace, terminal: Terminal) -> None:
    with duckdb.connect() as connection:
        connection.register("generated_claims", rowdist.demo.expenses())
        connection.execute("CREATE TEMP TABLE expenses AS FROM generated_claims")
        claims = rowdist.table(connection, "expenses", key="claim")
        terminal.print_line(
            f"A synthetic table of {len(claims):,} expense claims, with errors planted in it."
        )
        terminal.print_line("")
        metric = rowdist.fit(claims)
        terminal.show_summary(rowdist.mistakes(claims, metric).build_summary(10))
        terminal.show_summary(rowdist.outliers(claims, metric=metric).build_summary(3))
        terminal.show_summary(rowdist.cluster(claims, metric=metric).build_summary())
        neighbors = rowdist.neighbors(claims, 3, of=70_001, metric=metric)
        terminal.show_summary(neighbors.build_summary())
        terminal.show_summary(metric.build_summary())
        if args.output:
            report_path = rowdist.report(claims, args.output, metric=metric)
            terminal.print_line(f"Wrote {report_path}")
    terminal.print_line("Now try your own table: rowdist mistakes FILE")


def run_fit(args: Namespace, terminal: Terminal) -> None:
    source = options.resolve_source(args)
    if args.output:
        archive.validate_archive_path(args.output, source.provenance)
    metric = options.resolve_metric(args, source)
    if args.output:
        metric.save(args.output)
    terminal.show_summary(metric.build_summary())
    if args.output:
        terminal.print_line(f"Wrote {args.output}")


def run_outliers(args: Namespace, terminal: Terminal) -> None:
    if args.flag is not None:
        validate_flag_fraction(args.flag)
    fit_result = partial(rowdist.outliers, k=args.k, exact=args.exact, flag=args.flag)
    result = _fit_or_apply(args, options.resolve_source(args), fit_result, Outliers)
    outputs.emit_result(args, terminal, result, top=args.top)


def run_mistakes(args: Namespace, terminal: Terminal) -> None:
    result = _fit_or_apply(args, options.resolve_source(args), rowdist.mistakes, Mistakes)
    outputs.emit_result(args, terminal, result, top=args.top)
    if args.constraints:
        terminal.show_summary(summarize_constraints(result.list_constraints()))


def run_cluster(args: Namespace, terminal: Terminal) -> None:
    source = options.resolve_source(args)
    by_columns = options.parse_column_names(args.by or [], source)
    for name in set(by_columns) - set(source.provenance.columns):
        raise build_unknown_name_error("column", name, source.provenance.columns, repr(source.name))
    sql_target = None if args.sql is None else _resolve_sql_target(args, source)
    previous_clusters = None
    if args.like and not args.against:
        previous_clusters = options.load_result(args.like, Clusters)
    fit_result = partial(rowdist.cluster, k=args.k, like=previous_clusters, exact=args.exact)
    clusters = _fit_or_apply(args, source, fit_result, Clusters)
    if sql_target is None:
        outputs.emit_result(args, terminal, clusters, by=by_columns)
    else:
        query = clusters.to_sql(**sql_target)
        outputs.write_outputs(args, clusters)
        terminal.print_verbatim(query)


def run_neighbors(args: Namespace, terminal: Terminal) -> None:
    source = options.resolve_source(args)
    outputs.validate_outputs(args, source, Neighbors)
    metric = options.resolve_metric(args, source)
    result = rowdist.neighbors(source, args.k, of=args.of, metric=metric)
    outputs.emit_result(args, terminal, result, top=args.top)


def run_report(args: Namespace, terminal: Terminal) -> None:
    from rowdist.reporting.page import validate_report_path  # deferred: imports matplotlib

    source = options.resolve_source(args)
    source_stem = re.sub(r"\W+", "-", source.name.rsplit(".", 1)[0])
    path = args.output or f"{source_stem}-report.html"
    validate_report_path(path, source.provenance)
    metric = options.resolve_metric(args, source)
    rowdist.report(source, path, args.k, metric=metric, seed=args.seed, exact=args.exact)
    outputs.show_columns(terminal, metric)
    terminal.print_line(f"Wrote {path}")


def _fit_or_apply(
    args: Namespace, source: Source, fit_result: Callable[..., ResultT], result_type: type[ResultT]
) -> ResultT:
    """Call `fit_result` on `source` or, with --against, apply the saved result to `source`."""
    outputs.validate_outputs(args, source, result_type)
    if args.against:
        fit_only_options = (*FIT_OPTIONS, "metric", "k", "seed", "exact", "flag", "like", "save")
        options.reject_conflicting_options("against", args, fit_only_options)
        return options.load_result(args.against, result_type).apply(source)
    has_metric_options = any(getattr(args, name) for name in (*FIT_OPTIONS, "metric"))
    if getattr(args, "like", None) and not has_metric_options:
        # Without a metric, the refit reuses the columns and weights of the --like result.
        return fit_result(source, seed=args.seed)
    return fit_result(source, metric=options.resolve_metric(args, source), seed=args.seed)


def _resolve_sql_target(args: Namespace, source: Source) -> dict[str, Any]:
    """Return the `Clusters.to_sql` keywords that identify the table that --sql labels.

    For a source that is a data file, the table is named after the file.
    """
    from rowdist_sql.export.dialects import get_dialect  # deferred: imports SQLAlchemy

    if args.by or args.query:
        conflicting_option = "--by" if args.by else "--query"
        raise RowdistError(
            f"--sql prints a SELECT of a table, so {conflicting_option} does not go with it."
        )
    location, table_name = source.provenance.location, source.provenance.table_name
    source_format = (
        detect_common_format(list_part_files(location))
        if isinstance(location, Path)
        else getattr(location, "name", "text")
    )
    is_data_file = source_format in ("text", "zip", "parquet")
    dialect = args.sql or ("duckdb" if is_data_file else str(source_format))
    get_dialect(dialect)  # rejects an unknown dialect before the fit
    if table_name is None:
        return {"table": args.table or Path(source.name).stem, "dialect": dialect}
    schema = (args.table or "")[: -len(table_name) - 1] or None  # from --table SCHEMA.NAME
    return {"table": table_name, "dialect": dialect, "schema": schema}
