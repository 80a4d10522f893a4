"""A row's findings depend only on its cells and on the content of the fitted table."""

import numpy as np
import pandas as pd
import pytest

import rowdist

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::rowdist.RowdistWarning", "error::RuntimeWarning"),
]

CITIES = np.array(["Lisbon", "Madrid", "Berlin", "Vienna", "Prague", "Warsaw"])
NUMERIC_COLUMNS = ["net", "tax", "total", "meter", "north", "east"]
ERRORS_PER_COLUMN = 2


def make_clean_table(rng, row_count):
    """Return a table with an identifier, dependencies, a formula, an order and a sequence."""
    city_codes = rng.integers(len(CITIES), size=row_count)
    net, tax = rng.uniform(5, 90, row_count).round(2), rng.uniform(1, 9, row_count).round(2)
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(row_count), "D")
    columns = {
        "ticket": [f"AB-{number:05d}" for number in rng.permutation(row_count)],
        "city": CITIES[city_codes],
        "zone": np.array(["west", "central", "east"])[city_codes // 2],
        "net": net,
        "tax": tax,
        "total": (net + tax).round(2),
        "start": start,
        "end": start + pd.to_timedelta(rng.integers(1, 90, row_count), "D"),
        "meter": rng.integers(1, 50, row_count).cumsum().astype(float),
        "north": rng.normal(40 + 3 * city_codes, 0.3).round(4),
        "east": rng.normal(5 * city_codes, 0.3).round(4),
    }
    return pd.DataFrame(columns)


def list_corruptions(value, other_value):
    if isinstance(value, str):
        return [None, other_value, value.swapcase(), value[:-1], "TBD", value + " "]
    if isinstance(value, pd.Timestamp):
        return [None, other_value, value - pd.DateOffset(years=1), pd.Timestamp("1900-01-01")]
    return [None, other_value, 100 * value, -value, 0, -9999]


def make_dirty_table(seed):
    """Return a random table in which 20 rows hold all errors, so that some rows have several."""
    rng = np.random.default_rng(seed)
    clean = make_clean_table(rng, rng.integers(60, 400))
    frame = clean.copy()
    for name, cells in clean.items():
        for row_index in rng.choice(20, ERRORS_PER_COLUMN, replace=False) * 3:
            corruptions = list_corruptions(cells[row_index], cells[rng.integers(len(cells))])
            frame.loc[row_index, name] = corruptions[rng.integers(len(corruptions))]
    return frame.set_axis([f"v{i}" for i in range(frame.shape[1])], axis=1)


def collect_findings(*results_and_frames):
    """Return the findings of (result, checked frame) pairs, by row label and column."""
    frames = [
        result.findings.to_pandas().assign(row=frame.index[result.row_indices])
        for result, frame in results_and_frames
    ]
    return pd.concat(frames).set_index(["row", "column"]).sort_index()


@pytest.fixture(scope="module", params=range(3))
def fitted(request):
    frame = make_dirty_table(request.param)
    result = rowdist.mistakes(frame)
    expected = collect_findings((result, frame))
    assert expected.check.nunique() >= 4
    return frame, result, expected


@pytest.mark.parametrize("batch_count", [1, 2])
def test_apply_reproduces_fit_before_and_after_loading(fitted, batch_count, tmp_path):
    frame, result, expected = fitted
    result.save(tmp_path / "model")
    batches = [frame[offset::batch_count] for offset in range(batch_count)]
    for model in (result, rowdist.load(tmp_path / "model")):
        actual = collect_findings(*((model.apply(batch), batch) for batch in batches))
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)


def test_findings_are_independent_of_order_and_names(fitted):
    frame, _, expected = fitted
    new_names = dict(zip(frame, frame.columns[::-1], strict=True))
    shuffled = frame.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)
    findings = collect_findings((rowdist.mistakes(shuffled.rename(columns=new_names)), shuffled))
    actual = findings.rename(index=new_names, level="column").sort_index()
    pd.testing.assert_frame_equal(
        actual.drop(columns="evidence"), expected.drop(columns="evidence"), rtol=1e-9
    )


@pytest.mark.parametrize(
    ("scale", "extreme_values"),
    [
        (1, [np.inf, -np.inf, np.inf]),
        (1, [1.7e308, -1.7e308, 1e308, -1e308, 1.7e308, np.nan]),
        (1, [5e-324, 0]),
        (1e303, []),
        (1e-305, []),
    ],
)
def test_extreme_numbers_give_finite_results_without_warnings(scale, extreme_values):
    frame = make_clean_table(np.random.default_rng(0), 300)
    frame[NUMERIC_COLUMNS] *= scale
    for column_index, name in enumerate(NUMERIC_COLUMNS):
        for offset, value in enumerate(extreme_values):
            frame.loc[40 + offset + column_index // 2 * 5, name] = value
    frame.loc[3, "city"] = "Lisbno"
    result = rowdist.mistakes(frame)
    findings = result.to_frame()
    assert "Lisbno" in set(findings.value)
    assert findings.confidence.between(0.05, 0.99).all()
    assert "unique" not in set(findings.check)
    assert not result.list_constraints().description.str.contains(r"\bnan\b").any()
    assert np.isfinite(rowdist.outliers(frame).scores).all()


@pytest.mark.parametrize("seed", [1, 7])
def test_scattered_float_limits_give_finite_results_in_a_dirty_table(seed):
    rng, frame = np.random.default_rng(seed), make_dirty_table(seed)
    frame["quantity"] = rng.integers(1, 9, len(frame)).astype(float)
    frame["product"] = frame.quantity * frame.v3
    frame["year"] = rng.integers(1980, 2020, len(frame)).astype(float)
    for name in frame.select_dtypes("number"):
        count = rng.integers(1, 7)
        values = rng.choice([1.7e308, -1.7e308], count)
        frame.loc[rng.integers(14, size=count), name] = values
    confidences = rowdist.mistakes(frame).to_frame().confidence
    assert len(confidences) > 0
    assert confidences.between(0.05, 0.99).all()
    assert np.isfinite(rowdist.outliers(frame).scores).all()
