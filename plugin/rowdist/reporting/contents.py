"""The data that the report's template renders, built from the results for one table."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rowdist import plots, progress
from rowdist.clustering.clusters import Clusters
from rowdist.distance.learners import METHODS
from rowdist.distance.metric import Metric
from rowdist.error_detection.mistakes import Mistakes
from rowdist.formatting.values import escape_unprintable, format_value
from rowdist.outlier_detection.outliers import Outliers
from rowdist.plots.canvas import Plot, get_cluster_color
from rowdist.plots.metric_plots import select_associated_columns
from rowdist.plots.result_plots import MAX_CLUSTER_COUNT
from rowdist.results import describe_repeated_rows
from rowdist_sql.arrays import IntArray

MAX_FINDING_COUNT = 10  # entries in each of the outlier and mistake lists
MAX_CELL_COUNT = 16  # cells displayed per row
MAX_PLOTTED_COLUMN_COUNT = 30  # columns with a plot of their value distances


class RenderedPlot(NamedTuple):
    title: str
    caption: str
    svg: str


class ReportCell(NamedTuple):
    column: str
    value: str
    attribution: float = 0
    """The cell's fraction of the outlier score if it is one of the listed reasons, or else 0."""


class ClusterEntry(NamedTuple):
    label: int
    color: str
    size: int
    traits: list[str]
    key: str
    cells: list[ReportCell]
    """The cells of the cluster's medoid, which `key` identifies."""


class OutlierEntry(NamedTuple):
    key: str
    score: float
    reasons: list[str]
    cells: list[ReportCell]
    similar_rows: str
    """A description of the other rows that have the same reason."""


class MistakeEntry(NamedTuple):
    key: str
    column: str
    value: str
    suggestion: str
    confidence: float
    evidence: str
    similar_rows: str


class ReportContents(NamedTuple):
    """The variables of the template `page.html`."""

    title: str
    row_count: int
    method: str
    method_description: str
    fitted_row_count: int
    notes: list[str]

    cluster_count: int
    cluster_entries: list[ClusterEntry]
    """The `MAX_CLUSTER_COUNT` largest clusters."""
    cluster_notes: list[str]
    cluster_map: RenderedPlot
    profile_plot: RenderedPlot | None
    silhouette_plot: RenderedPlot | None

    outlier_entries: list[OutlierEntry]
    outlier_count: int
    outlier_notes: list[str]
    score_plot: RenderedPlot

    mistake_entries: list[MistakeEntry]
    mistakes_title: str

    columns: list[dict[str, Any]]
    exclusion_reasons: dict[str, str]
    association_plot: RenderedPlot | None
    categorical_plots: list[RenderedPlot]
    numeric_plots: list[RenderedPlot]
    unplotted_count: int
    """The number of non-constant columns that have no plot."""


def build_report_contents(
    title: str,
    column_names: list[str],
    clusters: Clusters,
    outliers: Outliers,
    mistakes: Mistakes,
    seed: int,
) -> ReportContents:
    """Explain the top findings and render the plots.

    `column_names` lists every column of the table, including those that the metric leaves out.
    """
    metric = clusters.metric
    progress.report_progress("Explaining")
    outlier_groups = outliers.group_top_findings(MAX_FINDING_COUNT)
    outlier_entries = _build_outlier_entries(outliers, outlier_groups)
    outlier_count = sum(map(len, outlier_groups))
    cluster_entries = _build_cluster_entries(clusters)

    features = metric.encoder.primary_features
    is_varying = np.array([len(feature.values) != 1 for feature in features])
    column_indices = select_associated_columns(metric, MAX_PLOTTED_COLUMN_COUNT)
    plotted_features = [features[i] for i in column_indices if is_varying[i]]
    categorical_plots: list[RenderedPlot] = []
    numeric_plots: list[RenderedPlot] = []
    for completed_count, feature in enumerate(plotted_features):
        progress.report_progress("Drawing", completed_count / len(plotted_features))
        gallery = categorical_plots if feature.values else numeric_plots
        gallery.append(_render_plot(plots.values(metric, feature.name)))

    cluster_map = _render_plot(plots.cluster_map(clusters, seed=seed))
    profile_plot = _render_plot(plots.profiles(clusters)) if clusters.k > 1 else None
    silhouette_plot = _render_plot(plots.silhouettes(clusters)) if len(clusters.curve) > 1 else None
    association_plot = _render_plot(plots.relations(metric)) if metric.association.any() else None

    exclusion_reasons = {
        _format_column_name(name): metric.left_out.get(name, "not in the metric")
        for name in column_names
        if name not in metric.names
    }
    return ReportContents(
        title=format_value(title),
        row_count=len(clusters.labels),
        method=metric.method,
        method_description=METHODS[metric.method].description,
        fitted_row_count=metric.row_count,
        notes=metric.notes,
        cluster_count=clusters.k,
        cluster_entries=cluster_entries,
        cluster_notes=clusters.notes,
        cluster_map=cluster_map,
        profile_plot=profile_plot,
        silhouette_plot=silhouette_plot,
        outlier_entries=outlier_entries,
        outlier_count=outlier_count,
        outlier_notes=outliers.notes,
        score_plot=_render_plot(plots.scores(outliers, outlier_count)),
        mistake_entries=_build_mistake_entries(mistakes),
        mistakes_title=mistakes.build_summary(0).title,
        columns=_build_column_records(metric),
        exclusion_reasons=exclusion_reasons,
        association_plot=association_plot,
        categorical_plots=categorical_plots,
        numeric_plots=numeric_plots,
        unplotted_count=int(is_varying.sum()) - len(plotted_features),
    )


