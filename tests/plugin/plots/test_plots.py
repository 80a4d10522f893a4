"""Each plot displays the data of its metric or result."""

import io
import pickle
import subprocess
import sys
import xml.etree.ElementTree as ET

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import rowdist
from rowdist import RowdistError, plots
from rowdist.distance.learners import METHODS
from rowdist.formatting.values import format_percent
from rowdist.plots.canvas import format_label, get_cluster_color

pytestmark = pytest.mark.filterwarnings("error", "ignore::rowdist_sql.errors.RowdistWarning")


@pytest.fixture(scope="module")
def clusters(orders):
    return rowdist.cluster(rowdist.table(orders, key="order_id"))


def read_heatmap(plot):
    """Return the plotted matrix as a labeled frame, with 0 for empty cells."""
    axes = plot.axes[0]
    names = [text.get_text() for text in axes.get_yticklabels()]
    assert names == [text.get_text() for text in axes.get_xticklabels()]
    return pd.DataFrame(axes.collections[0].get_array().filled(0), names, names)


def read_svg_texts(plot):
    return [text.text for text in ET.fromstring(plot._repr_svg_()).findall(".//{*}text")]


@pytest.mark.slow
def test_relations_shows_association_matrix_with_associated_columns_adjacent(clusters):
    metric, heatmap = clusters.metric, read_heatmap(plots.relations(clusters.metric))
    np.testing.assert_allclose(heatmap.loc[metric.names, metric.names], metric.association)
    assert abs(heatmap.index.get_loc("channel") - heatmap.index.get_loc("delivery")) == 1


def test_value_heatmap_shows_distances_with_similar_values_adjacent(clusters):
    heatmap = read_heatmap(plots.values(clusters.metric, "product"))
    expected = clusters.metric.value_distances("product")
    np.testing.assert_allclose(heatmap.loc[expected.index, expected.index], expected)
    indices = heatmap.index.get_indexer(["paper", "toner", "desks", "coffee"])
    assert np.ptp(indices) == 3


def test_value_heatmap_keeps_ordinal_order():
    frame = pd.DataFrame({"size": list("LLLLMSSX"), "n": range(8)})
    metric = rowdist.fit(frame, ordinal={"size": list("SMLX")})
    assert list(read_heatmap(plots.values(metric, "size")).index) == list("SMLX")


def test_value_heatmap_shows_only_most_frequent_values():
    values = [f"rare{i}" for i in range(6000)] + [f"usual{i}" for i in range(18)] * 50
    plot = plots.values(rowdist.fit(pd.DataFrame({"a": values})), "a")
    assert set(read_heatmap(plot).index) == {f"usual{i}" for i in range(18)}
    assert "18 commonest of 6,018" in plot.caption


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_numeric_curve_is_distance_from_lowest_value(orders, method):
    metric = rowdist.fit(orders, method, columns=["total", "product", "channel"])
    x, y = plots.values(metric, "total").axes[0].lines[0].get_data()
    rows = pd.DataFrame({"total": x, "product": "toys", "channel": "web"})
    np.testing.assert_allclose(y, metric.pairwise(rows[:1], rows)[0], atol=1e-5)


@pytest.mark.slow
def test_numeric_axis_trims_extreme_values_and_formats_dates():
    days = pd.date_range("2024-01-01", periods=100).date
    frame = pd.DataFrame({"day": days.repeat(10), "x": [1e12, np.inf, *np.linspace(0, 1, 998)]})
    metric = rowdist.fit(frame)
    assert plots.values(metric, "x").axes[0].get_xlim()[1] < 1.1
    assert {"2024-01-01", "2024-04-09"} <= set(read_svg_texts(plots.values(metric, "day")))


def test_cluster_map_separates_clusters_and_colors_them_by_label(clusters):
    scatter = plots.cluster_map(clusters).axes[0].collections[0]
    points, colors = scatter.get_offsets().data, scatter.get_facecolors()[:, :3]
    palette = np.array([to_rgb(get_cluster_color(label)) for label in range(clusters.k)])
    labels = (colors[:, None] == palette).all(axis=2).argmax(axis=1)
    assert np.bincount(labels).tolist() == np.bincount(clusters.labels).tolist()
    centers = np.array([np.median(points[labels == label], axis=0) for label in range(clusters.k)])
    nearest = np.linalg.norm(points[:, None] - centers, axis=2).argmin(axis=1)
    assert (nearest == labels).mean() > 0.85


