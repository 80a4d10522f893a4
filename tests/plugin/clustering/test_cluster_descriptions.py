"""`Clusters.describe` and `Clusters.traits`, checked against SQL aggregates."""

import pickle
import re

import duckdb
import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist import sampling


def test_describe_reports_original_values():
    frame = pd.DataFrame(
        {
            "name": [f"n{i}" for i in range(30)],
            "pet": ["cat"] * 20 + ["dog"] * 10,
            "kilos": [3, 4, 4, 4, 5] * 4 + [28, 30, 30, 30, 33] * 2,
        }
    )
    dogs = rowdist.cluster(rowdist.table(frame, key="name"), 2).describe().iloc[1]
    assert (dogs["size"], dogs["typical_name"]) == (10, "n21")
    assert set(dogs["traits"].split(". ")) == {
        "pet is dog (100%; all rows 33%)",
        "kilos is about 30 (all rows 4)",
    }
    assert dogs["example"] == {"pet": "dog", "kilos": 30}


def make_subscribers(row_count=2000, seed=0):
    """Return three clusters: one that five columns identify, and two that overlap."""
    rng = np.random.default_rng(seed)
    true_labels = rng.integers(3, size=row_count)
    frame = pd.DataFrame({"line": np.where(true_labels, "fibre", "none")})
    for name in ("backup", "support", "films", "guard"):
        has_service = rng.random(row_count) < np.array([0, 0.15, 0.85])[true_labels]
        frame[name] = np.where(true_labels, np.where(has_service, "yes", "no"), "no line")
    frame["bill"] = rng.normal(np.array([20, 70, 85])[true_labels], 7).round(2)
    frame["months"] = rng.poisson(np.array([30, 24, 36])[true_labels])
    return frame, true_labels


def test_leading_traits_skip_redundant_columns_and_negate_long_lists():
    frame, _ = make_subscribers()
    frame = frame.assign(cents=frame["bill"] * 100, code=frame["line"].str.upper())
    clusters = rowdist.cluster(frame, 2)
    leading = clusters.traits().query("leading")
    for _, columns in leading.groupby("cluster")["column"]:
        assert columns.isin(["bill", "cents"]).sum() == 1
        assert columns.isin(["line", "code", "backup", "support", "films", "guard"]).sum() == 1
    sentence = clusters.traits().query("cluster == 0 and column == 'backup'")["trait"].item()
    assert sentence.startswith("backup is not no line (100%; all rows 6")


def assert_traits_match_group_by(clusters, frame):
    """Check each trait's numbers against SQL. Return the first words of the predicates."""
    relation = duckdb.from_df(frame.assign(c=clusters.labels))
    first_words = set()
    for record in clusters.traits().itertuples():
        name, predicate, comparison = re.fullmatch(r"(\w+) is (.*) \((.*)\)", record.trait).groups()
        format_quantile_sql = f"quantile_disc({name}, {{}})".format
        if match := re.fullmatch(r"about (.*)|(.*) to (.*) in its middle half", predicate):
            aggregates = (
                [format_quantile_sql(0.5)]
                if match[1]
                else [format_quantile_sql(0.25), format_quantile_sql(0.75)]
            )
            overall_values = comparison.removeprefix("all rows ").split(" to ")
            reported = [*filter(None, match.groups()), *overall_values]
            tolerance = {"rel": 6e-4}
        else:
            condition = build_sql_condition(name, predicate, frame)
            aggregates = [f"100 * avg(coalesce({condition}, false)::INT)"]
            reported = re.findall(r"\d+", comparison)
            tolerance = {"abs": 1 if "<" in comparison or ">" in comparison else 0.5001}
        by_cluster = relation.aggregate(", ".join(["c", *aggregates]), "c")
        [cluster_row] = by_cluster.filter(f"c = {record.cluster}").fetchall()
        [overall_row] = relation.aggregate(", ".join(aggregates)).fetchall()
        expected = [*cluster_row[1:], *overall_row]
        assert list(map(float, reported)) == pytest.approx(expected, **tolerance), record.trait
        first_words.add(predicate.split()[0])
    return first_words


def build_sql_condition(name, predicate, frame):
    """Translate a trait's `predicate` on column `name`, such as "under 5", into SQL."""
    if predicate in ("missing", "present"):
        return f"{name} IS {'NOT' * (predicate == 'present')} NULL"
    if frame[name].dtype.kind in "if":
        operator, _, number = predicate.rpartition(" ")
        return name + {"under": "<", "": "=", "over": ">"}[operator] + number
    values = re.split(r", | or | nor ", re.sub(r"^(not|neither) ", "", predicate))
    literals = ", ".join(f"'{value}'" for value in values).replace("new since the fit", "kites")
    negation = "NOT" * predicate.startswith(("not ", "neither "))
    return f"coalesce({name}, 'missing') {negation} IN ({literals})"


