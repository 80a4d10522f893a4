"""Semantic type inference: dates, times, serials, codes, skewed amounts, sentinels and text."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.distance.pair_distance import PairDistance
from rowdist_integrations.kmodes import KPrototypes
from rowdist_integrations.pyod import KNN, LOF, MultiScale
from support.metric_laws import assert_metric, assert_neighbors
from support.tables import make_ledger


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_rank(scores, row=0):
    return np.count_nonzero(scores >= scores[row])


def describe_column(frame, name, **options):
    return rowdist.fit(frame, **options).summary()["kind"][name]


def make_sales(rng, start, days, row_count=1500):
    """Return sales from Monday to Friday between 09:00 and 17:00, on `days` business days."""
    day = rng.choice(pd.bdate_range(start, periods=days), row_count)
    sold = np.sort(day + pd.to_timedelta(rng.integers(9 * 3600, 17 * 3600, row_count), "s"))
    size = rng.integers(3, size=row_count)
    total = rng.normal(np.take([10, 60, 400], size), np.take([2, 10, 50], size))
    return pd.DataFrame({"sold": sold, "size": np.take(["S", "M", "L"], size), "total": total})


TIME_REPRESENTATIONS = {
    "timestamp": lambda sold: sold,
    "date": lambda sold: sold.dt.date,
    "zoned": lambda sold: sold.dt.tz_localize("Asia/Tokyo"),
    "text": lambda sold: sold.dt.strftime("%d %b %Y %H:%M"),
    "unix": lambda sold: (sold - pd.Timestamp(0)) // pd.Timedelta(seconds=1),
    "yyyymmdd": lambda sold: sold.dt.strftime("%Y%m%d").astype(int),
}


@pytest.mark.parametrize("representation", TIME_REPRESENTATIONS)
@pytest.mark.parametrize(
    ("days", "later_start"), [(1, "2024-03-05"), (40, "2026-01-05"), (400, "2025-10-01")]
)
@pytest.mark.slow
def test_later_rows_are_inliers_for_every_detector(rng, representation, days, later_start):
    old, new = make_sales(rng, "2024-03-04", days), make_sales(rng, later_start, 20)
    old, new = (
        frame.assign(sold=TIME_REPRESENTATIONS[representation](frame.sold)) for frame in (old, new)
    )
    metric = rowdist.fit(old)
    for detector in (MultiScale, KNN, LOF):
        assert detector(contamination=0.01, metric=metric).fit(old).predict(new).mean() < 0.03


@pytest.mark.parametrize(
    ("timestamp", "reason"),
    [
        ("2024-04-10 03:00", "sold is 03:00; similar rows have "),
        ("2024-04-14 12:00", "sold is Sunday; similar rows seldom have that (0 of the 20"),
        (
            "2023-04-12 12:00",
            "sold is 2023-04-12 12:00:00; 1,452 of the 1,500 rows have sold from 2024-",
        ),
        (
            "2025-04-09 12:00",
            "sold is 2025-04-09 12:00:00; 1,450 of the 1,500 rows have sold from 2024-",
        ),
        (
            "2042-04-09 12:00",
            "sold is 2042-04-09 12:00:00; 1,450 of the 1,500 rows have sold from 2024-",
        ),
    ],
)
@pytest.mark.slow
def test_anomalous_timestamp_ranks_first_with_its_reason(rng, timestamp, reason):
    frame = make_sales(rng, "2024-03-04", 60)
    frame.loc[0, ["sold", "size", "total"]] = pd.Timestamp(timestamp), "M", 60
    outliers = rowdist.outliers(frame)
    assert compute_rank(outliers.scores) == 1
    assert outliers.reasons([0])[0].startswith(reason)
    assert outliers.explain([0])["value"][0] == pd.Timestamp(timestamp)
    later_scores = outliers.score(make_sales(rng, "2025-04-01", 60))
    assert np.mean(later_scores > np.quantile(outliers.scores, 0.99)) < 0.03


@pytest.mark.slow
def test_new_row_far_outside_the_date_range_scores_highest(rng):
    frame = make_sales(rng, "2024-03-04", 60)
    outliers, new = rowdist.outliers(frame), frame[:2].copy()
    new["sold"] += pd.to_timedelta([52 * 20, -52 * 2], "W")
    assert outliers.score(new).min() > outliers.scores.max()


@pytest.mark.parametrize("typical_days", [range(1, 7), [30]])
@pytest.mark.slow
def test_anomalous_interval_between_dates_ranks_first(rng, typical_days):
    frame = make_sales(rng, "2022-01-03", 700).assign(sold=lambda table: table.sold.dt.floor("D"))
    frame["due"] = frame.sold + pd.to_timedelta(rng.choice(typical_days, len(frame)), "D")
    frame["opened"] = frame.sold.sample(frac=1, random_state=0).to_numpy()
    frame.loc[500, "due"] = frame.sold[500] - pd.Timedelta(days=21)
    outliers = rowdist.outliers(frame)
    assert compute_rank(outliers.scores, 500) == 1
    assert outliers.reasons([500])[0].startswith(
        "due is 21 days before sold; 1,499 of the 1,500 rows"
    )
    assert ["gap" in description for description in outliers.metric.summary()["kind"]] == [
        0,
        0,
        0,
        1,
        0,
    ]


def test_weekday_distance_is_cyclic(rng):
    days = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(700), "D")})
    from_monday = rowdist.fit(days).pairwise(days[:1], days[1:7])[0]
    assert max(from_monday[[0, 5]]) < min(from_monday[[2, 3]]) * 0.6


def test_birth_date_is_compared_like_an_age(rng):
    born = pd.Timestamp("1975-01-01") + pd.to_timedelta(rng.normal(0, 4000, 500).round(), "D")
    assert "like an age" in describe_column(pd.DataFrame({"x": born}), "x")


@pytest.mark.parametrize("as_number", [False, True])
def test_time_of_day_distance_is_the_shorter_arc(rng, as_number):
    def make_time_column(minutes):
        times = [divmod(int(minute) % 1440, 60) for minute in minutes]
        return {"at": [100 * h + m if as_number else dt.time(h, m) for h, m in times]}

    metric = rowdist.fit(make_time_column(rng.normal(0, 120, 500)))
    minutes = rng.integers(1440, size=40)
    arcs = np.abs(minutes[:, None] - minutes)
    arcs, actual = np.minimum(arcs, 1440 - arcs), metric.pairwise(make_time_column(minutes))
    actual /= metric.pairwise(make_time_column([-5, 5]))[0, 1] / 10
    np.testing.assert_allclose(actual[arcs <= 480], arcs[arcs <= 480], rtol=1e-3)
    assert (actual[arcs > 480] > 479).all()


@pytest.mark.slow
def test_times_around_midnight_form_one_cluster(rng):
    night = rng.random(600) < 0.4
    minutes = rng.normal(np.where(night, 0, 720), 60).astype(int) % 1440
    frame = pd.DataFrame({"at": [dt.time(*divmod(m, 60)) for m in minutes.tolist()]})
    clusters = rowdist.cluster(frame, 2)
    np.testing.assert_array_equal(clusters.labels, night)
    assert clusters.describe()["traits"][1].startswith(("at is about 23:5", "at is about 00:0"))


@pytest.mark.parametrize(
    "make_serials",
    [
        lambda rng: 73_000 + np.arange(900),
        lambda rng: rng.permutation(5_000_000 + 10 * np.arange(900)),
        lambda rng: 4000 + np.sort(rng.choice(1500, 900, replace=False)),
        lambda rng: 810_000 + np.cumsum(rng.random(900) < 0.4),
    ],
)
def test_serial_numbers_are_identifiers_at_any_offset(rng, make_serials):
    frame = pd.DataFrame({"n": make_serials(rng), "cents": rng.lognormal(9, 1, 900).round()})
    assert rowdist.fit(frame).left_out == {"n": "identifier"}
    assert "growing with time" in describe_column(frame, "n", columns=["n", "cents"])


@pytest.mark.slow
def test_number_increasing_with_a_date_is_a_timeline(rng):
    frame = make_sales(rng, "2024-03-04", 200, 3000).assign(
        meter=lambda table: table.total.cumsum()
    )
    outliers = rowdist.outliers(frame[:1500])
    assert "growing with time" in outliers.metric.summary()["kind"]["meter"]
    assert np.mean(outliers.score(frame[1500:]) > np.quantile(outliers.scores, 0.99)) < 0.03


@pytest.mark.slow
def test_codes_are_distinguished_from_quantities_by_other_columns(rng):
    shop, product = rng.integers(120, size=3000), rng.integers(150, size=3000)
    price, items = rng.integers(1000, 9999, 150)[product], rng.integers(1, 4, 3000)
    frame = pd.DataFrame(
        {
            "a": rng.choice(np.arange(10_000, 99_999), 120, replace=False)[shop],
            "region": rng.choice(list("nsew"), 120)[shop],
            "b": price,
            "product": [f"p{n}" for n in product],
            "c": price * items,
            "d": rng.integers(18, 80, 3000),
            "postal_code": rng.integers(1000, 1040, 3000),
        }
    )
    frame.loc[0, "a"] *= 10
    outliers = rowdist.outliers(frame)
    descriptions = outliers.metric.summary()["kind"]
    assert list(descriptions.index[descriptions.str.contains("a code")]) == ["a", "postal_code"]
    assert outliers.reasons([outliers.oddest(1)[0]])[0].startswith(f"a is {frame.a[0]};")
    assert describe_column(frame, "a", numeric="a").startswith("numeric")


@pytest.mark.parametrize("values", [(0, 1), (1, 2), (-2.5, 40.0)])
@pytest.mark.slow
def test_binary_numbers_score_like_two_categories(rng, orders, values):
    flag = rng.random(len(orders)) < 0.1
    numbers, words = (orders.assign(flag=np.take(v, flag)) for v in (values, ["no", "yes"]))
    np.testing.assert_array_equal(*(rowdist.outliers(frame).scores for frame in (numbers, words)))


def make_amounts(rng):
    purpose = rng.choice(4, 2000, p=[0.4, 0.3, 0.25, 0.05])
    amount = np.take([4, 60, 900, 40_000], purpose) * rng.lognormal(0, 0.3, 2000)
    amount[rng.random(2000) < 0.03] *= -1
    frame = pd.DataFrame({"purpose": np.take(list("abcd"), purpose), "amount": amount})
    frame.loc[:1] = "c", 900
    return frame


@pytest.mark.parametrize("factor", [0.01, 0.1, 100])
@pytest.mark.slow
def test_scale_error_ranks_high_and_extreme_amount_ranks_first(rng, factor):
    frame = make_amounts(rng)
    frame.loc[:1, "amount"] *= [factor, 10_000]
    scores = rowdist.outliers(frame).scores
    assert (compute_rank(scores, 1), compute_rank(scores) <= 10) == (1, True)


def test_skewed_distances_are_invariant_to_the_unit(rng):
    dollars = make_amounts(rng)
    cents = dollars.assign(amount=100 * dollars.amount)
    actual = [rowdist.fit(frame).pairwise(frame[:200]) for frame in (dollars, cents)]
    np.testing.assert_allclose(*actual, atol=1e-4)


@pytest.mark.parametrize("fraction", [0.003, 0.05, 0.6])
@pytest.mark.parametrize("sentinel", [-9999, 999, -1, -123_456])
@pytest.mark.slow
def test_sentinel_is_a_category_that_does_not_affect_the_scale(rng, sentinel, fraction):
    frame = pd.DataFrame({"x": rng.normal(20, 3, 2000).round(1), "y": rng.normal(size=2000)})
    is_sentinel = np.arange(2000) >= 2000 * (1 - fraction)
    frame.loc[0, "x"], frame.loc[is_sentinel, "x"] = 45, sentinel
    outliers = rowdist.outliers(frame)
    assert outliers.metric.summary()["kind"]["x"] == f"numeric; {sentinel} set aside"
    assert compute_rank(outliers.scores[~is_sentinel]) == 1
    assert outliers.explain([1999]).set_index("column")["value"]["x"] == sentinel
    assert outliers.metric.pairwise({"x": [sentinel, np.nan], "y": [0, 0]})[0, 1] > 0


@pytest.mark.slow
def test_far_future_end_date_is_a_sentinel(rng):
    starts = [dt.date(2020, 1, 1) + dt.timedelta(int(n)) for n in rng.integers(900, size=900)]
    ends = [start + dt.timedelta(int(rng.integers(20, 40))) for start in starts]
    frame = pd.DataFrame({"start": starts, "end": ends[:500] + [dt.date(9999, 12, 31)] * 400})
    frame.loc[0, "end"] = starts[0] - dt.timedelta(70)
    assert compute_rank(rowdist.outliers(frame).scores) == 1
    traits = rowdist.cluster(frame, 2, metric=rowdist.fit(frame, weights={"end": 2})).describe()
    assert "end is 9999-12-31 (100%; all rows 44%)" in traits["traits"][1]


def test_single_outlier_and_common_price_are_not_sentinels(rng):
    prices = rng.choice([*np.arange(9, 400, 10), 999], 900)
    frame = pd.DataFrame({"wild": [-9999, *rng.normal(size=899)], "price": prices})
    assert not rowdist.fit(frame).summary()["kind"].str.contains("aside").any()


@pytest.mark.slow
def test_text_in_frame_or_database_is_parsed_like_a_file(rng, database):
    frame = pd.DataFrame({"x": rng.normal(5000, 900, 200).round(2), "n": rng.integers(1, 9, 200)})
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=200), "D")
    frame.loc[:9, "x"] = np.nan
    text = frame.astype(str).assign(x=frame.x.map("${:,.2f}".format).replace("$nan", " "))
    database.create("t", "x TEXT, n TEXT, day TEXT", text.to_numpy().tolist())
    expected = rowdist.fit(frame, categorical="n").pairwise(frame)
    for source in (text, database.source):
        metric = rowdist.fit(source)
        assert metric.summary()["kind"].tolist() == [
            "numeric, stored as text",
            "categorical (8)",
            "date, stored as text, by weekday",
        ]
        np.testing.assert_allclose(metric.pairwise(source, frame), expected, atol=1e-6)
    assert describe_column(text, "x", method="gower", columns="x").startswith("categorical")
    assert describe_column(text, "day", categorical="day").startswith("categorical")


def test_codes_with_letters_or_leading_zeros_stay_categorical(rng):
    codes = rng.integers(100, 400, 3000).astype(str).astype(object)
    codes[:100] = [f"V{n % 20}" for n in range(100)]
    frame = pd.DataFrame(
        {"diagnosis": codes, "zip": [f"0{n}" for n in rng.integers(300, size=3000)]}
    )
    assert rowdist.fit(frame).summary()["kind"].str.startswith("categorical").all()


@pytest.mark.parametrize(("name", "cell"), [("total", "6O.5"), ("sold", "2024-13-45")])
@pytest.mark.slow
def test_unparseable_cell_in_new_rows_ranks_first(rng, tmp_path, name, cell):
    outliers = rowdist.outliers(make_sales(rng, "2024-03-04", 60))
    new = make_sales(rng, "2024-06-03", 1, 50)
    new = new.astype({name: str})
    new.loc[7, name] = cell
    new.to_csv(tmp_path / "new.csv", index=False)
    for rows, row in [(new, 7), (tmp_path / "new.csv", 7), (new[7:8], 0)]:
        actual = outliers.apply(rows)
        actual.save(tmp_path / "found")
        assert (actual.oddest(1), actual.scores[row] > outliers.scores.max()) == ([row], True)
        assert f"{cell!r} in data row {row + 1}" in actual.notes[0]
        for restored in (actual, rowdist.load(tmp_path / "found")):
            assert restored.reasons([row])[0].startswith(
                f"{name} is {cell}; 1,500 of the 1,500 rows have"
            )


@pytest.mark.slow
def test_all_semantic_types_give_a_metric_that_every_code_path_reproduces(tmp_path):
    frame = make_ledger(500)
    metric, rows = rowdist.fit(frame[:400]), frame[300:].reset_index(drop=True)
    assert {feature.semantic_type for feature in metric.encoder.features} == {
        "timeline",
        "clock",
        "amount",
        "numeric",
        "categorical",
    }
    assert metric.names == [name for name in frame if name != "entry"]
    distances = metric.pairwise(rows)
    assert_metric(distances, rows)
    assert_neighbors(metric, rows, 5)
    assert metric.pairwise(rows[150:151], rows[3:4])[0, 0] == distances[150, 3]
    assert metric.explain(rows[:1], rows[1:2]).sum() == pytest.approx(distances[0, 1], rel=1e-5)
    distance = PairDistance(metric)
    codes = distance.encode(rows)
    np.testing.assert_allclose(
        [distance(codes[160], row) for row in codes], distances[160], rtol=1e-4
    )
    metric.save(tmp_path / "metric")
    for restored in (rowdist.load(tmp_path / "metric"), pickle.loads(pickle.dumps(metric))):
        np.testing.assert_array_equal(restored.pairwise(rows), distances)
        assert repr(restored) == repr(metric)


@pytest.mark.slow
def test_all_semantic_types_work_in_every_task(tmp_path):
    frame = make_ledger(300)
    clusters = rowdist.cluster(frame, 3)
    assert len(clusters.traits()) == 3 * len(clusters.metric.names)
    assert "closest pairs" in repr(rowdist.neighbors(frame))
    prototypes = KPrototypes(3, n_init=1).fit(frame)
    np.testing.assert_array_equal(prototypes.predict(frame), prototypes.labels_)
    assert list(prototypes.describe()) == clusters.metric.names
    page = rowdist.report(frame, tmp_path / "report.html").read_text("utf-8")
    assert all(words in page for words in ("gap since booked", "a code", "-9999 set aside"))


@pytest.mark.slow
def test_inferred_types_are_invariant_to_row_and_column_order():
    frame = make_ledger(400)
    shuffled = frame.sample(frac=1, random_state=0).iloc[:, ::-1]
    np.testing.assert_array_equal(
        *(rowdist.fit(table).pairwise(frame) for table in (frame, shuffled))
    )


ZONED_REPRESENTATIONS = {
    "zoned": (lambda sold: sold.dt.tz_localize("Asia/Tokyo"), " Asia/Tokyo"),
    "offset": (lambda sold: sold.dt.tz_localize("+09:00"), " +09:00"),
    "text": (lambda sold: sold.dt.strftime("%Y-%m-%d %H:%M:%S-0830"), " -08:30"),
    "unix": (TIME_REPRESENTATIONS["unix"], " UTC"),
    "unix ms": (lambda sold: TIME_REPRESENTATIONS["unix"](sold) * 1000, " UTC"),
}


@pytest.mark.parametrize("representation", ZONED_REPRESENTATIONS)
@pytest.mark.slow
def test_calendar_features_use_the_time_zone_of_the_column(rng, representation, tmp_path):
    frame, (convert, zone) = (
        make_sales(rng, "2024-03-04", 60),
        ZONED_REPRESENTATIONS[representation],
    )
    frame.loc[:1, "sold"] = pd.to_datetime(["2024-04-10 03:00", "2024-04-13 09:10"])
    frame.assign(sold=convert(frame.sold)).to_parquet(tmp_path / "sales.parquet")
    outliers = rowdist.outliers(tmp_path / "sales.parquet")
    night, weekend = outliers.reasons([0, 1])
    assert set(outliers.oddest(2)) == {0, 1}
    assert night.startswith(f"sold is 03:00{zone}; ")
    assert weekend.startswith("sold is Saturday; ")


@pytest.mark.slow
def test_instant_has_the_same_score_in_any_time_zone(rng):
    frame = make_sales(rng, "2024-03-04", 60)
    frame["sold"] = frame.sold.dt.tz_localize("Australia/Sydney")
    outliers = rowdist.outliers(frame)
    elsewhere = frame.assign(sold=frame.sold.dt.tz_convert("UTC"))
    np.testing.assert_array_equal(outliers.score(elsewhere), outliers.scores)


@pytest.mark.slow
def test_yyyymmdd_number_has_a_weekday_feature(rng):
    frame = make_sales(rng, "2024-03-04", 60)
    frame["sold"] = TIME_REPRESENTATIONS["yyyymmdd"](frame.sold).mask(frame.index == 0, 20240414)
    outliers = rowdist.outliers(frame)
    assert (compute_rank(outliers.scores), outliers.reasons([0])[0][:14]) == (1, "sold is Sunday")


@pytest.mark.parametrize("date_format", ["%Y-%m", "%b %Y", "%B-%Y", "%YQ%q", "Q%q %Y"])
@pytest.mark.slow
def test_months_and_quarters_in_text_are_dates(rng, date_format):
    old, new = make_sales(rng, "2022-01-03", 520), make_sales(rng, "2024-01-01", 20)
    old, new = (
        table.assign(sold=table.sold.dt.to_period("M").dt.strftime(date_format))
        for table in (old, new)
    )
    outliers = rowdist.outliers(old)
    assert outliers.explain(new[:1]).set_index("column")["value"]["sold"] == dt.date(2024, 1, 1)
    assert np.mean(outliers.score(new) > np.quantile(outliers.scores, 0.99)) < 0.03


@pytest.mark.slow
def test_negative_interval_ranks_high_among_skewed_intervals(rng):
    frame = make_sales(rng, "2024-03-04", 300)
    hours = np.r_[-3, rng.lognormal(1, 1.3, len(frame) - 1)]
    outliers = rowdist.outliers(frame.assign(paid=frame.sold + pd.to_timedelta(hours, "h")))
    assert compute_rank(outliers.scores) <= 3
    assert outliers.reasons([0])[0].startswith("paid is 3 hours before sold")


@pytest.mark.slow
def test_missing_date_is_not_explained_by_its_weekday(rng):
    frame = make_sales(rng, "2024-03-04", 60)
    frame.loc[0, "sold"] = pd.NaT
    reason = rowdist.outliers(frame).reasons([0])[0]
    assert reason.startswith("sold is missing; 1,499 of the 1,500 rows have a value for sold")
    reason = rowdist.outliers(frame, 5).reasons([0])[0]
    assert reason.startswith("sold is missing; similar rows have 2024-")


@pytest.mark.slow
def test_wide_year_range_keeps_its_weight_and_later_year_is_an_inlier(rng):
    def make_cars(years):
        age = 2024 - years.clip(max=2023)
        miles, price = rng.lognormal(np.log([12_000 * age, 30_000 * 0.88**age]), 0.12)
        return pd.DataFrame({"year": years, "miles": miles, "price": price})

    frame = make_cars(rng.integers(2000, 2024, 1500))
    frame.loc[0] = 2023, 260_000, 1600
    outliers = rowdist.outliers(frame)
    assert compute_rank(outliers.scores) == 1
    assert np.median(outliers.score(make_cars(np.full(200, 2026)))) < np.quantile(
        outliers.scores, 0.95
    )


@pytest.mark.parametrize(
    ("name", "mean", "spread"),
    [("views", 5e8, 8e7), ("memory", 1.5e9, 5e7), ("last_order", 300, 40), ("change", 3, 80)],
)
def test_normal_distribution_is_numeric_for_any_name_or_width(rng, name, mean, spread):
    frame = pd.DataFrame({name: rng.normal(mean, spread, 1500).round().astype(int)})
    assert describe_column(frame, name) == "numeric"


def test_hour_distance_wraps_at_midnight(rng):
    metric = rowdist.fit(pd.DataFrame({"start_hour": rng.integers(24, size=300)}))
    to_midnight, to_noon = metric.pairwise({"start_hour": 23}, {"start_hour": [0, 12]})[0]
    assert to_noon > 5 * to_midnight > 0


@pytest.mark.parametrize(
    ("other_values", "expected"), [([1, 2, 3, 4, 5], True), ([0, 1, 2], False)]
)
def test_isolated_negative_in_a_code_list_is_a_sentinel(rng, other_values, expected):
    frame = pd.DataFrame({"answer": rng.choice([-1, *other_values], 500)})
    assert ("-1 set aside" in describe_column(frame, "answer")) == expected


def test_maximum_timestamp_sentinel_is_displayed_as_a_date(rng):
    ends = [*make_sales(rng, "2024-03-04", 60, 200).sold.astype(object), *[dt.datetime.max] * 20]
    frame = pd.DataFrame({"ends": np.array(ends, "datetime64[us]")})
    assert describe_column(frame, "ends").endswith("9999-12-31 23:59:59 set aside")


@pytest.mark.slow
def test_centroid_time_is_the_circular_center_of_its_cluster(rng):
    shift = rng.integers(2, size=1000)
    minutes = rng.normal(720 * shift, 60).astype(int) % 1440
    frame = pd.DataFrame({"at": [dt.time(*divmod(m, 60)) for m in minutes], "shift": shift})
    times = KPrototypes(2, n_init=1).fit(frame).describe()["at"]
    offsets = [(60 * time.hour + time.minute + 360) % 720 - 360 for time in times]
    assert np.abs(offsets).max() <= 10