def _build_cluster_entries(clusters: Clusters) -> list[ClusterEntry]:
    traits, medoid_keys = clusters.traits(), clusters.medoid_keys.to_pylist()
    entries = []
    for record in clusters.describe().head(MAX_CLUSTER_COUNT).itertuples():
        cluster_traits = traits[traits["cluster"] == record.cluster]
        leading_traits = cluster_traits["trait"][cluster_traits["leading"]].tolist()
        displayed_columns = set(cluster_traits["column"].head(MAX_CELL_COUNT))
        cells = [
            ReportCell(format_value(name), format_value(value))
            for name, value in record.example.items()
            if name in displayed_columns
        ]
        entries.append(
            ClusterEntry(
                label=record.cluster,
                color=get_cluster_color(record.cluster),
                size=record.size,
                traits=leading_traits or [record.traits],
                key=_format_key(medoid_keys[record.cluster]),
                cells=cells,
            )
        )
    return entries


def _build_outlier_entries(outliers: Outliers, groups: list[IntArray]) -> list[OutlierEntry]:
    """Build an entry for the first row of each group of row indices that share a reason."""
    row_indices = np.array([group[0] for group in groups])
    identifiers = outliers.get_row_identifiers()
    explanation, _ = outliers.build_explanation(row_indices)
    attributions = explanation.to_frame(row_indices)
    keys = identifiers.take(row_indices).to_pylist()
    entries = []
    for i, (row_index, key) in enumerate(zip(row_indices, keys, strict=True)):
        reasons = explanation.describe_row(i)
        row_attributions = attributions[attributions["row"] == row_index].head(MAX_CELL_COUNT)
        cells = {}
        for record in row_attributions.itertuples():
            attribution = record.share if record.column in reasons else 0
            cells[record.column] = ReportCell(
                format_value(record.column), format_value(record.value), attribution
            )
        entries.append(
            OutlierEntry(
                key=_format_key(key),
                score=outliers.scores[row_index],
                reasons=list(reasons.values()),
                cells=[cells[name] for name in outliers.metric.names if name in cells],
                similar_rows=escape_unprintable(describe_repeated_rows(identifiers, groups[i][1:])),
            )
        )
    return entries


def _build_mistake_entries(mistakes: Mistakes) -> list[MistakeEntry]:
    """Build an entry for the first finding of each of the top groups of findings."""
    identifiers = mistakes.get_row_identifiers()
    entries = []
    for indices in mistakes.group_top_findings(MAX_FINDING_COUNT):
        [key] = identifiers.take(indices[:1]).to_pylist()
        [finding] = mistakes.findings.take(indices[:1]).to_pylist()
        suggestion = finding["suggestion"]
        entries.append(
            MistakeEntry(
                key=_format_key(key),
                column=format_value(finding["column"]),
                value=format_value(finding["value"]),
                suggestion="" if suggestion is None else format_value(suggestion),
                confidence=finding["confidence"],
                evidence=escape_unprintable(finding["evidence"]),
                similar_rows=escape_unprintable(describe_repeated_rows(identifiers, indices[1:])),
            )
        )
    return entries


def _build_column_records(metric: Metric) -> list[dict[str, Any]]:
    """Return the rows of `metric.summary()`, with each column's name and missing fraction."""
    summary_records = metric.summary().to_dict("records")
    return [
        {
            "name": _format_column_name(feature.name),
            "missing": feature.missing_count / feature.row_count,
            **record,
        }
        for feature, record in zip(metric.encoder.primary_features, summary_records, strict=True)
    ]


def _format_key(key: Mapping[str, object]) -> str:
    """Format a row's key without rounding or truncating its values, so that it can be queried."""
    return ", ".join(
        f"{format_value(name)} {escape_unprintable(str(value))}" for name, value in key.items()
    )


def _format_column_name(name: str) -> str:
    """Format `name` like `format_value`, but without truncation."""
    return escape_unprintable(name) or format_value(name)


def _render_plot(plot: Plot) -> RenderedPlot:
    return RenderedPlot(format_value(plot.title), plot.caption, plot.remove_titles().svg())
