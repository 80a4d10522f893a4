"""Results on a local Spark cluster with two executors equal those on one machine."""

import datetime as dt
import os
import re
import shutil
import signal
import subprocess
import sys
from decimal import Decimal
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import rowdist
from rowdist import progress, sampling
from rowdist.outlier_detection import approximate_scoring, scoring_job
from rowdist_sql.aggregation.cooccurrence import count_cooccurrences
from rowdist_sql.aggregation.engine import open_engine
from rowdist_sql.aggregation.statistics import SAMPLE_ROW_COUNT
from rowdist_sql.features.encoding import build_feature_sql
from rowdist_sql.schema.table import BATCH_ROW_COUNT
from rowdist_sql.type_inference.semantic.column_options import ColumnOptions
from rowdist_sql.type_inference.semantic.profiling import build_table_profile
from support.tables import make_ledger, make_people, make_sales

pyspark = pytest.importorskip("pyspark", reason="Spark's tests need rowdist[spark]")
if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
    pytest.skip("Spark's tests need Java", allow_module_level=True)

from rowdist_integrations import spark as on_spark  # noqa: E402
from rowdist_integrations.spark import dataframes, executors, tasks, workers  # noqa: E402

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
]

SPECIAL_NAMES = [
    "a.b",
    "A.B",
    'it\'s "so" `x`',
    "x; DROP TABLE t; --",
    "",
    "*",
    "position",
    "c0",
    "😀",
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    spark_home = tmp_path_factory.mktemp("spark")
    # A local cluster works under SPARK_HOME, which would otherwise be the installed package.
    for name in ("bin", "jars", "python"):
        (spark_home / name).symlink_to(Path(pyspark.__file__).with_name(name))
    (spark_home / "RELEASE").touch()
    (spark_home / "tmp").mkdir()
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(spark_home / "tmp"),
        "spark.executorEnv.TMPDIR": str(spark_home / "tmp"),
        "spark.sql.warehouse.dir": str(spark_home / "warehouse"),
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "America/St_Johns",
        "spark.locality.wait": "0",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # faster startup
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(spark_home))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with pyspark.sql.SparkSession.builder.config(map=settings).getOrCreate() as session:
            jvm_process = session.sparkContext._gateway.proc
            yield session
    jvm_process.stdin.close()  # otherwise the JVM runs until pytest exits
    jvm_process.wait()


@pytest.fixture
def get_persistent_rdds(spark):
    """Yield the getter of persisted RDDs, and unpersist the scores of approximate searches."""
    yield spark.sparkContext._jsc.getPersistentRDDs
    for rdd in spark.sparkContext._jsc.getPersistentRDDs().values():
        rdd.unpersist()


def to_partitioned_frame(spark, table, *boundaries):
    """Return `table` as a DataFrame, in order, with partitions that end at `boundaries`."""
    offsets = [0, *boundaries, len(table)]
    positional_names = dataframes.make_positional_names(table.num_columns)
    empty_frame = spark.createDataFrame(table[:0].rename_columns(positional_names))
    names = empty_frame.columns

    def generate_partition(batches):
        for batch in batches:
            for i in batch[0].to_pylist():
                yield from table[offsets[i] : offsets[i + 1]].rename_columns(names).to_batches()

    partition_indices = spark.range(len(boundaries) + 1, numPartitions=len(boundaries) + 1)
    frame = partition_indices.mapInArrow(generate_partition, empty_frame.schema)
    return frame.toDF(*table.column_names)


def collect_last_column(frame):
    """Return the last column as an array, selected by position because names may be special."""
    names = dataframes.make_positional_names(len(frame.columns))
    return frame.toDF(*names).select(names[-1]).toArrow()[0].to_numpy()


def assert_metrics_equal(actual, expected):
    assert (actual.row_count, actual.left_out) == (expected.row_count, expected.left_out)
    assert (actual.options, actual.notes) == (expected.options, expected.notes)
    for name in ("encoder.columns", "encoder.features", "components"):
        actual_items = [to_nested_dict(item) for item in attrgetter(name)(actual)]
        expected_items = [to_nested_dict(item) for item in attrgetter(name)(expected)]
        np.testing.assert_equal(actual_items, expected_items)
    np.testing.assert_array_equal(actual.association, expected.association)


def to_nested_dict(item):
    if not hasattr(item, "__dataclass_fields__"):
        return item
    return {name: to_nested_dict(getattr(item, name)) for name in item.__dataclass_fields__}


