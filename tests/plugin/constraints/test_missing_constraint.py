"""The `missing` check: empty cells in rows whose group has a value."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from support.tables import make_sales

pytestmark = pytest.mark.slow


def test_empty_cell_has_the_same_confidence_in_text_and_in_numbers():
    rng = np.random.default_rng(0)
    products = rng.integers(30, size=2000)
    frame = pd.DataFrame(
        {
            "product": [f"P{number:02}" for number in products],
            "grams": 12.5 + 7 * (products // 3),
            "supplier": [f"supplier {'abcdefghij'[number % 10] * 4}" for number in products],
        }
    )
    first_row, second_row = np.flatnonzero(products == 0)[:2]
    frame.loc[first_row, "grams"], frame.loc[second_row, "supplier"] = np.nan, None
    findings = rowdist.mistakes(frame).to_frame().set_index("column")
    assert findings.check.to_dict() == {"grams": "missing", "supplier": "missing"}
    assert findings.suggestion.to_dict() == {"grams": "12.5", "supplier": "supplier aaaa"}
    assert findings.confidence.min() > 0.4
    assert findings.confidence["grams"] == pytest.approx(findings.confidence["supplier"], abs=0.05)


def test_cells_that_their_group_leaves_empty_are_not_reported():
    """A cancelled order has no fee, although its region implies one."""
    frame = make_sales()
    frame.loc[10:29, "region"] = None
    findings = rowdist.mistakes(frame).to_frame().query("check == 'missing'")
    assert set(zip(findings.column, findings.row, strict=True)) == {
        ("region", i) for i in range(10, 30)
    }


def test_optional_column_has_no_findings_and_no_rule():
    frame = make_sales(1000)[["town", "region"]]
    rng = np.random.default_rng(1)
    frame["remark"] = rng.choice(["fragile", "gift", None], 1000, p=[0.5, 0.2, 0.3])
    result = rowdist.mistakes(frame)
    assert result.to_frame().empty
    assert not result.list_constraints().description.str.startswith("remark has a value").any()


def test_empty_cell_of_a_new_row_is_found_after_loading(tmp_path):
    frame = make_sales(1000)[["town", "region"]]
    rowdist.mistakes(frame).save(tmp_path / "model.rowdist")
    batch = frame[:3].assign(region=[None, *frame.region[1:3]])
    [finding] = rowdist.load(tmp_path / "model.rowdist").apply(batch).to_frame().itertuples()
    assert (finding.row, finding.check, finding.suggestion) == (0, "missing", frame.region[0])
