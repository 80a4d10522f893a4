"""A closed list of values is told from a long tail of valid rare values."""

import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches
from support.value_tables import build_table, find_suggestions, reload_result

SHIFT_COUNTS = {"D": 6000, "N": 5000, "E": 4000}


def test_repeated_invalid_code_violates_closed_list():
    frame = build_table(shift=SHIFT_COUNTS | {"Q": 3, "K": 1})
    result = rowdist.mistakes(frame)
    assert find_suggestions(result, "domain").keys() == {"Q", "K"}
    for evidence in result.to_frame().evidence:
        assert_evidence_matches(evidence, frame)
    rule = result.list_constraints().query("check == 'domain' and violation_count > 0").iloc[0]
    assert rule.description == "shift is one of: D, N, E"
    assert (rule.support, rule.violation_count) == (15_000, 4)


def test_long_tail_of_valid_values_is_not_reported():
    counts = {"oak": 3000, "birch": 400, "maple": 90, "spruce": 25, "larch": 8, "yew": 3, "fig": 1}
    assert not find_suggestions(build_table(tree=counts), min_confidence=0.3)


def test_code_of_another_column_is_reported_in_sparse_column():
    frame = build_table(
        flag={"H": 2500, "W": 4}, wind={"W": 3000, "S": 2000, "O": 1500}, shift=SHIFT_COUNTS
    )
    findings = rowdist.mistakes(frame).to_frame().query("confidence >= 0.5")
    assert findings.column.tolist() == ["flag"] * 4
    assert findings.evidence.str.endswith("which is a usual value of wind").all()


@pytest.mark.parametrize("counts", [{"Lyon": 1500, "Graz": 1000}, {"Lyon": 2500}])
def test_columns_with_one_list_validate_each_other(counts):
    frame = build_table(
        origin=counts | {"Porto": 6}, target={"Lyon": 900, "Graz": 800, "Porto": 806}
    )
    assert not find_suggestions(frame, min_confidence=0.3)


def test_number_between_codes_is_reported_but_next_number_is_not():
    codes = dict.fromkeys([*range(101, 109), *range(201, 209), *range(301, 309)], 900)
    assert find_suggestions(build_table(room=codes | {150: 1, 309: 1})).keys() == {"150"}


def test_loaded_model_reports_unseen_value(tmp_path):
    model = reload_result(build_table(shift=SHIFT_COUNTS), tmp_path)
    batch = pd.DataFrame({"parity": [0, 1], "shift": ["N", "Y"]})
    assert find_suggestions(model.apply(batch), "domain").keys() == {"Y"}