@pytest.mark.slow
def test_traits_match_group_by_in_fit_and_apply():
    train, new_rows = (rowdist.demo.orders(3000, seed).drop(columns="order_id") for seed in (0, 1))
    train["returns"] = new_rows["returns"] = np.arange(3000) % 11 // 3 % 3
    clusters = rowdist.cluster(train, 5)
    assert assert_traits_match_group_by(clusters, train) > {"about", "under", "over"}
    new_rows = new_rows.assign(
        total=new_rows["total"] * 30, age=new_rows["age"].mask(new_rows["channel"] == "app")
    )
    new_rows.loc[new_rows["channel"] == "phone", "product"] = "kites"
    applied = clusters.apply(new_rows)
    assert "missing" in assert_traits_match_group_by(applied, new_rows)
    assert applied.traits()["trait"].str.contains("new since the fit").any()
    for record in applied.describe().itertuples():
        assert applied.labels[record.typical_row] == record.cluster
        assert record.example["total"] == new_rows["total"][record.typical_row]


def test_trait_fractions_cover_all_rows_when_fit_is_sampled(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", 1000)
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", 400)
    monkeypatch.setattr("rowdist.clustering.centroids.SEARCH_SAMPLE_SIZE", 200)
    monkeypatch.setattr("rowdist_sql.schema.table.BATCH_ROW_COUNT", 700)
    frame = rowdist.demo.orders(3000)[["product", "channel", "payment", "region"]]
    clusters = rowdist.cluster(frame, 4)
    assert assert_traits_match_group_by(clusters, frame)
    assert clusters.labels[clusters.describe()["typical_row"]].tolist() == [0, 1, 2, 3]


def test_empty_clusters_are_described_and_saved(orders, tmp_path):
    clusters = rowdist.cluster(rowdist.table(orders, key="order_id"), 4)
    for rows in (orders[clusters.labels == 2], orders[:0]):
        applied = clusters.apply(rowdist.table(rows, key="order_id"))
        description = applied.describe(by=["age", "region"])
        assert description["size"].tolist() == [0, 0, len(rows), 0]
        assert (description["traits"][0], description["typical_order_id"][0]) == ("no rows", None)
        applied.save(tmp_path / "applied")
        assert repr(rowdist.load(tmp_path / "applied")) == repr(applied)


def test_describe_by_matches_group_by(orders):
    rng = np.random.default_rng(0)
    frame = orders.assign(
        left=rng.random(600) < orders["items"] / 40,
        seen=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=600), "D"),
    )
    clusters = rowdist.cluster(frame, 4, metric=rowdist.fit(frame, exclude=["left", "seen"]))
    description = clusters.describe(by=["left", "age", "seen", "payment", "product"])
    aggregates = {
        "mean left": 'avg("left"::INT)',
        "mean age": "avg(age)",
        "payment: card": "avg((payment IS NOT DISTINCT FROM 'card')::INT)",
        "payment: missing": "avg((payment IS NULL)::INT)",
        "median seen": "quantile_disc(seen, 0.5)",
    }
    relation = duckdb.from_df(frame.assign(c=clusters.labels))
    by_cluster = relation.aggregate(", ".join(["c", *aggregates.values()]), "c")
    expected = by_cluster.order("c").df().iloc[:, 1:]
    expected.columns = list(aggregates)
    pd.testing.assert_frame_equal(description[list(aggregates)], expected, check_dtype=False)
    np.testing.assert_allclose(description.filter(regex="^product").sum(axis=1), 1)
    assert description.filter(regex="^product").shape[1] == 7


def test_describe_by_rejects_unknown_column_and_missing_or_changed_source(orders, tmp_path):
    path = tmp_path / "orders.parquet"
    orders.to_parquet(path)
    clusters = rowdist.cluster(path, 3)
    with pytest.raises(rowdist.RowdistError, match="Did you mean 'age'"):
        clusters.describe(by="agee")
    clusters.save(tmp_path / "clusters")
    for loaded in (rowdist.load(tmp_path / "clusters"), pickle.loads(pickle.dumps(clusters))):
        with pytest.raises(rowdist.RowdistError, match="saved without its table"):
            loaded.describe(by="age")
        assert loaded.apply(path).describe(by="age").equals(clusters.describe(by="age"))
    orders[:300].to_parquet(path)
    with pytest.raises(rowdist.RowdistError, match="has changed"):
        clusters.describe(by="age")
