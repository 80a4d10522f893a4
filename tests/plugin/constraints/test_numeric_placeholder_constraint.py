"""The `placeholder` check on numbers: sentinels, and 0, 0 as coordinates."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches

pytestmark = pytest.mark.slow


def reload_result(result, directory):
    result.save(directory / "model.rowdist")
    return rowdist.load(directory / "model.rowdist")


def test_sentinel_is_a_placeholder_in_fitted_and_new_rows(tmp_path):
    frame = pd.DataFrame({"pressure": np.random.default_rng(0).normal(1010, 9, 2000).round(1)})
    frame.loc[:5, "pressure"] = -9999
    result = rowdist.mistakes(frame)
    for findings in (
        result.to_frame(),
        reload_result(result, tmp_path).apply(frame[:50]).to_frame(),
    ):
        confident = findings.query("confidence > 0.5")
        assert (set(confident.row), set(confident.check)) == (set(range(6)), {"placeholder"})
        assert_evidence_matches(confident.evidence[0], frame)


@pytest.mark.parametrize("min_latitude", [-60, 50])
def test_origin_is_a_placeholder_in_both_coordinates(min_latitude, tmp_path):
    points = np.random.default_rng(1).uniform([min_latitude, -120], [60, 150], (1500, 2))
    frame = pd.DataFrame(points.round(5), columns=["y", "x"])
    frame.loc[:29] = 0
    result = rowdist.mistakes(frame)
    for findings in (
        result.to_frame(),
        reload_result(result, tmp_path).apply(frame[:50]).to_frame(),
    ):
        confident = findings.query("confidence > 0.5")
        assert sorted(confident.row) == sorted([*range(30)] * 2)
        assert set(confident.check) == {"placeholder"}
        assert_evidence_matches(confident.query("column == 'x'").evidence.iloc[0], frame)


def test_zero_change_in_two_columns_is_a_real_value():
    rng = np.random.default_rng(2)
    change = rng.laplace(0, 3, 1500) * (np.arange(1500) >= 30)
    frame = pd.DataFrame({"change": change, "percent": change / rng.uniform(0.5, 2, 1500)}).round(4)
    assert "placeholder" not in set(rowdist.mistakes(frame).to_frame().check)
