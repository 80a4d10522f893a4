"""The HTML report: its text, its rendering in a browser, and the validation of its path."""

import datetime as dt
import html
import re
import shutil

import duckdb
import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist import RowdistError, progress, sampling
from rowdist.outlier_detection import scoring_job

pytestmark = pytest.mark.filterwarnings("error", "ignore::rowdist_sql.errors.RowdistWarning")

INJECTION_STRINGS = [
    "<script>document.title='run'</script>",
    "<img src=x onerror=\"document.title='run'\">",
    "</text></svg><h1>",
    "{{ 7 * 7 }} &lt; $x^$",
    '"><style>*{display:none}</style>',
    "--><i>",
]


def make_wide_table():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(60, 200)) + 3 * rng.integers(0, 2, (60, 1))
    return pd.DataFrame(cells).add_prefix("a_long_name_for_measurement_")


EDGE_CASE_TABLES = {
    "one column": pd.DataFrame({"a": list("xxxyyz")}),
    "three rows": pd.DataFrame({"a": [1, 2, 9], "b": list("xxy")}),
    "all alike": pd.DataFrame({"a": [1] * 5, "b": [None] * 5}),
    "extremes": pd.DataFrame(
        {
            "huge": [-1e308, 0, 1, 2, 3, 1e308],
            "tiny": [0, 1e-300, 0, 0, 0, 0],
            "close": [1e15 + i / 8 for i in range(6)],
            "infinite": [np.inf, -np.inf, None, np.inf, np.inf, np.inf],
            "lone": [1, None, None, None, None, None],
        }
    ),
    "times and long names": pd.DataFrame(
        {
            "都道府県" * 20: ["東京都千代田区" * 20, "مدينة القاهرة", None] * 4,
            "W" * 300: ["W" * 300, "", " "] * 4,
            "day": [dt.date(2024, month, 1) for month in range(1, 13)],
            "clock": [dt.time(hour) for hour in range(12)],
            "span": pd.to_timedelta(range(12), "h"),
            "empty": np.nan,
        }
    ),
    "200 columns": make_wide_table(),
}


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        launch_flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield driver.chromium.launch(executable_path=chromium, args=launch_flags)


@pytest.fixture
def open_report(browser):
    """Return a function that opens a report offline.

    It asserts that the page makes no request, logs nothing and has no horizontal overflow.
    """
    context = browser.new_context(offline=True)

    def open_and_check(path):
        page, events = context.new_page(), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(path.as_uri())
        for width in (360, 820, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]
        return page

    yield open_and_check
    context.close()


@pytest.fixture(scope="module")
def keyed_orders(orders):
    return rowdist.table(orders, key="order_id")


@pytest.fixture(scope="module")
def report_path(keyed_orders, tmp_path_factory):
    return rowdist.report(keyed_orders, tmp_path_factory.mktemp("report") / "orders.html")


