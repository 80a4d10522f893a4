"""Suggested values are formatted in the notation and precision of their column."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.error_detection.value_formatter import ValueFormatter


@pytest.mark.parametrize(
    ("examples", "value", "expected"),
    [
        ({-3.5: "(3.50)", 4.25: "4.25"}, 7.5, "7.50"),
        ({4.25: "$4.25", -3.5: "($3.50)"}, -7.5, "($7.50)"),
        ({-3.5: "3,50-", 1400.25: "1 400,25"}, -2000.5, "2 000,50-"),
        ({1400.25: "1\u2019400.25"}, 2000.5, "2\u2019000.50"),
        (
            {dt.date(2024, 1, 1): "45292", dt.date(2024, 2, 2): "45324"},
            dt.date(2024, 1, 3),
            "45294",
        ),
        (
            {dt.date(2024, 1, 4): "4 janv. 2024", dt.date(2024, 3, 15): "15 mars 2024"},
            dt.date(2025, 2, 7),
            "7 févr. 2025",
        ),
        (
            {dt.date(2024, 1, 4): "4 stycznia 2024", dt.date(2024, 3, 15): "15 marca 2024"},
            dt.date(2025, 2, 7),
            "7 lutego 2025",
        ),
    ],
)
def test_suggestion_uses_the_notation_of_its_column(examples, value, expected):
    assert ValueFormatter.from_examples(list(examples.items())).format_value(value) == expected


def test_suggestion_for_large_amount_keeps_cents():
    rng = np.random.default_rng(0)
    net, tax = rng.uniform(4e6, 9e6, 600).round(2), rng.uniform(1e6, 2e6, 600).round(2)
    frame = pd.DataFrame({"net": net, "tax": tax, "x": (net + tax).round(2)})
    expected = frame.x[5]
    frame.loc[5, "x"] *= 10
    findings = rowdist.mistakes(frame).to_frame().query("row == 5 and column == 'x'")
    assert [float(value) for value in findings.suggestion] == [expected]


@pytest.mark.parametrize(
    ("examples", "value", "expected"),
    [
        ({1234.5: "$1,234.50", 3: "$3.00", 0.25: "$0.25"}, 98765.4, "$98,765.40"),
        ({0.15: "15%", 0.2: "20%"}, 0.07, "7%"),
        ({5.0: "5.0", 2.25: "2.25"}, -8, "-8.0"),
        (
            {dt.date(2021, 3, 14): "3/14/21", dt.date(2020, 11, 2): "11/2/20"},
            dt.date(2024, 1, 5),
            "1/5/24",
        ),
        (
            {dt.date(2021, 3, 4): "04 Mar 2021", dt.date(2020, 11, 22): "22 Nov 2020"},
            dt.date(2024, 1, 5),
            "05 Jan 2024",
        ),
        ({dt.time(19, 10): "7:10 PM", dt.time(8, 5): "8:05 AM"}, dt.time(13, 30), "1:30 PM"),
        ({True: "Y", False: "N"}, False, "N"),
    ],
)
def test_formatter_applies_learned_format_to_new_value(examples, value, expected):
    assert ValueFormatter.from_examples(list(examples.items())).format_value(value) == expected


def test_negative_suggestion_is_written_to_csv_unescaped(tmp_path):
    frame = rowdist.demo.expenses(errors=False)[["claim", "category", "amount"]]
    texts = [f"-{amount:.2f} €".replace(".", ",") for amount in frame.amount]
    frame.assign(amount=[f"-{100 * frame.amount[0]:.2f} €".replace(".", ","), *texts[1:]]).to_csv(
        tmp_path / "claims.csv", sep=";", index=False
    )
    result = rowdist.mistakes(rowdist.table(tmp_path / "claims.csv", key="claim"))
    result.write(tmp_path / "wrong.csv")
    output = pd.read_csv(tmp_path / "wrong.csv", dtype=str).set_index("claim")
    assert output.loc[str(frame.claim[0]), "suggestion"] == result.to_frame().suggestion[0]
    assert output.loc[str(frame.claim[0]), "suggestion"].startswith("-")