@pytest.fixture(scope="module")
def orders_table(orders):
    """The orders, with the first 50 rows duplicated."""
    table = pa.Table.from_pandas(orders.drop(columns="order_id"), preserve_index=False)
    return pa.concat_tables([table, table[:50]])


@pytest.fixture(scope="module")
def all_types_table():
    """A table with every column type and missing values."""
    rng, row_count = np.random.default_rng(0), 300
    group = rng.integers(0, 3, row_count)

    def make_column(values, arrow_type=None):
        value_indices = (group * 2 + rng.integers(0, 3, row_count)) % len(values)
        return pa.array(
            [None if rng.random() < 0.1 else values[i] for i in value_indices], arrow_type
        )

    dst_change_times = [dt.datetime(2024, 11, 3, hour, 15) for hour in range(7)]
    serial_with_duplicate = np.arange(row_count)
    serial_with_duplicate[-2] = serial_with_duplicate[-3]
    columns = {
        "row": np.arange(row_count),
        "repeats": serial_with_duplicate,
        "token": [f"t{i}" for i in range(row_count)],
        "word": make_column(["a", "A", "", " ", "null", "x\0y", "'); --"]),
        "size": make_column(["S", "M", "L"]),
        "digits": make_column(["1", "2.5", "1e3", "-4"]),
        "flag": make_column([True, False]),
        "float": make_column([0.1, np.nan, -0.0, 0.0, np.inf, -np.inf, 1e12]),
        "single": make_column([0.1, 2.0, np.nan, 1e20], pa.float32()),
        "shop_id": make_column([2**62, 2**62 + 1, -1]),
        "money": make_column([Decimal(n) / 4 for n in (1, 8, -3, 10**18)], pa.decimal128(30, 2)),
        "day": make_column([dt.date(1500, 1, 1), dt.date(2024, 2, 29), dt.date(9999, 12, 31)]),
        "zoned": make_column(dst_change_times, pa.timestamp("us", "UTC")),
        "naive": make_column(dst_change_times, pa.timestamp("us")),
        "wait": make_column([dt.timedelta(seconds=s) for s in (-1, 0.5, 90_000)]),
        "late": pa.array([None] * (row_count - 20) + list(rng.normal(size=20))),
        "constant": np.full(row_count, 7),
        "void": pa.nulls(row_count),
        "list": make_column([[1, 2], [], [None]]),
        "struct": make_column([{"a.b": 1}, {"a.b": None}]),
        "bytes": make_column([b"\xff", b"\0"]),
    }
    return pa.table(columns | {name: make_column([*SPECIAL_NAMES, name]) for name in SPECIAL_NAMES})


def test_all_column_types_match_local_results(spark, all_types_table):
    # Two partitions are empty, and one has a single row.
    frame = to_partitioned_frame(spark, all_types_table, 0, 1, 1, 200)
    expected = rowdist.outliers(all_types_table)
    assert set(expected.metric.left_out) == {"row", "repeats", "token", "list", "struct", "bytes"}
    metric = on_spark.fit(frame)
    assert_metrics_equal(metric, expected.metric)

    scored = on_spark.outliers(frame, metric=metric)
    assert scored.schema[:-1] == frame.schema
    actual = scored.toArrow()
    np.testing.assert_array_equal(actual["score"], expected.scores)
    compared_names = ["row", "list", "bytes", "zoned"]
    assert actual.select(compared_names).equals(all_types_table.select(compared_names))


def test_text_distances_match_local_results(spark):
    table = pa.Table.from_pandas(make_people(400).assign(id=[f"c-{i}" for i in range(400)]))
    frame, expected = to_partitioned_frame(spark, table, 1, 250), rowdist.outliers(table)
    metric = on_spark.fit(frame)
    assert_metrics_equal(metric, expected.metric)
    assert metric.encoder.unique_text_columns == ["name", "street"]
    assert metric.left_out == {"id": "identifier"}
    new_rows = pa.Table.from_pandas(make_people(50, seed=1))
    actual = on_spark.apply(expected, to_partitioned_frame(spark, new_rows, 20))
    np.testing.assert_array_equal(collect_last_column(actual), expected.score(new_rows))