def read_report_text(path):
    """Return the text of the report at `path`, without tags and with whitespace collapsed."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", path.read_text("utf-8"))).split())


@pytest.mark.slow
def test_report_text_matches_results(report_path, keyed_orders):
    text, outliers = read_report_text(report_path), rowdist.outliers(keyed_orders)
    row_indices = [group[0] for group in outliers.group_top_findings(10)]
    for row, reason in zip(row_indices, outliers.reasons(row_indices), strict=True):
        assert f"order_id {100_001 + row} score {outliers.scores[row]:.1f} {reason}" in text
    mistake = rowdist.mistakes(keyed_orders).to_frame().fillna({"value": "missing"}).iloc[0]
    assert f"order_id {mistake.order_id}: {mistake.column} is {mistake.value}" in text
    assert f"confidence {mistake.confidence:.0%} {mistake.evidence}." in text
    for cluster in rowdist.cluster(keyed_orders).describe().itertuples():
        traits = cluster.traits.replace("). ", ") ")
        heading = f"{cluster.cluster} {cluster.size} rows {cluster.share:.0%}"
        assert f"{heading} {traits} Most typical: order_id {cluster.typical_order_id}" in text
    assert "orders 600 rows, compared on 8 columns" in text
    assert "Left out order_id : key" in text


@pytest.mark.slow
def test_report_renders_offline_with_anomalous_cells_highlighted(
    report_path, keyed_orders, open_report
):
    page = open_report(report_path)
    assert page.locator("figure svg").count() == 5 + 8
    assert all(svg.bounding_box()["height"] > 100 for svg in page.locator("figure svg").all())
    scatter_image = page.locator("#clusters image").first
    assert scatter_image.evaluate("image => image.decode().then(() => image.getBBox().width)") > 100

    highlighted_columns = page.locator("#outliers li").first.locator(".odd bdi").all_inner_texts()
    assert set(highlighted_columns) == set(
        re.findall(r"(\w+) is ", rowdist.outliers(keyed_orders).reasons()[0])
    )
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
    assert len(ids) == len(set(ids))


@pytest.mark.slow
def test_markup_in_values_and_names_is_escaped(open_report, tmp_path):
    frame = pd.DataFrame(dict.fromkeys(INJECTION_STRINGS[:4], INJECTION_STRINGS * 3))
    frame[INJECTION_STRINGS[4]] = [f"{INJECTION_STRINGS[1]}{i}" for i in range(len(frame))]
    frame[INJECTION_STRINGS[5]] = [[1]] * len(frame)
    frame.columns = [f"{name}." for name in frame.columns]
    connection = duckdb.connect()
    connection.execute(f'CREATE TABLE "</title>{INJECTION_STRINGS[0]}" AS FROM frame')
    source = rowdist.table(
        connection, f"</title>{INJECTION_STRINGS[0]}", key=f"{INJECTION_STRINGS[4]}."
    )
    page = open_report(rowdist.report(source, tmp_path / "report.html", 6))

    assert page.title() == f"</title>{INJECTION_STRINGS[0]} · rowdist report"
    assert page.locator("script, img, i, [onerror]").count() == 0
    assert page.locator("h1").count() == 1
    assert all(value in page.inner_text("body") for value in INJECTION_STRINGS)
    assert {INJECTION_STRINGS[2], "--><i>"} <= set(page.locator("svg text").all_text_contents())


@pytest.mark.parametrize("name", EDGE_CASE_TABLES)
@pytest.mark.slow
def test_edge_case_tables_fit_the_viewport(name, open_report, tmp_path):
    path = rowdist.report(EDGE_CASE_TABLES[name], tmp_path / "report.html")
    page = open_report(path)
    assert page.locator("tbody th").all_inner_texts() == list(EDGE_CASE_TABLES[name])
    grouped_row_count = sum(map(int, re.findall(r"(\d+) more row", page.inner_text("#outliers"))))
    entry_count = page.locator("#outliers li").count()
    assert entry_count == min(10, len(EDGE_CASE_TABLES[name]) - grouped_row_count)
    assert path.stat().st_size < 2_000_000
    assert ("draws the other 170" in read_report_text(path)) == (name == "200 columns")


@pytest.mark.slow
def test_report_is_deterministic_and_fits_metric_once(report_path, keyed_orders, tmp_path):
    stages = []
    with progress.register_listener(lambda description, _: stages.append(description)):
        second_path = rowdist.report(keyed_orders, str(tmp_path / "orders.html"))
    assert second_path.read_bytes() == report_path.read_bytes()
    assert stages.count("Counting") == 1
    assert "Drawing" in stages


@pytest.mark.slow
def test_report_accepts_k_and_metric_fitted_on_other_rows(orders, tmp_path):
    metric = rowdist.fit(orders[:200][["total", "product"]], "gower")
    text = read_report_text(rowdist.report(orders, tmp_path / "report.html", 15, metric=metric))
    assert "15 clusters" in text
    assert "These are the 12 largest." in text
    assert "How many clusters" not in text
    assert "gower , fitted on 200 rows" in text
    assert "region : not in the metric" in text


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.slow
def test_report_notes_sampling_unless_exact(exact, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", 9000)
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", 8500)
    monkeypatch.setattr(scoring_job, "MAX_IN_MEMORY_ROW_COUNT", 9000)
    rows = rowdist.demo.orders(10_000)[["product", "total"]]
    rows.loc[9999, "total"] = 1e9
    text = read_report_text(rowdist.report(rows, tmp_path / "report.html", 3, exact=exact))
    assert text.count("a sample of 8,500 of the 10,000 rows") == (0 if exact else 1)
    assert text.count("The other scores are estimates") == (0 if exact else 1)
    assert re.search(r"row \d+ score", text)[0] == "row 9999 score"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("table.html", "is the source"),
        ("no/report.html", "No directory"),
        ("a.csv", "End the name"),
    ],
)
def test_invalid_path_is_rejected_before_any_computation(name, message, orders, tmp_path):
    source, stages = tmp_path / "table.html", []
    orders.to_parquet(source)
    original_bytes = source.read_bytes()
    with progress.register_listener(lambda description, _: stages.append(description)):
        with pytest.raises(RowdistError, match=message):
            rowdist.report(source, tmp_path / name)
    assert stages == []
    assert list(tmp_path.iterdir()) == [source]
    assert source.read_bytes() == original_bytes


def test_failure_preserves_previous_report(orders, tmp_path):
    path = tmp_path / "report.html"
    previous_report = "<title>t · rowdist report</title>"
    path.write_text(previous_report, "utf-8")
    with pytest.raises(RowdistError, match="1 row has no neighbours"):
        rowdist.report(orders[:1], path)
    assert path.read_text("utf-8") == previous_report
