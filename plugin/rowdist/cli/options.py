"""Resolution of command-line options to a source, a metric or a saved result."""

import json
from argparse import Namespace
from typing import Any, TypeVar

import rowdist
from rowdist.cli.arguments import COLUMN_LIST_OPTIONS, READER_OPTIONS
from rowdist.clustering.clusters import Clusters
from rowdist.distance.metric import Metric
from rowdist.error_detection.mistakes import Mistakes
from rowdist.outlier_detection.outliers import Outliers
from rowdist_sql.errors import RowdistError
from rowdist_sql.readers.header_detection import ReaderOptions
from rowdist_sql.readers.sources import open_lazy_source
from rowdist_sql.schema.table import Source

# The options that configure the fit of a metric, and so conflict with a saved one.
FIT_OPTIONS = (*COLUMN_LIST_OPTIONS, "method", "ordinal", "weight", "option")
ResultT = TypeVar("ResultT", Outliers, Mistakes, Clusters)


def resolve_source(args: Namespace) -> Source:
    """Open the table that SOURCE, --table, --query, --key and the reader options describe."""
    reader_options = ReaderOptions(**{name: getattr(args, name) for name in READER_OPTIONS})
    source = open_lazy_source(args.source, args.table, args.query, reader_options)
    if args.key:
        return rowdist.table(source, key=parse_column_names(args.key, source))
    return source


def parse_column_names(tokens: list[str], source: Source) -> list[str]:
    """Split each token at its commas, unless the whole token names a column of `source`."""
    names = []
    for token in tokens:
        names.extend([token] if token in source.provenance.columns else token.split(","))
    return names


def resolve_metric(args: Namespace, source: Source) -> Metric:
    """Load the metric from the --metric file, or else fit one to `source`."""
    if args.metric:
        reject_conflicting_options("metric", args, FIT_OPTIONS)
        loaded = rowdist.load(args.metric)
        return loaded if isinstance(loaded, Metric) else loaded.metric
    keywords: dict[str, Any] = {
        name: parse_column_names(getattr(args, name), source)
        for name in COLUMN_LIST_OPTIONS
        if getattr(args, name)
    }
    keywords["ordinal"] = {name: order.split(",") for name, order in args.ordinal or ()}
    keywords["weights"] = {name: _parse_value(text) for name, text in args.weight or ()}
    for name, text in args.option or ():
        if name in (*COLUMN_LIST_OPTIONS, "ordinal", "weights", "method", "data"):
            raise RowdistError(f"{name!r} is not an option of the method. See --help.")
        keywords[name] = _parse_value(text)
    return rowdist.fit(source, args.method or "e2dm", **keywords)


def _parse_value(text: str) -> object:
    """Parse `text` as JSON, also accepting ".5" for 0.5. Return it unchanged if it is not JSON."""
    try:
        return json.loads("0" + text if text.startswith(".") else text)
    except ValueError:
        return text


def load_result(path: str, result_type: type[ResultT]) -> ResultT:
    """Load the result saved at `path`, which must be a `result_type`."""
    loaded = rowdist.load(path)
    if not isinstance(loaded, result_type):
        command = "cluster" if result_type is Clusters else result_type.__name__.lower()
        raise RowdistError(
            f"{path!r} holds {type(loaded).__name__}, not {result_type.__name__}. "
            f"Make one with 'rowdist {command} --save'."
        )
    return loaded


def reject_conflicting_options(
    file_option: str, args: Namespace, conflicting_options: tuple[str, ...]
) -> None:
    """Raise if one of `conflicting_options` is set. `file_option` loads an already fitted file."""
    for name in conflicting_options:
        if getattr(args, name, None):
            flag = "-k" if name == "k" else f"--{name}"
            raise RowdistError(
                f"{flag} does not go with --{file_option}, which is already fitted. Drop one."
            )
