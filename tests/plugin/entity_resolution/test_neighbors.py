"""`rowdist.neighbors`, and the ranking of duplicate pairs by match weight."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.tables import make_people


def test_query_by_key_returns_neighbors_and_differences(orders):
    near_duplicate = orders[7:8].assign(order_id=1, total=orders["total"][7] + 1)
    source = rowdist.table(pd.concat([orders, near_duplicate]), key="order_id")
    result = rowdist.neighbors(source, 3, of=100_008)
    np.testing.assert_array_equal(result.indices, result.metric.neighbors(source, 3)[1][7:8])
    assert list(result.to_frame()) == ["order_id", "neighbor_order_id", "rank", "distance"]
    first = result.closest().iloc[0]
    assert first["neighbor_order_id"] == 1
    assert first["differences"].startswith("total ")
    with pytest.raises(rowdist.RowdistError, match="No row has 'order_id' = 5"):
        rowdist.neighbors(source, of=5)


def test_closest_lists_each_pair_once_by_descending_evidence(orders):
    result = rowdist.neighbors(orders)
    matrix = result.metric.pairwise(orders)
    nearest = np.argsort(matrix + np.diag(np.full(len(orders), np.inf)), kind="stable")[:, :5]
    expected = {frozenset((a, b)) for a, others in enumerate(nearest) for b in others}
    pairs = result.closest(10_000)
    assert len(pairs) == len(expected)
    assert set(map(frozenset, pairs[["row", "neighbor_row"]].to_numpy())) == expected
    assert (pairs["distance"] == matrix[pairs["row"], pairs["neighbor_row"]]).all()
    assert pairs["evidence"].is_monotonic_decreasing
    pd.testing.assert_frame_equal(result.closest(10), pairs[:10])
    assert result.closest(0).empty


def test_evidence_is_log_inverse_frequency_of_agreeing_values():
    frame = pd.DataFrame({"trade": ["baker"] * 90 + ["diver"] * 10, "team": ["p", "q"] * 50})
    frame.loc[:3, "team"] = None
    pairs = rowdist.neighbors(frame, 99).closest(100).set_index(["row", "neighbor_row"])
    assert pairs.index[0] == (90, 92)
    assert pairs.loc[(90, 92), "evidence"] == pytest.approx(np.log(100 / 10) + np.log(96 / 48))
    assert pairs.loc[(4, 6), "evidence"] == pytest.approx(np.log(100 / 90) + np.log(96 / 48))
    assert pairs.loc[(0, 1), "evidence"] == pytest.approx(np.log(100 / 90))
    assert pairs.loc[(90, 91), "evidence"] == pytest.approx(np.log(100 / 10) + np.log(0.25))


def test_exact_duplicates_are_listed_once_with_count():
    frame = make_people(300)
    frame.loc[[40, 41, 90, 150, 151, 152, 299]] = frame.loc[[7] * 7].to_numpy()
    frame.loc[200] = frame.loc[7]
    frame.loc[200, "name"] += "e"
    pairs = rowdist.neighbors(frame).closest(1000)
    assert pairs[:2][["row", "neighbor_row", "copies"]].to_numpy().tolist() == [
        [7, 40, 8],
        [200, 7, 0],
    ]
    assert pairs["differences"][1] == f"name {frame['name'][200]} vs {frame['name'][7]}"
    assert not pairs[2:][["row", "neighbor_row"]].isin([40, 41, 90, 150, 299]).any(axis=None)
    assert rowdist.neighbors(frame, of=90).closest()["copies"].tolist() == [8]


@pytest.mark.parametrize("missing_value", [None, "", " ", "n/a"])
def test_shared_missing_values_add_no_evidence(missing_value):
    frame = make_people(300)[["name", "street", "country"]]
    frame.loc[1] = frame["name"][0][1:], frame["street"][2], frame["country"][0]
    frame.loc[296:, ["name", "street"]] = missing_value
    pairs = rowdist.neighbors(frame).closest(1000)
    assert pairs.iloc[0, :2].tolist() == [0, 1]
    assert pairs["evidence"][pairs["row"] >= 296].max() < np.log(3)  # one of two countries


def test_mostly_missing_rows_do_not_displace_candidate_pairs():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 6))).add_prefix("x")
    frame.iloc[2000:, 1:] = np.nan
    frame.loc[1] = frame.loc[0] + np.array([0.05, 0, 0, 0, 0, 0])
    assert rowdist.neighbors(frame).closest(1).iloc[0, :2].tolist() == [0, 1]


def test_zero_weight_column_adds_no_evidence():
    frame = make_people(300)[["name", "street"]]
    frame.loc[1, "name"], frame.loc[3, "street"] = frame["name"][0], frame["street"][2]
    for name, pair in {"street": [0, 1], "name": [2, 3]}.items():
        result = rowdist.neighbors(frame, metric=rowdist.fit(frame, weights={name: 0}))
        assert result.closest(1).iloc[0, :2].tolist() == pair


def test_summaries_escape_html_and_control_characters():
    frame = pd.DataFrame({"<b>\x1b[2J": ["<script>", "\x1b[31m", "c"] * 4, "x": range(12)})
    for result in (
        rowdist.fit(frame),
        rowdist.neighbors(frame, 11, of=0),
        rowdist.cluster(frame, 3),
    ):
        assert "\x1b" not in repr(result)
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<script>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("keys", "of"),
    [
        (pd.date_range("2020", periods=3), "2020-01-02"),
        (
            pd.date_range("2020", periods=3, tz="Asia/Tokyo"),
            pd.Timestamp("2020-01-02", tz="Asia/Tokyo"),
        ),
        ([4e9, 4e9 + 1, 4e9 + 2], 4000000001),
    ],
)
def test_query_key_is_matched_across_types(keys, of):
    source = rowdist.table(pd.DataFrame({"key": keys, "x": [1, 2, 9]}), key="key")
    assert rowdist.neighbors(source, of=of).query_indices.tolist() == [1]


def test_key_column_with_neighbor_prefix_is_preserved():
    frame = pd.DataFrame({"id": [1, 2], "neighbor_id": [7, 8], "x": [0, 1]})
    result = rowdist.neighbors(rowdist.table(frame, key=["id", "neighbor_id"])).to_frame()
    assert result.iloc[0, :4].tolist() == [1, 7, 2, 8]


def test_maximum_date_is_formatted_as_date():
    frame = pd.DataFrame({"end": np.array(["2020-01-01", "9999-12-31"], "datetime64[s]")})
    assert rowdist.neighbors(frame).closest()["differences"][0] == "end 2020-01-01 vs 9999-12-31"
