"""Plots of a fitted metric: associations between columns, and distances between values."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len
from scipy.cluster.hierarchy import leaves_list, linkage

from rowdist.distance.components import DistanceComponent, LookupDistance, compute_cell_distances
from rowdist.distance.metric import Metric
from rowdist.formatting.values import format_percent, format_value
from rowdist.plots.canvas import (
    AXIS_COLOR,
    FULL_WIDTH,
    NARROW_WIDTH,
    PRIMARY_COLOR,
    TEXT_COLOR,
    Plot,
    apply_style,
    create_plot,
    format_label,
    remove_frame,
)
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features import Feature

MAX_COLUMN_COUNT = 24  # in the association heatmap
MAX_VALUE_COUNT = 18  # in the heatmap of a categorical column
MAX_ANNOTATED_SIZE = 6  # a heatmap with more rows has a colorbar instead of numbers in its cells
MAX_BIN_COUNT = 40  # the approximate limit for the histogram of a numeric column
# Trimmed from each tail of a numeric column, so that extreme values do not compress the axis.
TAIL_FRACTION = 0.005
HEATMAP_COLORMAP = LinearSegmentedColormap.from_list(
    "shades", ["#f3f6fa", "#9dc0e3", PRIMARY_COLOR, "#14304f"]
)


@apply_style()
def relations(metric: Metric) -> Plot:
    """Plot the association between each pair of columns as a heatmap.

    Associated columns are adjacent. Of more than 24 columns, the 24 most associated are shown.

    Parameters
    ----------
    metric : Metric
        A fitted metric.

    Returns
    -------
    matplotlib.figure.Figure
        The heatmap, in which 0 is the association expected by chance.
    """
    column_indices = select_associated_columns(metric, MAX_COLUMN_COUNT)
    association = metric.encoder.reduce_to_columns(metric.association)
    association = association[np.ix_(column_indices, column_indices)]
    order = _compute_leaf_order(1 - association)
    caption = "The darker, the more two columns tell about each other; 0 is no more than chance."
    if len(column_indices) < len(metric.names):
        caption += (
            f" These are the {len(column_indices)} most related of {len(metric.names):,} columns."
        )
    plot, axes = create_plot("How the columns relate", caption, FULL_WIDTH, 4.4)
    names = [metric.names[i] for i in column_indices[order]]
    np.fill_diagonal(association, np.nan)
    _draw_heatmap(axes, association[np.ix_(order, order)], names, HEATMAP_COLORMAP)
    return plot


@apply_style()
def values(metric: Metric, name: str) -> Plot:
    """Plot the learned distances between the values of one column.

    Parameters
    ----------
    metric : Metric
        A fitted metric.
    name : str
        The name of a column that `metric` uses.

    Returns
    -------
    matplotlib.figure.Figure
        For a categorical or ordinal column, a heatmap of the distances between its 18 most
        frequent values. For a numeric or temporal column, the distance from the low end of its
        range as a curve, over a histogram of its values.

    Raises
    ------
    RowdistError
        If `metric` has no column `name`.
    """
    feature, component = metric.get_primary_feature(name)
    if isinstance(component, LookupDistance):
        return _plot_categorical_distances(feature, component)
    return _plot_numeric_distances(feature, component)


def select_associated_columns(metric: Metric, max_count: int) -> IntArray:
    """Return the sorted indices of the `max_count` columns with the highest total association."""
    total_association = metric.encoder.reduce_to_columns(metric.association).sum(axis=1)
    return np.sort(np.argsort(-total_association, kind="stable")[:max_count])


def _plot_categorical_distances(feature: Feature, component: DistanceComponent) -> Plot:
    codes = np.sort(np.argsort(-feature.counts, kind="stable")[:MAX_VALUE_COUNT]).astype(float)
    distances = compute_cell_distances(feature, component, codes[:, None], codes)
    order = np.arange(len(codes)) if feature.is_ordered else _compute_leaf_order(distances)
    caption = "Distances between values: darker is closer."
    if len(codes) < len(feature.values):
        caption += f" These are the {len(codes)} commonest of {len(feature.values):,}."
    plot, axes = create_plot(feature.name, caption, NARROW_WIDTH, 3.5)
    names = [feature.decode_cell(code) for code in codes[order]]
    _draw_heatmap(axes, distances[np.ix_(order, order)], names, HEATMAP_COLORMAP.reversed())
    return plot


def _plot_numeric_distances(feature: Feature, component: DistanceComponent) -> Plot:
    quantiles = feature.quantiles.clip(-1e300, 1e300)  # so that their range cannot overflow
    low, high = np.quantile(quantiles, [TAIL_FRACTION, 1 - TAIL_FRACTION], method="nearest")
    if low == high:
        low, high = quantiles[0], quantiles[-1]
    grid = np.linspace(low, high, 200)
    distances = compute_cell_distances(feature, component, grid[:1], grid)

    low_label = format_value(feature.decode_cell(low))
    caption = f"The line is the distance from {low_label}. The bars show where the rows are."
    if feature.missing_count:
        caption += f" Missing: {format_percent(feature.missing_count / feature.row_count)}."
    plot, axes = create_plot(feature.name, caption, NARROW_WIDTH, 1.9)
    axes.plot(grid, distances, color=PRIMARY_COLOR, linewidth=2, marker="o" if low == high else "")
    if low < high:
        quantiles = quantiles[(low <= quantiles) & (quantiles <= high)]
        _draw_histogram(axes, quantiles)

    axes.set_ylim(0, 1.05 * distances.max() or 1)
    axes.locator_params(nbins=4)
    if feature.type != "number":
        endpoints = np.unique([low, high])
        labels = [format_value(feature.decode_cell(endpoint)) for endpoint in endpoints]
        ticks = axes.set_xticks(endpoints, labels)
        for tick, alignment in zip(ticks, ("left", "right"), strict=False):
            tick.label1.set(horizontalalignment=alignment)
    elif (quantiles == quantiles.round()).all():
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    return plot


def _draw_histogram(axes: Axes, sorted_values: FloatArray) -> None:
    """Draw a background histogram, scaled to 90% of the height of `axes`.

    The bin width is a multiple of the resolution of the values, which prevents aliasing.
    """
    span = sorted_values[-1] - sorted_values[0]
    resolution = np.diff(np.unique(sorted_values)).min().clip(span / 1e6, span / 10)
    bin_width = resolution * np.ceil(span / resolution / MAX_BIN_COUNT)
    bin_indices = ((sorted_values - sorted_values[0] + resolution / 2) / bin_width).astype(int)
    counts = np.bincount(bin_indices)
    edges = sorted_values[0] - resolution / 2 + bin_width * np.arange(len(counts) + 1)
    heights = 0.9 * counts / counts.max()
    axes.stairs(heights, edges, fill=True, color=AXIS_COLOR, transform=axes.get_xaxis_transform())


def _compute_leaf_order(distances: FloatArray) -> IntArray:
    """Order a square distance matrix by average linkage, so that close items are adjacent."""
    if len(distances) < 3:
        return np.arange(len(distances))
    condensed_distances = distances[np.triu_indices(len(distances), 1)]
    dendrogram = linkage(condensed_distances, "average", optimal_ordering=True)
    return np.asarray(leaves_list(dendrogram), np.int64)


def _draw_heatmap(axes: Axes, matrix: FloatArray, names: list[str], colormap: Colormap) -> None:
    """Draw a square `matrix` whose rows and columns are `names`. NaN cells are left empty."""
    size = len(matrix)
    maximum = float(matrix.max(initial=0, where=~np.isnan(matrix))) or 1
    edges = np.arange(size + 1) - 0.5
    mesh = axes.pcolormesh(
        edges, edges, matrix, cmap=colormap, vmin=0, vmax=maximum, ec="white", lw=0.4
    )

    labels = [format_label(name) for name in names]
    font_size = 9 if size <= 12 else 8
    axes.set_yticks(range(size), labels, size=font_size)
    axes.set_xticks(range(size), labels, size=font_size)
    if size * max(map(cell_len, labels)) > 28:  # horizontal labels would overlap
        rotation = 55 if size <= 12 else 90
        for tick_label in axes.get_xticklabels():
            tick_label.set(rotation=rotation, ha="right", va="center", rotation_mode="anchor")
    axes.invert_yaxis()
    remove_frame(axes)

    if size <= MAX_ANNOTATED_SIZE:
        for y, x in np.argwhere(~np.isnan(matrix)):
            value = matrix[y, x]
            is_dark = sum(mesh.to_rgba(value)[:3]) < 1.7
            annotation = f"{value:.2f}" if value else "0"
            color = "white" if is_dark else TEXT_COLOR
            axes.text(x, y, annotation, ha="center", va="center", color=color)
    else:
        colorbar = axes.figure.colorbar(mesh, shrink=0.6, aspect=22, pad=0.02, ticks=MaxNLocator(3))
        colorbar.outline.set_visible(False)
        colorbar.ax.tick_params(length=0, labelsize=8)
