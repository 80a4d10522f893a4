"""Output of a command's result to files, to a database table and to the terminal."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from rowdist.cli.terminal import Terminal
from rowdist.clustering.clusters import Clusters
from rowdist.distance.metric import Metric
from rowdist.entity_resolution.neighbors import Neighbors
from rowdist.error_detection.mistakes import Mistakes
from rowdist.formatting.values import format_value
from rowdist.outlier_detection.outliers import Outliers
from rowdist.result_schemas import build_result_schema
from rowdist.serialization import archive
from rowdist_sql.connections.locations import resolve_location
from rowdist_sql.errors import RowdistError
from rowdist_sql.schema.table import Source
from rowdist_sql.writers import targets

AnyResult = Outliers | Mistakes | Clusters | Neighbors


def validate_outputs(args: Namespace, source: Source, result_type: type[AnyResult]) -> None:
    """Validate every output target before the computation, which an invalid one would waste."""
    if args.database and args.into is None:
        raise RowdistError("--database needs --into, with the name of the table to write.")
    if args.append and args.into is None:
        raise RowdistError("--append needs --into, with the name of the table to add to.")
    schema = build_result_schema(result_type.__name__.lower(), source.provenance.key)
    if args.output:
        targets.validate_target(
            args.output, None, replace=args.replace, provenance=source.provenance, schema=schema
        )
    if args.into is not None:
        targets.validate_target(
            args.database,
            args.into,
            replace=_should_replace_table(args),
            provenance=source.provenance,
            schema=schema,
            append=args.append,
        )
    if args.save:
        archive.validate_archive_path(args.save, source.provenance)
    locations = [resolve_location(name) for name in (args.output, args.save, args.database) if name]
    paths = [os.path.realpath(location) for location in locations if isinstance(location, Path)]
    if len(set(paths)) < len(paths):
        raise RowdistError(
            "--output, --save and --database would write two files to the same path. "
            "Give each a different path."
        )


def emit_result(
    args: Namespace, terminal: Terminal, result: AnyResult, **summary_options: Any
) -> None:
    """Write `result`, then display it. In this order, a broken pipe loses no output file."""
    messages = write_outputs(args, result)
    summary = result.build_summary(**summary_options)
    show_columns(terminal, result.metric)
    terminal.show_summary(summary)
    for message in messages:
        terminal.print_line(message)


def write_outputs(args: Namespace, result: AnyResult) -> list[str]:
    """Write `result` to --save, --output and --into, and return a message for each target."""
    messages = []
    if args.save and not isinstance(result, Neighbors):
        result.save(args.save)
    if args.output:
        result.write(args.output, replace=args.replace)
        messages.append(f"Wrote {args.output}")
    if args.into is not None:
        result.write(
            args.database, args.into, replace=_should_replace_table(args), append=args.append
        )
        messages.append(f"Wrote table {args.into}")
    if args.save:
        messages.append(f"Saved {args.save}")
    return messages


def _should_replace_table(args: Namespace) -> bool:
    """Return whether --replace applies to --into. With --append and --output, it does not."""
    return bool(args.replace) and not (args.append and args.output)


def show_columns(terminal: Terminal, metric: Metric) -> None:
    """Print the columns that `metric` uses, and those that it leaves out."""
    terminal.print_line(f"Columns used: {', '.join(map(format_value, metric.names))}")
    for note in metric.left_out_notes:
        terminal.print_line(note)
    terminal.print_line("")
