"""Variants of one spelling are reported, and similar valid values are not."""

import pandas as pd
import pytest

import rowdist
from rowdist.text.normalization import build_spelling_key, split_words
from support.evidence import assert_evidence_matches
from support.value_tables import build_table, find_suggestions, generate_names, reload_result

PORT_COUNTS = {"Rotterdam": 300, "Gdańsk": 200, "Saint-Nazaire": 150, "Tyne & Wear": 120}
PORT_VARIANTS = {
    "ROTTERDAM": "Rotterdam",
    "Rotterdam ": "Rotterdam",
    "Rotterdma": "Rotterdam",
    "Gdansk": "Gdańsk",
    "St. Nazaire": "Saint-Nazaire",
    "Tyne &amp; Wear": "Tyne & Wear",
}


def build_clinic_table():
    names = [f"{name} Veterinary Hospital" for name in generate_names(400)]
    return build_table(clinic=dict.fromkeys(names, 1)), names


def test_variants_are_reported_with_canonical_spelling():
    frame = build_table(port=PORT_COUNTS | dict.fromkeys(PORT_VARIANTS, 2))
    result = rowdist.mistakes(frame)
    assert find_suggestions(result, "spelling") == PORT_VARIANTS
    for evidence in result.to_frame().evidence:
        assert_evidence_matches(evidence, frame)


def test_variant_nearly_as_frequent_as_canonical_spelling_is_reported():
    frame = build_table(port=PORT_COUNTS | {"Saint Nazaire": 110})
    assert find_suggestions(frame) == {"Saint Nazaire": "Saint-Nazaire"}


def test_typical_letter_case_outranks_count():
    counts = dict.fromkeys(generate_names(80), 4) | {"Tallinn": 2, "TALLINN": 3}
    assert find_suggestions(build_table(port=counts)) == {"TALLINN": "Tallinn"}


def test_truncated_value_is_repaired():
    frame = build_table(port=PORT_COUNTS | {"Saint-Naz": 1})
    assert find_suggestions(frame, min_confidence=0.2) == {"Saint-Naz": "Saint-Nazaire"}


@pytest.mark.parametrize(
    ("a", "b"), [("B-", "B"), ("C++", "C"), ("1.5 kg", "15 kg"), ("-20 C", "20 C"), ("1 2", "12")]
)
def test_meaningful_punctuation_distinguishes_keys(a, b):
    assert build_spelling_key(split_words(a)) != build_spelling_key(split_words(b))


@pytest.mark.parametrize(
    "counts",
    [
        {"PumpA": 2500, "PumpK": 20, "Valve": 60, "Hose": 7},
        {"Tier II": 2000, "Tier IV": 3, "Basic": 100, "Trial": 15},
        {"EXW": 2000, "DAP": 150, "FCA": 40, "CIF": 12, "DDP": 5},
    ],
)
def test_rare_code_near_frequent_code_is_not_reported(counts):
    assert not find_suggestions(build_table(code=counts), min_confidence=0.3)


def test_misspelled_word_is_reported_in_unique_text():
    frame, _ = build_clinic_table()
    frame.loc[7, "clinic"] = "Dunmore Veterniary Hospital"
    expected = {"Dunmore Veterniary Hospital": "Dunmore Veterinary Hospital"}
    assert find_suggestions(frame, "spelling") == expected


def test_loaded_model_matches_seen_and_unseen_variants(tmp_path):
    model = reload_result(build_table(port=PORT_COUNTS | {"Gdansk": 2}), tmp_path)
    batch = pd.DataFrame({"parity": 0, "port": [*PORT_VARIANTS, *PORT_COUNTS]})
    assert find_suggestions(model.apply(batch), "spelling") == PORT_VARIANTS


def test_loaded_model_matches_unseen_variants_of_unique_text(tmp_path):
    frame, names = build_clinic_table()
    texts = [names[0].lower(), "Ashby Veterinary Hosptial", "Ashby Veterinary Hospital"]
    result = reload_result(frame, tmp_path).apply(pd.DataFrame({"parity": 0, "clinic": texts}))
    assert find_suggestions(result) == {texts[0]: names[0], texts[1]: texts[2]}


def test_letter_case_distinguishes_frequent_short_codes():
    frame = build_table(alloy={"CoN": 300, "Con": 700, "Fe": 400, "Zinc": 250})
    assert not find_suggestions(frame, min_confidence=0.1)


def test_word_typo_is_not_validated_by_other_mistyped_values():
    ports = ("Rotterdam", "Antwerp", "Hamburg", "Valencia")
    typos = {f"Termnial {port}": f"Terminal {port}" for port in ports}
    counts = dict.fromkeys(typos.values(), 900) | dict.fromkeys(typos, 1)
    assert find_suggestions(build_table(berth=counts), "spelling") == typos


def test_case_variant_ranks_below_garbled_value():
    counts = dict.fromkeys(generate_names(200), 5) | {"Tallinn": 600, "TALLINN": 1, "MalmÃ¶": 1}
    findings = rowdist.mistakes(build_table(port=counts)).to_frame()
    assert findings.value[:2].tolist() == ["MalmÃ¶", "TALLINN"]


@pytest.mark.parametrize(("count", "max_confidence"), [(150, 0.5), (110, 0.7)])
def test_confidence_is_bounded_if_either_spelling_may_be_right(count, max_confidence):
    frame = build_table(port=PORT_COUNTS | {"Saint Nazaire": count})
    frame["berth"] = frame.port.str[:3]
    findings = rowdist.mistakes(frame).to_frame().query("check == 'spelling'")
    assert len(findings) == count
    assert findings.confidence.max() < max_confidence
