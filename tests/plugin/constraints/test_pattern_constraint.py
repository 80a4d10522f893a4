"""The `pattern` check finds texts that break their column's format, and leaves names alone."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.evidence import assert_evidence_matches

pytestmark = pytest.mark.slow

ROW_COUNT = 1200


def make_names(count, word_count=1):
    rng = np.random.default_rng(word_count)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    return [
        " ".join(
            "".join(rng.choice(syllables, rng.integers(3, 6))).title() for _ in range(word_count)
        )
        for _ in range(count)
    ]


def make_frame(values):
    """Return a table whose `subject` column repeats `values`."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "subject": np.resize(np.array(values, object), ROW_COUNT),
            "depot": rng.choice(["north", "south", "east"], ROW_COUNT),
            "mass": rng.normal(50, 5, ROW_COUNT).round(1),
        }
    )


def select_findings(result, min_confidence=0.5):
    findings = result.to_frame().query("column == 'subject'")
    return findings[findings.confidence >= min_confidence].sort_values("row")


def append_luhn_digit(payload):
    digits = [int(digit) * (2 - i % 2) for i, digit in enumerate(reversed(payload))]
    return payload + str(-sum(digit // 10 + digit % 10 for digit in digits) % 10)


NAMES = make_names(300)
CODES = [f"KT-{number:05}" for number in range(7, 9000, 7)]
CARDS = [append_luhn_digit(str(4 * 10**14 + 7_919_000_003 * i)) for i in range(ROW_COUNT)]
# For each kind of error: the valid values, the wrong text, and the expected suggestion.
ERRORS = {
    "capitals": (NAMES, "WINTERTHUR", "Winterthur"),
    "lower case in unique text": (make_names(ROW_COUNT, 2), "isle of wight", "Isle of Wight"),
    "lower case among capitals": ([name.upper() for name in NAMES], "Lugano", "LUGANO"),
    "mojibake": (NAMES, "ZÃ¼rich", "Zürich"),
    "other encoding": (NAMES, "Troms¿ya", None),
    "doubled apostrophe": (NAMES, "L''Aquila", "L'Aquila"),
    "spreadsheet date": (NAMES, "2-Sep", None),
    "stray suffix": (make_names(ROW_COUNT, 2), "Lake Como-*", "Lake Como"),
    "trailing separator": (make_names(ROW_COUNT, 2), "Lake Como,", "Lake Como"),
    "shape of a category": (CODES[:100], "ask Tom", None),
    "length of an identifier": (CODES, "KT-123", None),
    "card number": (CARDS, CARDS[5][:-1] + str((int(CARDS[5][-1]) + 1) % 10), None),
}


@pytest.mark.parametrize(("values", "text", "suggestion"), ERRORS.values(), ids=ERRORS)
def test_error_is_found_in_fitted_and_new_rows(values, text, suggestion, tmp_path):
    clean = make_frame(values)
    frame = clean.copy()
    frame.loc[5, "subject"] = text
    rowdist.mistakes(clean).save(tmp_path / "model")
    for result in (rowdist.mistakes(frame), rowdist.load(tmp_path / "model").apply(frame)):
        findings = select_findings(result, 0.1)
        assert findings[["row", "check"]].to_numpy().tolist() == [[5, "pattern"]]
        assert findings.suggestion.fillna("").tolist() == [suggestion or ""]


@pytest.mark.parametrize("kind", ["capitals", "shape of a category", "length of an identifier"])
def test_explanation_and_listed_counts_match_the_table(kind):
    values, text, _ = ERRORS[kind]
    frame = make_frame(values)
    frame.loc[5, "subject"], frame.loc[6, "subject"] = text, None
    result = rowdist.mistakes(frame)
    assert_evidence_matches(select_findings(result).evidence.iloc[0], frame)
    constraints = result.list_constraints().query("check == 'pattern'")
    counts = constraints[constraints.description.str.contains("subject")]
    assert counts[["support", "violation_count"]].to_numpy().tolist() == [[ROW_COUNT - 2, 1]]


def test_frequent_value_is_a_better_repair_than_trimming():
    frame = make_frame(NAMES[:20])
    frame.loc[5, "subject"] = NAMES[5][:-1] + "#"
    assert select_findings(rowdist.mistakes(frame)).suggestion.tolist() == [NAMES[5]]


def test_lost_leading_zeros_are_restored():
    frame = make_frame([f"{number:06}" for number in range(40_000, 400_000, 6000)])
    expected = frame.subject[:700][frame.subject.str.startswith("0")]
    frame.loc[expected.index, "subject"] = expected.str.lstrip("0")
    findings = select_findings(rowdist.mistakes(frame))
    assert dict(zip(findings.row, findings.suggestion, strict=True)) == expected.to_dict()


def test_second_format_in_a_fifth_of_the_identifiers_is_found():
    frame = make_frame(CODES)
    frame.loc[:239, "subject"] = [f"old_{number}" for number in range(240)]
    assert select_findings(rowdist.mistakes(frame), 0).row.tolist() == list(range(240))


def test_second_format_in_a_few_percent_of_rows_is_found():
    frame = make_frame([f"lot {number} (bay {number % 7})" for number in range(200)])
    frame.loc[:23, "subject"] = [f"B{number % 7}/{number}" for number in range(24)]
    assert select_findings(rowdist.mistakes(frame)).row.tolist() == list(range(24))


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (NAMES, "Saint-Denis & Côte d'Or (Est)"),
        (NAMES, "NATO"),
        (NAMES, "Area 51"),
        ([name.upper() for name in NAMES], "JACK-IN-THE-BOX"),
        ([f"{name} {'GMBH' if i % 5 else 'Works'}" for i, name in enumerate(NAMES)], "UNESCO"),
        ([f"T{number}" for number in range(8831, 10_030)], "T10030"),
        ([f"{number}" for number in range(1, 100)], "07"),
    ],
    ids=["punctuation", "acronym", "number", "hyphens", "long acronym", "counter", "one zero"],
)
def test_valid_rare_text_is_not_reported(values, text):
    frame = make_frame(values)
    frame.loc[ROW_COUNT - 1, "subject"] = text
    assert "pattern" not in set(select_findings(rowdist.mistakes(frame), 0).check)