def test_semantic_types_match_local_results(spark):
    table = pa.Table.from_pandas(make_ledger(400), preserve_index=False)
    frame = to_partitioned_frame(spark, table, 1, 250)
    expected = rowdist.outliers(frame.toArrow())  # Spark has made its timestamps instants in UTC
    metric = on_spark.fit(frame)
    assert_metrics_equal(metric, expected.metric)
    np.testing.assert_array_equal(
        collect_last_column(on_spark.outliers(frame, metric=metric)), expected.scores
    )


@pytest.mark.parametrize("max_row_count", [500, 5000])
def test_findings_match_local_results(spark, max_row_count, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", max_row_count)
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", max_row_count)
    rows = make_sales(900).drop(columns=["sold", "sent"]).astype({"weight": str})
    rows.loc[[3, 600], ["region", "weight"]] = [["wset", "1.O"], ["north", "9000.0"]]
    rows["code"] = [f"C-{n}" if n != 700 else "?" for n in rows.index]
    table = pa.Table.from_pandas(rows, preserve_index=False)
    frame, expected = to_partitioned_frame(spark, table, 1, 250), rowdist.mistakes(table)
    by_row = expected.to_frame().groupby("row")
    assert {3, 600, 700} <= by_row.groups.keys()
    fitted = on_spark.mistakes(frame, expected.metric if max_row_count == 500 else None)
    for actual in (fitted, on_spark.apply(expected, frame)):
        findings_by_row = actual.toArrow()["mistakes"].to_pylist()
        cells = [
            {"row": row} | cell for row, findings in enumerate(findings_by_row) for cell in findings
        ]
        assert (
            cells
            == pa.table(
                expected.to_frame().sort_values("row", kind="stable", ignore_index=True)
            ).to_pylist()
        )
    constraints = on_spark.list_constraints(frame, expected.metric)
    assert len(constraints) > 5
    assert constraints.equals(expected.list_constraints())


@pytest.fixture(scope="module")
def text_table():
    """Numbers and dates as text, of which only the first 20 rows are unparseable."""
    weights = [f"{weight:.2f}" for weight in np.random.default_rng(0).normal(70, 4, 280)]
    dates = [str(dt.date(2023, 1, 1) + dt.timedelta(days=i % 90)) for i in range(280)]
    return pa.table({"weight": ["pending"] * 20 + weights, "sold": ["soon"] * 20 + dates})


def test_mostly_unparseable_partitions_match_local_results(spark, text_table):
    frame = to_partitioned_frame(spark, text_table, 10, 25)  # 10 of 10, then 10 of 15 unparseable
    outliers, mistakes = rowdist.outliers(text_table), rowdist.mistakes(text_table)
    assert [column.type for column in outliers.metric.encoder.columns] == ["number", "date"]
    np.testing.assert_array_equal(collect_last_column(on_spark.outliers(frame)), outliers.scores)
    scores = collect_last_column(on_spark.apply(outliers, frame))
    np.testing.assert_array_equal(scores, outliers.score(text_table))

    findings_by_row = on_spark.mistakes(frame).toArrow()["mistakes"].to_pylist()
    actual = {
        (row, finding["column"]): finding["confidence"]
        for row, findings in enumerate(findings_by_row)
        for finding in findings
    }
    assert actual == mistakes.to_frame().set_index(["row", "column"])["confidence"].to_dict()
    assert {(0, "weight"), (19, "sold")} <= actual.keys()


def test_mostly_unparseable_frame_raises_error_as_on_one_machine(spark, text_table):
    outliers = rowdist.outliers(text_table)
    new_rows = text_table[:30]
    frame = to_partitioned_frame(spark, new_rows, 20)
    with pytest.raises(rowdist.RowdistError, match="'weight' should hold numbers"):
        outliers.score(new_rows)
    message = "'weight' should hold numbers.* 20 of its 30 cells"
    with pytest.raises(rowdist.RowdistError, match=message):
        on_spark.apply(outliers, frame)
    with pytest.raises(rowdist.RowdistError, match=message):
        on_spark.cluster(frame, 2, metric=outliers.metric)


def test_fit_options_match_local_results(spark, all_types_table):
    options = {
        "exclude": ["row", *SPECIAL_NAMES],
        "categorical": "token single money day zoned naive wait list struct bytes".split(),  # noqa: SIM905
        "numeric": "digits",
        "ordinal": {"size": ["S", "M", "L", "XL"]},
        "weights": {"word": 2},
        "threshold": 0.01,
    }
    actual = on_spark.fit(to_partitioned_frame(spark, all_types_table, 100), "condist", **options)
    assert_metrics_equal(actual, rowdist.fit(all_types_table, "condist", **options))


def test_spark_specific_types_are_converted_or_excluded(spark):
    frame = spark.range(40, numPartitions=2).selectExpr(
        "make_ym_interval(0, id % 5) AS months",
        "make_interval(0, 0, 0, id % 2) AS calendar",
        "collate(if(id % 2 = 0, 'a', 'A'), 'UTF8_LCASE') AS collated",
        "parse_json(string(id)) AS variant",
        "map(id, id) AS map",
    )
    metric = on_spark.fit(frame, "gower")
    months, calendar, collated = metric.encoder.features
    assert np.unique(months.quantiles).tolist() == [0, 1, 2, 3, 4]
    assert (len(calendar.values), collated.values) == (2, ("A", "a"))
    assert metric.left_out == {"variant": "nested", "map": "nested"}


def test_counts_and_quantiles_of_a_large_table_are_exact(spark):
    # The partition has two batches, and its quantiles come from a sample.
    row_count = BATCH_ROW_COUNT + SAMPLE_ROW_COUNT
    frame = spark.range(row_count, numPartitions=1).selectExpr(
        "string(pmod(hash(id), 3000)) AS pooled",
        "if(id % 9 = 0, NULL, string(id % 5)) AS few",
        "if(id % 7 = 0, NULL, hash(id) / 1e3 + id) AS number",
    )
    frame = frame.union(frame.limit(1000))
    source = rowdist.table(frame.toArrow())
    features = rowdist.fit(source, "gower").encoder.features
    assert features[0].has_infrequent_bin

    spark_frame = dataframes.SparkFrame(frame)
    with (
        open_engine(source) as local,
        executors.open_spark_engine(spark_frame, spark_frame.column_names) as remote,
    ):
        expected, actual = (
            build_table_profile(engine, ColumnOptions(), infer_semantic_types=True).features
            for engine in (local, remote)
        )
        matrices = [
            engine.count_cooccurrences(
                features, [build_feature_sql(f, engine.table.fields) for f in features]
            ).matrix
            for engine in (local, remote)
        ]
    np.testing.assert_equal([*map(to_nested_dict, actual)], [*map(to_nested_dict, expected)])
    np.testing.assert_array_equal(*matrices)


@pytest.mark.parametrize("boundaries", [(), (7, 7, 400)])
def test_sampled_results_are_independent_of_partitioning(
    spark, orders_table, boundaries, get_persistent_rdds, monkeypatch
):
    monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", 600)
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", 550)
    monkeypatch.setattr("rowdist.clustering.centroids.SEARCH_SAMPLE_SIZE", 200)
    monkeypatch.setattr(scoring_job, "MAX_IN_MEMORY_ROW_COUNT", 600)
    monkeypatch.setattr(approximate_scoring, "EXACT_SEARCH_COUNT", 20)
    frame = to_partitioned_frame(spark, orders_table, *boundaries)
    metric = rowdist.fit(orders_table)
    with pytest.warns(rowdist.RowdistWarning, match="all 650 rows would take long"):
        frame = on_spark.outliers(frame, metric=metric, seed=3)
    with pytest.warns(rowdist.RowdistWarning, match="fitted on a sample of 550"):
        actual = on_spark.cluster(frame, 4, metric=metric, seed=3, starts=2).toArrow()
    np.testing.assert_array_equal(actual["score"], rowdist.outliers(orders_table, seed=3).scores)
    labels = rowdist.cluster(orders_table, 4, seed=3, starts=2).labels
    np.testing.assert_array_equal(actual["cluster"], labels)
    assert actual[:50].equals(actual[-50:])
    assert len(get_persistent_rdds()) == 1


def test_exact_search_with_k_and_method_name_matches_local_scores(spark, orders_table, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", 600)
    options = {"metric": "e2dm-paper", "exact": True}
    frame = to_partitioned_frame(spark, orders_table, 300)
    actual = on_spark.outliers(frame, 5, output="a.`b", **options)
    assert actual.columns[-1] == "a.`b"
    np.testing.assert_array_equal(
        collect_last_column(actual), rowdist.outliers(orders_table, 5, **options).scores
    )


def test_range_partitioned_frame_matches_local_labels(spark, orders):
    table = pa.Table.from_pandas(orders, preserve_index=False)
    frame = to_partitioned_frame(spark, table[::-1], 300).repartitionByRange(3, "order_id")
    actual = on_spark.cluster(frame.sortWithinPartitions("order_id"))
    np.testing.assert_array_equal(collect_last_column(actual), rowdist.cluster(table).labels)


def test_saved_results_apply_to_new_rows_and_to_a_stream(spark, orders_table, tmp_path):
    outliers = rowdist.outliers(orders_table[:400], 3)
    clusters = rowdist.cluster(orders_table[:400], 4)
    outliers.save(tmp_path / "outliers")
    clusters.save(tmp_path / "clusters")
    products = ["unseen", None, *orders_table["product"][2:].to_pylist()]
    new_rows = orders_table.set_column(0, "product", [products])
    new_rows = new_rows.select(new_rows.column_names[::-1])
    frame = to_partitioned_frame(spark, new_rows)
    frame.write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(frame.schema).parquet(str(tmp_path / "in"))
    with pytest.raises(rowdist.RowdistError, match="pass the stream to apply"):
        on_spark.fit(stream)

    for name in ("outliers", "clusters"):
        stream = on_spark.apply(rowdist.load(tmp_path / name), stream)
    writer = stream.writeStream.format("memory").queryName("results").trigger(availableNow=True)
    writer.option("checkpointLocation", str(tmp_path / "state")).start().awaitTermination()
    actual = spark.table("results").toArrow()
    np.testing.assert_array_equal(actual["score"], outliers.score(new_rows))
    np.testing.assert_array_equal(actual["cluster"], clusters.predict(new_rows))
    assert on_spark.apply(outliers, frame.where("false")).collect() == []


@pytest.mark.usefixtures("get_persistent_rdds")
def test_driver_collects_bounded_row_counts(spark, monkeypatch):
    row_counts, frame_class = [], type(spark.range(1))
    for name in ("toArrow", "collect"):

        def record_row_count(frame, original=getattr(frame_class, name)):  # noqa: B008
            rows = original(frame)
            row_counts.append(len(rows))
            return rows

        monkeypatch.setattr(frame_class, name, record_row_count)
    monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", 1000)
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", 1000)
    monkeypatch.setattr("rowdist_sql.aggregation.statistics.SAMPLE_ROW_COUNT", 500)
    frame = spark.range(20_000, numPartitions=2).selectExpr(
        "id", "md5(string(id)) AS token", "id * 7 AS user_id", "string(id % 9) AS word"
    )
    monkeypatch.setattr(scoring_job, "MAX_IN_MEMORY_ROW_COUNT", 1000)
    with pytest.warns(rowdist.RowdistWarning) as notes:
        on_spark.outliers(frame)
    assert sum("left out (identifier)" in str(note.message) for note in notes) == 3
    assert max(row_counts) == 1000


@pytest.mark.parametrize(
    ("limit_name", "message"),
    [
        ("MAX_VALUE_COUNT", "102 values, more than the limit of 50"),
        ("MAX_VALUE_BYTES", "192 bytes"),
    ],
)
def test_too_many_distinct_values_raise_error(spark, limit_name, message, monkeypatch):
    monkeypatch.setattr(executors, limit_name, 50)
    frame = spark.range(300).selectExpr("string(id % 2) AS few", "string(id % 100) AS many")
    with pytest.raises(rowdist.RowdistError, match=f"{message}.*'many' has .* Exclude it"):
        on_spark.fit(frame)
    assert not spark.sparkContext._jsc.getPersistentRDDs()


def test_invalid_input_raises_error(spark, orders_table, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_EXACT_ROW_COUNT", 3)
    frame = spark.range(4).selectExpr("array('1', 'z', '2', 'b')[id] AS Score", "id % 2 AS n")
    outliers = rowdist.outliers(orders_table)
    calls_by_message = {
        "Cannot read a pyarrow.lib.Table": lambda: on_spark.fit(orders_table),
        "has no rows": lambda: on_spark.fit(frame.where("n > 5")),
        "appears twice": lambda: on_spark.fit(frame.toDF("n", "n")),
        "No usable column": lambda: on_spark.fit(frame, columns=[]),
        "Did you mean 'Score'": lambda: on_spark.fit(frame, exclude="scor"),
        "No method 'nope'": lambda: on_spark.fit(frame, "nope"),
        "cannot be numeric: it holds 'b'": lambda: on_spark.fit(frame, numeric="Score"),
        "already has a column 'score'": lambda: on_spark.outliers(frame),
        "With 4 rows, k must be": lambda: on_spark.outliers(frame, 4, output="outliers"),
        "k must be a whole number": lambda: on_spark.cluster(frame, 0),
        "metric must be a fitted Metric": lambda: on_spark.cluster(frame, metric=3),
        "would collect 4 rows": lambda: on_spark.cluster(frame, exact=True),
        "No column 'product'": lambda: on_spark.apply(outliers, frame, output="outliers"),
        "Cannot apply a Metric": lambda: on_spark.apply(outliers.metric, frame),
    }
    for message, call in calls_by_message.items():
        with pytest.raises(rowdist.RowdistError, match=re.escape(message)):
            call()


def test_source_change_after_cache_loss_raises_error(spark, tmp_path):
    (tmp_path / "rows.csv").write_text("a\nb\nc\nd\n")

    def modify_source_and_clear_cache(description, _):
        if description == "Counting":
            (tmp_path / "rows.csv").write_text("aaa\nbbb\n")
            spark.catalog.clearCache()

    with (
        progress.register_listener(modify_source_and_clear_cache),
        pytest.raises(rowdist.RowdistError, match="rows changed"),
    ):
        on_spark.fit(spark.read.schema("word string").csv(str(tmp_path)))


def test_fit_preserves_user_cache_and_leaves_no_storage(spark):
    frame = spark.range(9).selectExpr("string(id % 2) AS word").cache()
    on_spark.fit(frame)
    assert frame.storageLevel.useMemory
    frame.unpersist(blocking=True)
    assert not spark.sparkContext._jsc.getPersistentRDDs()
    assert not list(Path(spark.conf.get("spark.local.dir")).glob("rowdist-*"))


def test_batches_are_bounded_in_rows_and_in_bytes(monkeypatch):
    batches = pa.table({"n": np.arange(100)}).to_batches(10)
    monkeypatch.setattr(workers, "BATCH_ROW_COUNT", 40)
    assert [len(table) for table in workers._coalesce_batches(batches)] == [40, 40, 20]
    monkeypatch.setattr(workers, "BATCH_BYTES", 8 * 30)
    assert [len(table) for table in workers._coalesce_batches(batches)] == [30, 30, 30, 10]


def test_results_survive_executor_loss(spark, orders_table, tmp_path, monkeypatch):
    def kill_executor_once(function, name):
        """Wrap `function` so that its first call on the last partition kills the executor."""

        def run_and_kill(*arguments, **options):
            result, marker_path = function(*arguments, **options), tmp_path / name
            if pyspark.TaskContext.get().partitionId() == 3 and not marker_path.exists():
                # This process is a child of PySpark's daemon, which is a child of the executor.
                status = Path(f"/proc/{os.getppid()}/status").read_text()
                process_id = re.search(r"PPid:\s+(\d+)", status)[1]
                assert "ExecutorBackend" in Path(f"/proc/{process_id}/cmdline").read_text()
                marker_path.write_text(process_id)
                os.kill(int(process_id), signal.SIGKILL)
            return result

        return run_and_kill

    monkeypatch.setattr(
        executors, "count_cooccurrences", kill_executor_once(count_cooccurrences, "counting")
    )
    monkeypatch.setattr(
        dataframes, "iter_tables", kill_executor_once(workers.iter_tables, "scoring")
    )
    frame = to_partitioned_frame(spark, orders_table, 100, 300, 500)
    scores = collect_last_column(on_spark.outliers(frame))
    killed_process_ids = {(tmp_path / name).read_text() for name in ("counting", "scoring")}
    assert len(killed_process_ids) == 2
    assert not any(Path("/proc", process_id).exists() for process_id in killed_process_ids)
    np.testing.assert_array_equal(scores, rowdist.outliers(orders_table).scores)


def test_missing_pyspark_error_names_the_extra():
    code = (
        "import sys, types\n"
        "def find_spec(name, *_):\n"
        "    if name == 'pyspark': raise ModuleNotFoundError(name=name)\n"
        "sys.meta_path.insert(0, types.SimpleNamespace(find_spec=find_spec))\n"
        "import rowdist_integrations.spark"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'rowdist[spark]'" in process.stderr
