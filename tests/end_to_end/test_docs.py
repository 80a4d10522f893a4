"""The docs' examples run, page by page, and print what the page shows.

Output is shown in a ```text block straight after a ```python block, or under a `$ rowdist` line.
If its last line is `...`, only the start is shown. To write today's output into the pages:

    ROWDIST_REFRESH_DOCS=1 pytest tests/end_to_end/test_docs.py
"""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.cli import main, terminal
from support.paths import REPOSITORY_ROOT

PAGES = [*sorted(REPOSITORY_ROOT.glob("*.md")), *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
EXAMPLE_PATTERN = re.compile(
    r"^```python\n(?P<code>(?s:.*?))^```\n(?:\n```text\n(?P<printed>(?s:.*?))^```)?"
    r"|^\$ rowdist (?P<command>.*)\n(?P<shown>(?:(?!\$ |```).*\n)*)",
    re.MULTILINE,
)
DECIMAL_PATTERN = re.compile(r"(\d+\.\d+)")
PAGE_WIDTH = 110
ELLIPSIS_LINE = "...\n"


def assert_same_output(expected, actual):
    """Compare outputs, ignoring padding and a last decimal, which may differ between processors."""
    expected_parts, actual_parts = (
        DECIMAL_PATTERN.split(" ".join(text.replace("─", "").split()))
        for text in (expected, actual)
    )
    assert expected_parts[::2] == actual_parts[::2]
    for a, b in zip(expected_parts[1::2], actual_parts[1::2], strict=True):
        decimal_count = max(len(number.partition(".")[2]) for number in (a, b))
        assert float(a) == pytest.approx(float(b), abs=1.5 * 10**-decimal_count)


def truncate_output(actual, expected):
    """Strip trailing whitespace from `actual`, and cut it where `expected` ends in an ellipsis."""
    lines = [line.rstrip() + "\n" for line in actual.rstrip().splitlines()]
    if expected.endswith(ELLIPSIS_LINE):
        lines[expected.count("\n") - 1 :] = [ELLIPSIS_LINE]
    return "".join(lines)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE_PATTERN.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_print_the_documented_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(terminal, "PIPED_WIDTH", PAGE_WIDTH)
    should_refresh = os.environ.get("ROWDIST_REFRESH_DOCS")
    namespace = {}

    def run_example(example):
        """Run one example, and return its text with the actual output."""
        if example["command"]:
            assert main(shlex.split(example["command"])) == 0
        else:
            exec(compile(example["code"], page.name, "exec"), namespace)
        actual = capsys.readouterr().out
        output_group = "shown" if example["command"] else "printed"
        if not (expected := example[output_group]):
            return example[0]
        actual = truncate_output(actual, expected)
        if not should_refresh:
            assert_same_output(expected, actual)
        start, end = (offset - example.start() for offset in example.span(output_group))
        return example[0][:start] + actual + example[0][end:]

    refreshed_text = EXAMPLE_PATTERN.sub(run_example, page.read_text("utf-8"))
    if should_refresh:
        page.write_text(refreshed_text, "utf-8")


@pytest.mark.parametrize("actual", ["70001 0.87 fuel", "70002 0.85 fuel", "70001 0.85 taxis", ""])
def test_output_comparison_tolerates_only_the_last_decimal(actual):
    assert_same_output("70001 0.85 fuel", "70001   0.86 fuel")
    with pytest.raises(AssertionError):
        assert_same_output("70001 0.85 fuel", actual)


def test_worked_example_matches_computed_results():
    """Repeat the arithmetic of docs/methods.md, which must show each recorded figure."""
    figures = []

    def record_figure(value, decimal_count=3):
        figures.append(f"{value:.{decimal_count}f}")
        return value

    rows = pd.DataFrame({"item": ["tea", "coffee", "soap"], "aisle": ["drinks", "drinks", "home"]})
    rows = pd.concat([rows, rows])
    assert rowdist.fit(rows).value_distances("item").loc["tea"].nunique() == 2  # 0, and one other
    corrupted = rows.assign(aisle=[*rows["aisle"][:5], "drinks"])
    assert rowdist.mistakes(corrupted).to_frame().empty

    association = record_figure((120 - 2 - 2 * np.sqrt(2 * 2)) / 120, 2)
    tau = record_figure(association / (1 + association))
    context_weight = record_figure(tau / (0.02 + tau))
    tea_profile, soap_profile = record_figure((40 + 2 / 3) / 41), record_figure((0 + 2 / 3) / 41)
    transport_cost = record_figure(tea_profile - soap_profile)
    to_coffee = 1
    for iteration in range(6):
        step_size = 0.8 * 0.95**iteration * context_weight
        to_coffee *= 1 - step_size
        to_soap = 1 - step_size + step_size * transport_cost
        if iteration == 0:
            for value in (step_size, to_coffee, to_soap, to_coffee / to_soap):
                record_figure(value)
        to_coffee /= to_soap
    scale = 0.95 * (2 / 3) / (4 / 9 + 2 / 9 * record_figure(to_coffee, 4))
    to_coffee, to_soap = record_figure(0.05 + scale * to_coffee), record_figure(0.05 + scale)
    item_factor, aisle_factor = 1 / (2 / 3 + 0.15), 1 / (4 / 9 + 0.15)
    mean_distance = item_factor * 2 / 3 + aisle_factor * 4 / 9
    item_factor = record_figure(item_factor / mean_distance)
    aisle_factor = record_figure(aisle_factor / mean_distance)
    table = pd.concat([rows] * 20)
    expected_distances = [
        0,
        record_figure(item_factor * to_coffee),
        record_figure(record_figure(item_factor * to_soap) + aisle_factor),
    ]
    distances = rowdist.fit(table).pairwise(rows[:1], rows[:3])[0]
    np.testing.assert_allclose(distances, expected_distances, rtol=1e-5)

    result = rowdist.mistakes(table)
    weights = result.error_model.constraint_set.weights
    error_reduction = record_figure((120.5 - 80.5) / (121 - 80.5))
    strictness = record_figure(error_reduction**2 * np.log(1 + 120))
    evidence = record_figure(weights["dependency.strictness"], 2) * strictness
    evidence += record_figure(weights["dependency.majority_odds"], 2) * record_figure(np.log(40))
    confidence = record_figure(0.99 / (1 + np.exp(8.5 - record_figure(evidence, 2))), 2)
    [finding] = result.apply(corrupted[5:]).to_frame().itertuples()
    assert (finding.column, finding.suggestion, finding.check) == ("aisle", "home", "dependency")
    assert finding.confidence == pytest.approx(confidence, rel=1e-5)

    text = (REPOSITORY_ROOT / "docs/methods.md").read_text("utf-8")
    section = text.partition("## By hand")[2].partition("\n## ")[0]
    assert sorted(set(figures) - set(DECIMAL_PATTERN.findall(section))) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_architecture_page_names_every_package():
    text = (REPOSITORY_ROOT / "docs/architecture.md").read_text("utf-8")
    packages = {path.parent.name for path in REPOSITORY_ROOT.glob("*/rowdist*/**/*.py")}
    assert [name for name in packages if f"{name}/`" not in text] == []


@pytest.mark.slow
def test_documented_semantic_type_and_scorer_are_used_and_saved(tmp_path):
    text = (REPOSITORY_ROOT / "docs/architecture.md").read_text("utf-8")
    script = "".join(re.findall(r"(?ms)^```py\n(.*?)^```", text))
    script += """
import numpy as np, rowdist
from rowdist.outlier_detection.scorers import DEFAULT_SCORERS
from rowdist.serialization.registry import RECORD_TYPES, RecordType
from rowdist_sql.type_inference.semantic import SEMANTIC_TYPE_RULES
SEMANTIC_TYPE_RULES.insert(0, infer_email)
DEFAULT_SCORERS.append(NearestDistanceScorer())
RECORD_TYPES["email"] = RecordType("__main__:EmailDomainTransform", "")
RECORD_TYPES["nearest"] = RecordType("__main__:NearestDistanceScorer", "weight min_spread")
frame = rowdist.demo.orders(300)
frame["email"] = frame.order_id.astype(str) + "@" + frame.channel + ".example"
frame.loc[0, "email"] = "me@elsewhere.example"
result = rowdist.outliers(frame)
result.save("model")
loaded = rowdist.load("model")
np.testing.assert_allclose(loaded.score(frame), result.scores)
print(result.metric, result.reasons([0]), loaded.outlier_model.ensemble.scorer_set.scorers)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    for expected in ("by its domain", "email is at elsewhere", "NearestDistanceScorer("):
        assert expected in output
