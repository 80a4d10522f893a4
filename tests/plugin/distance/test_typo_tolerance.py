"""A typo in a categorical column is near its canonical value, and is still an outlier."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist_integrations.pyod import KNN, LOF
from rowdist_sql.type_inference.semantic import profiling
from support.column_distances import compute_value_distance


@pytest.mark.slow
def test_typo_is_near_its_canonical_value(orders):
    frame = orders.copy()
    frame.loc[:2, "product"] = ["sneekers", "sneekers", "SNEAKERS"]
    metric = rowdist.fit(frame)
    other_products = set(orders["product"]) - {"sneakers"}
    canonical_distances = np.array(
        [compute_value_distance(metric, "product", "sneakers", other) for other in other_products]
    )
    for typo in ("sneekers", "SNEAKERS", "snaekers", "Sneakers ", "sneaker"):
        typo_distance = compute_value_distance(metric, "product", typo, "sneakers")
        assert 0 < typo_distance < np.median(canonical_distances) / 3
        distances = [
            compute_value_distance(metric, "product", typo, other) for other in other_products
        ]
        np.testing.assert_allclose(distances, canonical_distances + typo_distance)
    unrelated_distance = compute_value_distance(metric, "product", "submarine", "sneakers")
    assert unrelated_distance > canonical_distances.max()


def test_different_digits_short_words_and_common_values_are_not_typos():
    values = ["iran"] * 200 + ["iraq"] * 10 + ["floor 12"] * 100 + ["tea"] * 100
    metric = rowdist.fit(pd.DataFrame({"x": values}))
    mismatch_distance = compute_value_distance(metric, "x", "iran", "tea")
    assert compute_value_distance(metric, "x", "iran", "iraq") == pytest.approx(mismatch_distance)
    assert compute_value_distance(metric, "x", "floor 13", "floor 12") >= mismatch_distance
    assert compute_value_distance(metric, "x", "sea", "tea") >= mismatch_distance
    assert compute_value_distance(metric, "x", "flor 12", "floor 12") < mismatch_distance / 2


def test_typo_in_infrequent_bin_is_near_its_canonical_value(monkeypatch):
    monkeypatch.setattr(profiling, "MAX_FREQUENT_COUNT", 2)
    frame = pd.DataFrame({"x": ["London", "Madrid"] * 50 + ["Lodnon", "Londn", "Oslo"]})
    table = rowdist.fit(frame).value_distances("x")
    assert table["Lodnon"]["London"] < table["Madrid"]["London"] / 2 < table["Oslo"]["London"]
    assert table["Lodnon"]["Londn"] == pytest.approx(2 * table["Lodnon"]["London"])


def test_typo_remains_an_outlier():
    frame = rowdist.demo.orders(3000)
    frame.loc[frame.index[frame["channel"] == "catalogue"][0], "channel"] = "catalouge"
    result = rowdist.outliers(frame)
    assert "catalouge" in frame["channel"][np.argsort(-result.scores)[:5]].tolist()


def test_distance_only_scores_flag_typos(orders):
    with_typos = orders.copy()
    with_typos.loc[[10, 20, 30], "product"] = ["grocerie", "headphnoes", "sneekers"]
    with_typos.loc[[40, 50], "channel"] = "catalouge"
    typo_indices, metric = [10, 20, 30, 40, 50], rowdist.fit(with_typos)
    distances = metric.value_distances("product")
    assert distances.loc["grocerie", "groceries"] < distances.loc["nappies", "groceries"]

    result = rowdist.outliers(with_typos, 5)
    assert rowdist.outliers(with_typos, 5, metric=metric).scores.tolist() == result.scores.tolist()
    for scores in (
        result.scores,
        KNN().fit(with_typos).decision_scores_,
        LOF().fit(with_typos).decision_scores_,
    ):
        assert scores[typo_indices].min() > np.quantile(scores, 0.98)
    new_rows = orders[:2].assign(product=["napies", "toyz"])
    assert result.score(new_rows).min() > np.quantile(result.scores, 0.98)
    distances = result.metric.value_distances("product").to_numpy()
    assert (distances[:, None, :] <= distances[:, :, None] + distances[None, :, :] + 1e-9).all()


def test_many_typos_do_not_make_the_vocabulary_open():
    rng = np.random.default_rng(0)
    clean = pd.DataFrame({"status": rng.choice(["delivered", "cancelled", "returned"], 3000)})
    clean["x"] = rng.normal(size=3000)
    typos = [f"deliver{letter}d" for letter in "abcdfghijklmnopqrstuvwxyz"]
    dirty = clean.assign(status=[*typos, *clean.status[len(typos) :]])
    pair = pd.DataFrame({"status": ["on hold", "returned"], "x": 0.0})
    clean_distance, dirty_distance = (
        rowdist.fit(frame).pairwise(pair)[0, 1] for frame in (clean, dirty)
    )
    assert dirty_distance == pytest.approx(clean_distance, rel=0.1)
