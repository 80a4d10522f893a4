"""The `type` check: unparseable cells among numbers and dates."""

import numpy as np
import pandas as pd
import pytest

import rowdist

pytestmark = pytest.mark.slow


def write_samples(path, texts):
    """Write 1,500 readings to `path`, of which the first are replaced by `texts`."""
    rng = np.random.default_rng(0)
    readings = rng.uniform(5, 80, 1500).round(1).astype(str).astype(object)
    readings[: len(texts)] = texts
    frame = pd.DataFrame({"reading": readings, "bench": rng.choice(["left", "right"], 1500)})
    frame.to_csv(path, index=False)
    return path


def test_garbled_numbers_in_a_tenth_of_the_rows_are_confident(tmp_path):
    texts = [f"{i % 60}h{i // 3}m" for i in range(150)]
    findings = rowdist.mistakes(write_samples(tmp_path / "a.csv", texts)).to_frame()
    findings = findings.query("confidence > 0.5")
    assert (set(findings.row), set(findings.check)) == (set(range(150)), {"type"})


@pytest.mark.parametrize("marker", ["<5", "pending"])
def test_repeated_marker_ranks_below_garbled_values(marker, tmp_path):
    path = write_samples(tmp_path / "a.csv", ["4q.1", "1..7", "3#2", *[marker] * 60])
    findings = rowdist.mistakes(path).to_frame()
    assert set(findings.row[:3]) == {0, 1, 2}
    assert (findings.confidence[3:] < findings.confidence[2] - 0.1).all()


def test_unparseable_cell_of_a_new_row_is_found_after_loading(tmp_path):
    rowdist.mistakes(write_samples(tmp_path / "a.csv", [])).save(tmp_path / "model.rowdist")
    result = rowdist.load(tmp_path / "model.rowdist").apply(
        write_samples(tmp_path / "b.csv", ["7o.2"])
    )
    [finding] = result.to_frame().itertuples()
    assert (finding.row, finding.value, finding.check) == (0, "7o.2", "type")
    assert finding.confidence > 0.9
