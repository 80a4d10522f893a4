"""Plots of results: clusters and outlier scores."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import NullLocator

from rowdist.clustering.clusters import Clusters
from rowdist.distance.embedding import fit_embedding
from rowdist.outlier_detection.outliers import Outliers
from rowdist.plots.canvas import (
    FULL_WIDTH,
    HIGHLIGHT_COLOR,
    NARROW_WIDTH,
    PRIMARY_COLOR,
    Plot,
    apply_style,
    create_plot,
    format_label,
    get_cluster_color,
    remove_frame,
)
from rowdist.sampling import read_batch, sample_by_content
from rowdist_sql.aggregation.engine import open_engine
from rowdist_sql.aggregation.sampling import draw_rows
from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import RowdistError, validate_number
from rowdist_sql.readers.sources import Data
from rowdist_sql.winsorization import compute_trimmed_range

MAX_PLOTTED_ROW_COUNT = 5000
MAX_CLUSTER_COUNT = 12  # only this many of the largest clusters get a badge and a profile
MAX_COLUMN_COUNT = 14  # in the profile plot
# The map's margin around the trimmed bounding box of the points, relative to its longer side.
VIEW_MARGIN_FRACTION = 0.3


@apply_style()
def cluster_map(clusters: Clusters, data: Data | None = None, *, seed: int = 0) -> Plot:
    """Plot a two-dimensional embedding of a sample of the rows, colored by cluster.

    Parameters
    ----------
    clusters : Clusters
        A clustering result.
    data : table, optional
        The rows to plot, in any form that `rowdist.cluster` accepts. The default is the table that
        was clustered.
    seed : int, default 0
        The random seed of the sample and the embedding.

    Returns
    -------
    matplotlib.figure.Figure
        A scatter plot of at most 5,000 rows. Points far from all the others are omitted, and
        counted in the caption.

    Raises
    ------
    RowdistError
        If `seed` is not a non-negative integer, or if `data` is omitted and `clusters` was loaded
        from a file, which stores no rows.
    """
    validate_number("seed", seed, 0, is_integer=True)
    metric, rows, row_count = clusters.metric, clusters.sample_rows, len(clusters.labels)
    if data is not None:
        with open_engine(data) as engine:
            row_count = engine.count_rows()
            rows = read_batch(metric, engine, sample_by_content(metric, engine, seed)).rows
    if rows is None:
        raise RowdistError("This result was saved without its rows. Pass the table as data.")
    # The sample is shuffled, so that no cluster is drawn entirely over another.
    rows = draw_rows(rows, metric.encoder.features, MAX_PLOTTED_ROW_COUNT, seed)

    # Use the clustering's feature weights, or a feature that it ignored could dominate the map.
    feature_weights = clusters.centroids.grid.feature_weights
    weighted_components = [
        component.scale_distances(weight)
        for component, weight in zip(metric.components, feature_weights, strict=True)
    ]
    embedding = fit_embedding(replace(metric, components=weighted_components), rows, seed=seed)
    points, labels = embedding.embed_rows(rows), clusters.predict(rows)
    is_visible = _compute_visibility_mask(points)
    points, labels = points[is_visible], labels[is_visible]

    sample_note = f" ({len(rows):,} of {row_count:,})" if len(rows) < row_count else ""
    caption = f"Each dot is a row{sample_note}, and similar rows lie close together."
    relative_error = embedding.median_relative_error
    if relative_error >= 0.01:
        caption += f" Flattening changes a typical distance by {relative_error:.0%}."
    if not is_visible.all():
        caption += f" Too far out to show: {np.count_nonzero(~is_visible):,}."
    plot, axes = create_plot("A map of the rows", caption, FULL_WIDTH, 4.1)

    palette = to_rgba_array([get_cluster_color(label) for label in range(clusters.k)], 0.55)
    marker_area = np.clip(25_000 / len(points), 6, 60)
    axes.scatter(
        points[:, 0], points[:, 1], s=marker_area, c=palette[labels], linewidths=0, rasterized=True
    )
    for label in np.unique(labels[labels < MAX_CLUSTER_COUNT]).tolist():
        members = points[labels == label]
        distances_to_median = np.abs(members - np.median(members, axis=0)).sum(axis=1)
        x, y = members[distances_to_median.argmin()]
        _draw_cluster_badge(axes, label, x, y)
    axes.set_aspect("equal", "datalim")
    axes.margins(0.03)
    axes.set_axis_off()
    return plot


@apply_style()
def profiles(clusters: Clusters) -> Plot:
    """Plot how strongly each column separates each cluster from the whole table.

    Parameters
    ----------
    clusters : Clusters
        A clustering result.

    Returns
    -------
    matplotlib.figure.Figure
        A dot matrix of at most 14 columns by the 12 largest clusters. A dot's area is the
        `separation` of `Clusters.traits`, relative to the maximum for its cluster.
    """
    separations = clusters.traits().pivot(index="column", columns="cluster", values="separation")
    column_count, cluster_count = separations.shape
    separations = separations.iloc[:, :MAX_CLUSTER_COUNT]
    # Normalize per cluster, or the large separations of a small cluster would dominate.
    separations = separations / separations.max().clip(lower=1e-9)
    top_columns = np.square(separations).sum(axis=1).nlargest(MAX_COLUMN_COUNT).index
    separations = separations.loc[top_columns]
    plotted_column_count, plotted_cluster_count = separations.shape

    caption = "Each cluster's largest dots are the columns where it differs most from the table."
    if plotted_column_count < column_count:
        caption += (
            f" These are the {plotted_column_count} most telling of {column_count:,} columns."
        )
    if plotted_cluster_count < cluster_count:
        caption += f" These are the first {plotted_cluster_count} of {cluster_count:,} clusters."
    height = 0.5 + 0.23 * plotted_column_count
    plot, axes = create_plot("What sets each cluster apart", caption, FULL_WIDTH, height)

    y, x = np.indices(separations.shape).reshape(2, -1)
    marker_areas = 170 * separations.to_numpy().ravel()
    axes.scatter(x, y, s=marker_areas, c=[get_cluster_color(label) for label in x], linewidths=0)
    for label in range(plotted_cluster_count):
        _draw_cluster_badge(axes, label, label, -1.3)
    axes.set_yticks(range(plotted_column_count), [format_label(name) for name in separations.index])
    axes.set(
        xticks=[], xlim=(-0.6, plotted_cluster_count - 0.4), ylim=(plotted_column_count - 0.4, -2)
    )
    axes.grid(axis="y")
    remove_frame(axes)
    return plot


@apply_style()
def silhouettes(clusters: Clusters) -> Plot:
    """Plot the silhouette and the stability of each number of clusters that was evaluated.

    Parameters
    ----------
    clusters : Clusters
        A clustering result whose `k` was selected automatically.

    Returns
    -------
    matplotlib.figure.Figure
        The curves `clusters.curve` and `clusters.stability`, with the selected `k` marked.

    Raises
    ------
    RowdistError
        If there is no curve, because `k` was given or the table had fewer than 3 rows.
    """
    curve = clusters.curve
    if curve.empty:
        raise RowdistError(
            "No k was chosen, so there is no curve. Cluster 3 or more rows without k."
        )
    caption = (
        "The silhouette is near 1 when clusters are tight and far apart, and near 0 when they "
        "blend. Stability is near 1 when the same clusters come back in other samples of the rows. "
        f"The large dots mark the {clusters.k} that were chosen."
    )
    plot, axes = create_plot("How many clusters", caption, FULL_WIDTH, 2.4)
    for series, marker, line_style in [(curve, "o", "-"), (clusters.stability, "s", "--")]:
        if len(series):
            style = marker + line_style
            axes.plot(
                series, style, color=PRIMARY_COLOR, markerfacecolor="white", label=series.name
            )
            axes.plot(clusters.k, series[clusters.k], marker, color=PRIMARY_COLOR, markersize=10)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    axes.set(xticks=curve.index[:: 1 + len(curve) // 20], xlabel="clusters")
    axes.set_ylim(min(0, 1.2 * curve.min()), 1.08)
    axes.grid(axis="y")
    return plot


@apply_style()
def scores(outliers: Outliers, top: int = 10) -> Plot:
    """Plot a histogram of the outlier scores, with the highest scores highlighted.

    Parameters
    ----------
    outliers : Outliers
        An outlier detection result.
    top : int, default 10
        The number of highest-scoring rows to highlight.

    Returns
    -------
    matplotlib.figure.Figure
        A histogram of 50 bins, with the row count on a logarithmic axis.

    Raises
    ------
    RowdistError
        If `top` is not a non-negative integer.
    """
    top_scores = outliers.scores[outliers.oddest(top)]
    caption = f"Higher is odder. The {len(top_scores):,} oddest rows are in red."
    plot, axes = create_plot("Outlier scores", caption, NARROW_WIDTH, 2.4)
    counts, edges = np.histogram(outliers.scores, 50)
    top_counts, _ = np.histogram(top_scores, edges)
    axes.stairs(counts, edges, fill=True, baseline=0.5, color="#9dc0e3")
    axes.stairs(top_counts, edges, fill=True, baseline=0.5, color=HIGHLIGHT_COLOR)
    axes.set(yscale="log", ylim=(0.5, max(12, 1.5 * counts.max())), xlabel="score", ylabel="rows")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.grid(axis="y")
    return plot


def _compute_visibility_mask(points: FloatArray) -> Any:
    """Mask the (n, 2) `points`: False for one so remote that it would compress the others."""
    low, high = compute_trimmed_range(np.sort(points, axis=0))
    margin = VIEW_MARGIN_FRACTION * np.max(high - low) or np.inf
    return ((low - margin <= points) & (points <= high + margin)).all(axis=1)


def _draw_cluster_badge(axes: Axes, label: int, x: float, y: float) -> None:
    """Draw a cluster's `label` at (`x`, `y`), so that it is not identified by color alone."""
    color = get_cluster_color(label)
    axes.plot(x, y, "o", color=color, markersize=16, markeredgecolor="white", mew=1.2)
    axes.text(x, y, str(label), ha="center", va="center_baseline", color="white", weight="bold")
