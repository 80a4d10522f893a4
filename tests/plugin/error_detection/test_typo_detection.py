"""Valid rare values are distinguished from typos and from unparseable numbers."""

import numpy as np
import pandas as pd
import pytest

import rowdist

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_numeric_identifiers_with_recurring_dashed_values_are_text():
    rng = np.random.default_rng(0)
    digits = rng.choice(rng.integers(10**8, 10**13, 500), 3000).astype(str)
    dashed = [f"08-{n:010}" for n in [*range(12)] * 3 + [*range(100, 160)]]
    frame = pd.DataFrame({"merchant": [*digits, *dashed]}).sample(frac=1, random_state=0)
    assert rowdist.fit(frame).encoder.columns[0].type == "text"


def test_numbers_with_frequent_alphanumeric_codes_are_text():
    rng = np.random.default_rng(0)
    numbers = rng.choice(rng.integers(100, 999, 300), 5000).astype(str)
    codes = pd.DataFrame({"diagnosis": [*numbers, *["V57", "V58.6", "E909"] * 20]})
    assert rowdist.fit(codes).encoder.columns[0].type == "text"
    measurements = pd.DataFrame({"level": [*numbers, *["<5", "pending", "12x"] * 20]})
    assert rowdist.fit(measurements).encoder.columns[0].type == "number"


def find_suggestions(value_counts):
    """Return {value: suggestion} for a column with `value_counts`."""
    values = np.repeat(list(value_counts), list(value_counts.values()))
    values = np.random.default_rng(0).permutation(values)
    frame = pd.DataFrame({"value": values, "other": np.arange(len(values)) % 2})
    findings = rowdist.mistakes(frame, rowdist.fit(frame, categorical="value")).to_frame()
    findings = findings[findings.confidence > 0.2].dropna(subset="suggestion")
    return dict(zip(findings.value, findings.suggestion, strict=True))


@pytest.mark.parametrize(
    ("value_counts", "canonical_value"),
    [
        ({"Breaker": 2600, "FuseA": 190, "FuseF": 50, "FuseP": 2, "Braker": 1}, "Breaker"),
        ({"Northern Paper Mills": 3000, "Eastern Paper Mills": 1, "Own": 900, "Ovn": 1}, "Own"),
        ({"1": 9000, "10": 1, "60610": 3000, "6061": 1}, "60610"),
    ],
)
def test_rare_code_or_distinct_name_is_not_a_typo(value_counts, canonical_value):
    typo = list(value_counts)[-1]
    assert find_suggestions(value_counts) == {typo: canonical_value}


@pytest.mark.parametrize("capital", ["Baghdad", "Tehran"])
def test_rare_value_is_not_a_typo_if_another_column_distinguishes_it(capital):
    capitals = {"Iran": "Tehran", "France": "Paris", "Peru": "Lima", "Japan": "Tokyo"}
    frame = pd.DataFrame([*capitals.items()] * 300 + [("Iraq", capital)] * 3, columns=["a", "b"])
    findings = rowdist.mistakes(frame).to_frame().query("confidence > 0.3")
    assert findings.suggestion.tolist() == ["Iran"] * (3 if capital == "Tehran" else 0)