def test_check_digit_is_learned_for_an_integer_column():
    numbers = [int(append_luhn_digit(str(35 * 10**8 + 104_729 * i))) for i in range(ROW_COUNT // 2)]
    frame = make_frame(numbers).astype({"subject": int})
    frame.loc[5, "subject"] ^= 1
    findings = select_findings(rowdist.mistakes(frame))
    assert findings.row.tolist() == [5]
    assert "valid Luhn check digit" in findings.evidence.iloc[0]


def test_extra_decimals_are_found():
    frame = make_frame(NAMES)
    result = rowdist.mistakes(frame)
    frame.loc[5, "mass"] = 50.123
    findings = result.apply(frame).to_frame().query("column == 'mass'")
    assert findings[["row", "check"]].to_numpy().tolist() == [[5, "pattern"]]


def make_supplier_frame(is_grouped):
    """Return a table with 120 references in a second format, of two suppliers if `is_grouped`."""
    frame = make_frame(CODES[:300])
    frame.loc[:119, "subject"] = [f"{number % 60 + 100}/x" for number in range(120)]
    stride = 60 if is_grouped else 1
    frame["supplier"] = [NAMES[i // stride % 20] for i in range(ROW_COUNT)]
    return frame


def test_format_of_one_group_is_a_convention(tmp_path):
    assert len(select_findings(rowdist.mistakes(make_supplier_frame(False)), 0.05)) == 120
    frame = make_supplier_frame(True)
    rowdist.mistakes(frame).save(tmp_path / "model")
    frame.loc[0, "subject"] = "999/x"
    assert select_findings(rowdist.load(tmp_path / "model").apply(frame), 0.05).empty


def test_hyphen_in_most_names_is_not_required():
    hyphenated = [f"{name}-{other}" for name, other in zip(NAMES[:42], NAMES[50:], strict=False)]
    frame = make_frame(hyphenated)
    frame.loc[:7, "subject"] = NAMES[200:208]
    assert "pattern" not in set(select_findings(rowdist.mistakes(frame), 0).check)


def test_capitals_are_valid_beside_many_capitals_with_digits():
    names = make_names(ROW_COUNT, 2)
    names[:250] = [f"{name.upper()} 70CL" for name in names[:250]]
    names[300] = names[300].upper()
    assert select_findings(rowdist.mistakes(make_frame(names)), 0.05).empty
