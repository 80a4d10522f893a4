"""Attribution: of the suspect cells of a row, the one whose repair gains the most is reported."""

import numpy as np
import pandas as pd
import pytest

import rowdist

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning")]


def make_deliveries(row_count=2400):
    """Return a table in which `depot` and `dock` determine each other, and `depot` two more."""
    rng = np.random.default_rng(3)
    depot = rng.integers(24, size=row_count)
    names = np.array(["".join(rng.choice(list("bdfgklmnprst"), 7)) for _ in range(60)])
    return pd.DataFrame(
        {
            "depot": names[depot],
            "dock": names[24 + depot],
            "carrier": names[48 + depot % 4],
            "zone": names[52 + depot // 4],
        }
    )


def find_confidences(frame, row_index):
    findings = rowdist.mistakes(frame).to_frame()
    return findings[findings.row == row_index].set_index("column").confidence


def replace_with_unrelated_value(frame, row_index, name):
    """Copy `name` from a row that differs from `row_index` in every column."""
    donors = frame[(frame != frame.loc[row_index]).all(axis=1)]
    frame.loc[row_index, name] = donors[name].iloc[0]


@pytest.mark.parametrize("name", ["depot", "dock", "carrier", "zone"])
def test_swapped_category_is_not_reported_in_the_columns_that_it_predicts(name):
    frame = make_deliveries()
    replace_with_unrelated_value(frame, 11, name)
    confidences = find_confidences(frame, 11)
    assert confidences[name] > 0.8
    assert confidences.drop(name).sum() < 0.2


def test_indistinguishable_cells_share_the_probability():
    frame = make_deliveries()[["depot", "dock"]]
    replace_with_unrelated_value(frame, 11, "dock")
    confidences = find_confidences(frame, 11)
    assert confidences.between(0.3, 0.7).tolist() == [True, True]
    assert confidences.sum() < 1.05


def test_two_errors_that_do_not_repair_each_other_are_both_reported():
    frame = make_deliveries()
    frame.loc[11, ["carrier", "zone"]] = [text + "x" for text in frame.loc[11, ["carrier", "zone"]]]
    confidences = find_confidences(frame, 11)
    assert set(confidences.index) == {"carrier", "zone"}
    assert (confidences > 0.8).all()


def test_scale_error_is_not_reported_in_a_correlated_column():
    rng = np.random.default_rng(4)
    length = rng.normal(50, 8, 2000)
    frame = pd.DataFrame({"length": length, "mass": 3 * length + rng.normal(0, 1, 2000)}).round(1)
    frame.loc[11, "length"] *= 100
    confidences = find_confidences(frame, 11)
    assert confidences["length"] > 0.8
    assert confidences.get("mass", 0) < 0.2


def test_extreme_value_stays_extreme_in_every_copy():
    rng = np.random.default_rng(5)
    depth = rng.normal(900, 150, 2000).round()
    depth[11] = 640_123
    frame = pd.DataFrame({"low": depth - rng.integers(0, 30, 2000), "high": depth, "copy": depth})
    confidences = find_confidences(frame, 11)
    assert set(confidences.index[confidences > 0.8]) == set(frame)
