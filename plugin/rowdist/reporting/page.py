"""The `report` function, which analyzes a table and writes a self-contained HTML file."""

from dataclasses import replace
from pathlib import Path

import jinja2

from rowdist import progress
from rowdist.clustering.clusters import cluster
from rowdist.distance.metric import Metric
from rowdist.error_detection.mistakes import mistakes
from rowdist.formatting.values import format_count, format_percent
from rowdist.outlier_detection.outliers import outliers
from rowdist.reporting.contents import ReportContents, build_report_contents
from rowdist_sql.connections.file_locks import read_first_bytes
from rowdist_sql.connections.locations import FilePath, detect_file_format
from rowdist_sql.errors import RowdistError
from rowdist_sql.readers.sources import Data, open_source
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers.atomic import write_atomically
from rowdist_sql.writers.overwrite_checks import validate_file_target

# Identifies a file as a report of any release, and therefore as safe to overwrite.
TITLE_SUFFIX = " · rowdist report</title>"


def report(
    data: Data,
    path: FilePath,
    k: int | None = None,
    *,
    metric: Metric | str | None = None,
    seed: int = 0,
    exact: bool = False,
) -> Path:
    """Write an HTML report of a table's clusters, outliers, mistakes and columns.

    The file is self-contained and works offline. It contains values and some whole rows of the
    table.

    Parameters
    ----------
    data : table
        A data frame, a file path, a database URL or the result of `rowdist.table`.
    path : str or path-like
        The output file, ending in .html or .htm. An earlier report there is replaced atomically.
    k : int, optional
        The number of clusters. By default it is selected automatically.
    metric : Metric or str, optional
        A fitted metric, or the name of the method to fit. By default "e2dm" is fitted.
    seed : int, default 0
        The random seed.
    exact : bool, default False
        Whether to cluster and score a large table without sampling or approximation.

    Returns
    -------
    pathlib.Path
        The path of the report.

    Raises
    ------
    RowdistError
        If `path` has another suffix, belongs to the source or holds a file that is not a report,
        or if `data` cannot be read or has too few rows.
    """
    with open_source(data) as source:
        target = validate_report_path(path, source.provenance)
        with source.open_snapshot() as snapshot:
            clusters = cluster(snapshot, k, metric=metric, seed=seed, exact=exact)
            outlier_result = outliers(snapshot, metric=clusters.metric, seed=seed, exact=exact)
            mistake_result = mistakes(snapshot, clusters.metric, seed)
    # A data frame has no location and no name.
    title = target.stem if source.provenance.location is None else source.name
    contents = build_report_contents(
        title, list(snapshot.fields), clusters, outlier_result, mistake_result, seed
    )

    progress.report_progress("Writing")
    provenance = replace(source.provenance, upstream=(clusters.metric.provenance,))
    validated_path = validate_report_path(path, provenance)  # now also against the metric's source
    with write_atomically(validated_path, provenance.read_restrictions) as temporary_path:
        temporary_path.write_text(render_page(contents), "utf-8")
    return target


def validate_report_path(path: FilePath, provenance: Provenance) -> Path:
    """Return `path` as a Path, or raise RowdistError if a report may not be written to it."""
    target = validate_file_target(path, provenance, "a rowdist report", _is_report)
    if target.suffix.lower() not in (".html", ".htm"):
        raise RowdistError(f"Cannot write a report to {str(target)!r}. End the name in .html.")
    return target


def _is_report(path: Path) -> bool:
    if detect_file_format(path) != "text":
        return False
    return TITLE_SUFFIX.encode() in read_first_bytes(path, 4096)


def render_page(contents: ReportContents) -> str:
    """Render `page.html`, escaping every value except the plots' SVG markup."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rowdist.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_count": format_count, "format_percent": format_percent}
    return environment.get_template("page.html").render(contents._asdict())