@pytest.mark.slow
def test_cluster_map_caption_reports_sampled_and_omitted_rows(clusters):
    rows = rowdist.demo.orders(7000)
    rows.loc[::400, "total"] = 1e12
    plot = plots.cluster_map(clusters, rows)
    omitted_count = 5000 - len(plot.axes[0].collections[0].get_offsets())
    assert 0 < omitted_count <= 18
    assert "(5,000 of 7,000)" in plot.caption
    assert f"Too far out to show: {omitted_count}." in plot.caption


@pytest.mark.parametrize("row_count", [60, 2000])
@pytest.mark.parametrize("remote_value", [2.5, 4, 100])
@pytest.mark.slow
def test_cluster_map_omits_single_remote_row(row_count, remote_value):
    frame = pd.DataFrame(
        np.random.default_rng(0).uniform(-1, 1, (row_count, 2)), columns=["x", "y"]
    )
    clusters = rowdist.cluster(frame, 3)
    frame.loc[0] = remote_value
    plot = plots.cluster_map(clusters, frame)
    assert len(plot.axes[0].collections[0].get_offsets()) == row_count - 1
    assert "Too far out to show: 1." in plot.caption


def test_largest_profile_marker_is_leading_trait(clusters):
    axes = plots.profiles(clusters).axes[0]
    areas = axes.collections[0].get_sizes().reshape(-1, clusters.k)
    top_columns = [axes.get_yticklabels()[i].get_text() for i in areas.argmax(axis=0)]
    assert top_columns == clusters.traits().groupby("cluster")["column"].first().tolist()


def test_silhouette_plot_marks_selected_k(clusters):
    curve, selected_marker, stability, _ = plots.silhouettes(clusters).axes[0].lines
    np.testing.assert_array_equal(stability.get_ydata(), clusters.stability)
    np.testing.assert_array_equal(curve.get_ydata(), clusters.curve)
    assert selected_marker.get_xydata().tolist() == [[clusters.k, clusters.curve.max()]]


def test_score_histogram_counts_every_row(orders):
    all_bars, top_bars = plots.scores(rowdist.outliers(orders), top=7).axes[0].patches
    assert all_bars.get_data().values.sum() == len(orders)
    assert top_bars.get_data().values.sum() == 7
    assert top_bars.get_data().values[-1] > 0


def test_values_render_literally_regardless_of_user_rcparams():
    values = ["$5 to $10", r"$\nosuch{$", "<b>&amp;</b>", "東京", "a\x00b"]
    metric = rowdist.fit(pd.DataFrame({"$x^$": values * 2}))
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        original_rcparams = dict(matplotlib.rcParams.copy())
        svg_texts = read_svg_texts(plots.values(metric, "$x^$"))
        assert dict(matplotlib.rcParams.copy()) == original_rcparams
    assert {"$x^$", *values[:4], r"a\x00b"} <= set(svg_texts)


@pytest.mark.slow
def test_plot_is_picklable_matplotlib_figure():
    plot = plots.values(rowdist.fit(pd.DataFrame({"a": [r"$\nosuch{$", "b"]})), "a")
    assert isinstance(plot, Figure)
    buffer = io.BytesIO()
    pickle.loads(pickle.dumps(plot)).savefig(buffer, format="png")
    assert buffer.getvalue().startswith(b"\x89PNG")


@pytest.mark.slow
def test_matplotlib_is_imported_lazily_and_pyplot_never():
    script = """
import sys, rowdist
metric = rowdist.fit(rowdist.demo.orders(50))
assert "matplotlib" not in sys.modules
rowdist.plots.relations(metric).svg()
assert "matplotlib.pyplot" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-W", "ignore", "-c", script]).returncode == 0


def test_labels_are_elided_and_percentages_do_not_round_to_extremes():
    assert format_label("measurement_of_the_thing_17") == "measurement…ing_17"
    assert format_label("東京都千代田区丸の内一丁目") == "東京都千代…一丁目"
    assert [format_label(value) for value in (None, "", 1.5)] == ["missing", '""', "1.5"]
    percentages = [format_percent(fraction) for fraction in (0, 0.001, 0.5, 0.999, 1)]
    assert percentages == ["0%", "<1%", "50%", ">99%", "100%"]


def test_invalid_plot_request_raises_error_with_hint(clusters, orders, tmp_path):
    with pytest.raises(RowdistError, match="Did you mean 'product'"):
        plots.values(clusters.metric, "prodcut")
    with pytest.raises(RowdistError, match="without k"):
        plots.silhouettes(rowdist.cluster(orders, 2))
    clusters.save(tmp_path / "clusters")
    with pytest.raises(RowdistError, match="Pass the table"):
        plots.cluster_map(rowdist.load(tmp_path / "clusters"))
