"""Stand-ins are reported among names, but not where they are ordinary categories."""

import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches
from support.value_tables import build_table, find_suggestions, generate_names, reload_result

PLACEHOLDERS = {"TBD": 3, "unknown": 4, "???": 2, "(none)": 1}


@pytest.mark.parametrize("max_count", [1, 12])
def test_placeholders_are_reported_among_names(max_count):
    names = generate_names(700)
    counts = dict.fromkeys(names, 1) | {
        name: 1 + i % max_count for i, name in enumerate(names[:200])
    }
    frame = build_table(supplier=counts | PLACEHOLDERS)
    result = rowdist.mistakes(frame)
    assert find_suggestions(result).keys() == PLACEHOLDERS.keys()
    findings = result.to_frame().query("check == 'placeholder'")
    assert "TBD" in set(findings.value)
    for evidence in findings.evidence:
        assert_evidence_matches(evidence, frame)


@pytest.mark.parametrize(
    "counts",
    [
        {"Asphalt": 500, "Gravel": 300, "None": 150, "Unknown": 15},
        {"EU": 400, "AS": 300, "AF": 200, "NA": 20},
    ],
)
def test_category_of_closed_list_is_not_a_placeholder(counts):
    assert not find_suggestions(build_table(kind=counts), min_confidence=0.1)


def test_loaded_model_reports_unseen_placeholder(tmp_path):
    model = reload_result(build_table(supplier=dict.fromkeys(generate_names(300), 1)), tmp_path)
    batch = pd.DataFrame({"parity": 0, "supplier": ["Unknown", "Kovalen"]})
    assert find_suggestions(model.apply(batch), "placeholder", 0.2).keys() == {"Unknown"}


def test_placeholder_in_hundreds_of_rows_is_a_convention():
    counts = {name: 1 + i % 9 for i, name in enumerate(generate_names(700))}
    frame = build_table(supplier=counts | {"UNKNOWN": 120, "TBD": 2})
    assert find_suggestions(frame, "placeholder", 0).keys() == {"TBD"}
    constraints = rowdist.mistakes(frame).list_constraints().query("check == 'placeholder'")
    assert constraints.violation_count.tolist() == [2]
