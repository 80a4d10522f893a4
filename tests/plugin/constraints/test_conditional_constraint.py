"""The `conditional` check reports a frequent value in the wrong group, and not a rare valid one."""

import numpy as np
import pandas as pd
import pytest

import rowdist

pytestmark = pytest.mark.slow


def make_roofs(row_count=3000, other_fraction=0.25):
    """Return rows in which a district has its second roof in `other_fraction` of the rows."""
    rng = np.random.default_rng(0)
    districts = rng.integers(4, size=row_count)
    roofs = (districts + (rng.random(row_count) < other_fraction)) % 4
    return pd.DataFrame(
        {
            "district": np.take(["harbor", "uptown", "meadow", "quarry"], districts),
            "roof": np.take(["slate", "thatch", "copper", "zinc"], roofs),
        }
    )


def list_conditional_rows(frame):
    return set(rowdist.mistakes(frame).to_frame().query("check == 'conditional'").row)


def test_frequent_value_that_its_group_lacks_is_reported_and_a_rare_one_is_not():
    frame = make_roofs(40_000, 0.15)
    wrong_row, rare_row = frame.index[frame.district == "harbor"][:2]
    frame.loc[wrong_row, "roof"] = "zinc"
    frame.loc[frame.index[frame.district == "meadow"][:11], "roof"] = "bamboo"
    frame.loc[rare_row, "roof"] = "bamboo"
    assert list_conditional_rows(frame) == {wrong_row}


def test_main_category_is_a_valid_minority_of_a_group():
    result = rowdist.mistakes(make_roofs())
    assert result.to_frame().empty
