"""Published E2DM: a reference Algorithm 1, the worked examples, and counterexamples to proofs."""

import itertools
import math

import numpy as np
import ot
import pandas as pd
import pytest
from scipy.optimize import lsq_linear

import rowdist
from rowdist.distance.learners import e2dm_paper
from rowdist.distance.learners.e2dm_paper import (
    BINNING_METHODS,
    compute_internal_distances,
    fit_bin_boundaries,
)
from rowdist.distance.learners.exact_transport import solve_exact_transport, validate_transport_cost
from rowdist.kernels.mover_distance import compute_mover_distances
from rowdist_sql.errors import RowdistError, RowdistWarning
from support.reference_methods import (
    TABLE_TYPES,
    compute_entropy,
    compute_mutual_information,
    compute_range_distances,
    extract_columns,
    make_correlated_table,
)

FINE_BIN_COUNT = 256  # set in the learner too, by `set_fine_bin_count`

# The example data of the paper.
TABLE_1 = pd.DataFrame(
    {
        "age": ["Young", "Youth", "Youth", "Youth", "Youth", "Mid-aged"],
        "gender": ["Male"] * 3 + ["Female"] * 3,
        "height": [1.68, 1.73, 1.73, 1.63, 1.66, 1.68],
        "weight": [61, 62, 63, 48, 49, 50],
    }
)


@pytest.fixture(autouse=True)
def set_fine_bin_count(monkeypatch):
    """Snap bin boundaries to the same grid in the learner and in the reference."""
    monkeypatch.setattr(e2dm_paper, "FINE_BIN_COUNT", FINE_BIN_COUNT)


def fit_published(data, **options):
    return rowdist.fit(data, "e2dm-paper", **options)


def compute_cmd(a, b, ground_table):
    """Return the co-occurrence mover's distance (CMD) between histograms `a` and `b`."""
    return compute_mover_distances(np.array([a, b]), np.array([0]), np.array([1]), ground_table)[0]


def compute_reference_cmd(a, b, ground_table):
    """Compute Eq. 7 as in Lemma 1, by padding the lighter histogram with a dummy bin."""
    max_mass = max(sum(a), sum(b))
    padded = np.pad(ground_table, (0, 1), constant_values=ground_table.max() / 2)
    padded[-1, -1] = 0
    a, b = (np.append(histogram, max_mass - sum(histogram)).astype(float) for histogram in (a, b))
    return ot.emd2(a, b, padded) / max_mass if max_mass else 0


def compute_center_distances(bounds):
    centers = (bounds[:-1] + bounds[1:]) / 2
    return np.abs(centers[:, None] - centers)


def fit_reference_boundaries(bounds, table, fine_bin_count):
    """Solve Eq. 10 with one residual per pair of bins. Boundaries are fractions of the range."""
    bin_count, table = len(table), table * compute_center_distances(bounds).max() / table.max()
    pairs = list(itertools.combinations(range(bin_count), 2))
    design = [[(x < k < y) + (k in (x, y)) / 2 for k in range(bin_count)] for x, y in pairs]
    regularizer_weight, constraint_weight = 1e-3 * bin_count**0.5, 1e3 * bin_count**0.5
    system = np.vstack(
        [design, regularizer_weight * np.eye(bin_count), np.full(bin_count, constraint_weight)]
    )
    pair_distances = [table[pair] for pair in pairs]
    targets = np.r_[pair_distances, regularizer_weight * np.diff(bounds), constraint_weight]
    widths = lsq_linear(system, targets, (1 / fine_bin_count, np.inf), "bvls", tol=1e-15).x
    return np.r_[0, np.cumsum(widths * fine_bin_count).round()] / fine_bin_count


def compute_reference_e2dm(
    frame, bins=None, binning="learned", beta=0.5, decay=0.95, tolerance=0.001, max_iter=100
):
    """Run Algorithm 1 as docs/papers.md reads it, recounting the rows in every iteration.

    Return the distances between all rows, and each iteration's change.
    """
    categories, numbers = extract_columns(frame)
    cardinalities = [len(set(cells)) for cells in categories.values()]
    bins = bins or (max(3, math.floor(np.mean(cardinalities) + 0.5)) if cardinalities else 5)
    codes, tables, bounds, scaled = {}, {}, {}, {}
    for name, cells in categories.items():
        _, codes[name], n = np.unique(cells, return_inverse=True, return_counts=True)
        p, q = n[:, None] / len(frame), n / len(frame)
        tables[name] = (-np.log(p) - np.log(q) + 2 * np.log(p + q) - 2 * np.log(2)) * (p != q)
    for name, x in numbers.items():
        x = (x - np.nanmin(x)) / (np.nanmax(x) - np.nanmin(x))
        present, scaled[name] = np.sort(x[~np.isnan(x)]), np.nan_to_num(x, nan=np.nanmedian(x))
        bounds[name] = np.arange(bins + 1) / bins
        if binning in ("equal-frequency", "pkid"):
            quantile_count = math.isqrt(len(present)) if binning == "pkid" else bins
            cuts = {
                present[math.ceil(len(present) * k / quantile_count) - 1]
                for k in range(1, quantile_count)
            }
            bounds[name] = np.array([0, *sorted(cuts), 1])
        tables[name] = compute_center_distances(bounds[name])
    tables = {name: table / (table.max() or 1) for name, table in tables.items()}

    def assign_bins():
        for name, x in scaled.items():
            codes[name] = (x[:, None] > bounds[name][1:-1] + 1e-12).sum(axis=1)

    def compute_nmi(i, j):
        """Return the normalized mutual information (NMI) of columns `i` and `j`."""
        if i == j:
            return 1
        min_entropy = min(compute_entropy(codes[i]), compute_entropy(codes[j]))
        return compute_mutual_information(codes[i], codes[j]) / min_entropy if min_entropy else 0

    def compute_histogram(i, value, j):
        return np.bincount(codes[j][codes[i] == value], minlength=len(tables[j]))

    changes = []
    while len(changes) < max_iter and not (changes and changes[-1] < tolerance):
        assign_bins()
        updated = {}
        for i in frame:
            total = sum(compute_nmi(i, j) for j in frame)
            w = {j: compute_nmi(i, j) / total for j in frame if j != i}
            updated[i] = (1 - beta * sum(w.values())) * tables[i]
            for (x, y), j in itertools.product(itertools.combinations(range(len(tables[i])), 2), w):
                histograms = compute_histogram(i, x, j), compute_histogram(i, y, j)
                mover_distance = compute_reference_cmd(*histograms, tables[j])
                updated[i][[x, y], [y, x]] += beta * w[j] * mover_distance
        changes.append(max(((updated[i] - tables[i]) ** 2).sum() for i in frame))
        tables, beta = updated, beta * decay
        if binning == "learned":
            fine_bin_count = FINE_BIN_COUNT // bins * bins
            for name in bounds:
                bounds[name] = fit_reference_boundaries(bounds[name], tables[name], fine_bin_count)

    assign_bins()
    total = sum(tables[name][np.ix_(codes[name], codes[name])] for name in categories)
    for name, x in numbers.items():
        center_distances = compute_center_distances(bounds[name])
        slopes = tables[name] / (center_distances + np.eye(len(center_distances)))
        for k in range(len(center_distances)):
            slopes[k, k] = np.mean(
                [slopes[k, n] for n in (k - 1, k + 1) if 0 <= n < len(center_distances)]
            )
        total = total + compute_range_distances(x, slopes[np.ix_(codes[name], codes[name])])
    return total / frame.shape[1], changes


def assert_equals_reference(frame, **options):
    metric = fit_published(frame, **options)
    distances, changes = compute_reference_e2dm(frame, **options)
    np.testing.assert_allclose(metric.details["change"], changes, atol=1e-9)
    np.testing.assert_allclose(metric.pairwise(frame), distances, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("table_type", TABLE_TYPES)
def test_defaults_equal_reference_implementation(table_type, seed):
    assert_equals_reference(make_correlated_table(table_type, seed))


@pytest.mark.slow
@pytest.mark.parametrize("binning", BINNING_METHODS[1:])
def test_fixed_discretizers_equal_reference_implementation(binning):
    assert_equals_reference(make_correlated_table("mixed"), binning=binning, max_iter=4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"bins": 2},
        {"bins": 9, "max_iter": 6},
        {"beta": 1, "decay": 0.5},
        {"tolerance": 0.05},
        {"tolerance": 0, "max_iter": 3},
        {"max_iter": 0},
    ],
)
def test_options_equal_reference_implementation(options):
    assert_equals_reference(make_correlated_table("mixed", 2), **options)


def test_table_1_equals_reference_implementation():
    assert_equals_reference(TABLE_1)


@pytest.mark.slow
@pytest.mark.parametrize("point_count", [1, 2, 3, 7, 25])
@pytest.mark.parametrize("is_integer", [True, False])
def test_cmd_equals_exact_solver_on_non_metric_ground_distances(point_count, is_integer):
    rng = np.random.default_rng(point_count)

    def draw_values(integer_limit, shape):
        return rng.integers(integer_limit, size=shape) if is_integer else rng.random(shape)

    masses = draw_values(6, (40, point_count))
    masses *= rng.random(masses.shape) < rng.random((40, 1))
    masses[:10] = [rng.permutation(masses[-1]) for _ in range(10)]  # equal sums
    ground_table = np.triu(draw_values(4, (point_count, point_count)), 1)
    ground_table = (ground_table + ground_table.T) ** 3.0
    first, second = np.triu_indices(len(masses))
    expected = [
        compute_reference_cmd(masses[a], masses[b], ground_table)
        for a, b in zip(first, second, strict=True)
    ]
    np.testing.assert_allclose(
        compute_mover_distances(masses, first, second, ground_table), expected, atol=1e-9
    )


def test_cmd_moves_shared_mass_when_an_indirect_path_is_cheaper():
    ground_table = np.array([[0, 1, 9], [1, 0, 1], [9, 1, 0]])
    assert compute_cmd([1, 1, 0], [0, 1, 1], ground_table) == (1 + 1) / 2


def test_fit_bin_boundaries_recovers_boundaries_from_center_distances():
    bounds = np.array([0, 10, 90, 120, 200, 255])
    actual = fit_bin_boundaries(np.arange(0, 256, 51), compute_center_distances(bounds / 255))
    assert actual.tolist() == bounds.tolist()


def test_worked_example_of_eq_5_uses_frequencies_not_in_table_1():
    assert compute_internal_distances(np.array([1, 5]))[0, 1] == pytest.approx(0.588, abs=5e-4)
    assert compute_internal_distances(np.array([1, 4]))[0, 1] == pytest.approx(0.446, abs=5e-4)


def test_worked_example_of_eq_8_adds_up_but_needs_nmi_above_one():
    weights, mover_distances = np.array([0.318, 0.225, 0.195]), np.array([0.497, 0.657, 0.524])
    updated_distance = (1 - 0.5 * weights.sum()) * 0.589 + 0.5 * weights @ mover_distances
    assert updated_distance == pytest.approx(0.576, abs=5e-4)
    # A column's NMI with itself is 1, and its own weight is 1 minus the others' sum.
    assert weights[0] / (1 - weights.sum()) > 1
    assert fit_published(TABLE_1).details["nmi"].to_numpy().max() == 1


def test_eq_13_is_the_mean_over_the_columns():
    assert np.mean([0.576, 0, 0.137, 0.167]) == pytest.approx(0.22)
    contributions = fit_published(TABLE_1, max_iter=0).explain(TABLE_1.iloc[[1]], TABLE_1.iloc[[5]])
    # Three bins put the outer centers 2/3 of the range apart, and that gap is normalized to 1.
    expected = np.array([1, 0, 0.05 / 0.10 * 1.5, 12 / 15 * 1.5]) / 4
    np.testing.assert_allclose(contributions, expected)


def test_theorem_2_fails_as_equally_frequent_values_start_at_distance_0():
    with pytest.warns(RowdistWarning, match="distance 0 in 'age', 'gender'"):
        metric = fit_published(TABLE_1, max_iter=0)
    assert metric.value_distances("gender").loc["Male", "Female"] == 0


def test_theorem_2_fails_as_all_distances_in_a_full_factorial_are_zero():
    frame = pd.DataFrame(itertools.product("abc", "de", "fghi"), columns=["p", "q", "r"])
    with pytest.warns(RowdistWarning, match="distance 0 in 'p', 'q', 'r'"):
        assert not fit_published(frame).pairwise(frame).any()


def test_theorem_2_fails_as_eq_5_breaks_the_triangle_inequality():
    distances = compute_internal_distances(np.array([1, 2, 4]))
    assert [distances[0, 2], distances[0, 1], distances[1, 2]] == pytest.approx(
        [0.446, 0.118, 0.118], abs=5e-4
    )


def test_lemma_1_fails_as_cmd_breaks_the_triangle_inequality():
    a, b, c, ground_table = [1, 0], [1, 1], [0, 1], 1 - np.eye(2)
    assert compute_cmd(a, c, ground_table) == 1
    assert compute_cmd(a, b, ground_table) == compute_cmd(b, c, ground_table) == 0.25


@pytest.mark.parametrize("seed", range(5))
def test_ordinal_distances_are_additive_and_increase_with_rank(seed):
    order = ["v4", "v0", "never", "v2", "v5", "v1", "v3"]
    metric = fit_published(make_correlated_table("mixed", seed), ordinal={"b": order})
    table = metric.value_distances("b").loc[order, order].to_numpy()
    assert (np.diff(table[0]) > 0).all()
    np.testing.assert_allclose(table, np.abs(table[0][:, None] - table[0]), atol=1e-12)
    assert np.ptp(np.diff(table[0])) > 1e-3  # the gaps are learned


@pytest.mark.slow
def test_wide_table_uses_fewer_fine_bins(monkeypatch):
    max_total_bin_count = 8100  # less than FINE_BIN_COUNT for each of the 40 columns
    monkeypatch.setattr(e2dm_paper, "MAX_TOTAL_BIN_COUNT", max_total_bin_count)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 40))).add_prefix("x")
    features = fit_published(frame, max_iter=0).encoder.features
    assert 7000 < sum(feature.bin_count for feature in features) <= max_total_bin_count
    with pytest.raises(RowdistError, match="'x0' would have 1,000 bins"):
        fit_published(frame, bins=1000)


def test_slow_transport_is_rejected_with_the_column_name():
    rng = np.random.default_rng(0)
    sizes = {"city": 900, "shop": 60, "size": 3}
    frame = pd.DataFrame({name: rng.integers(n, size=50_000) for name, n in sizes.items()})
    with pytest.raises(RowdistError, match="column 'city' with its 900 values"):
        fit_published(frame.astype(str))
    features = rowdist.fit(frame.astype(str), "gower").encoder.features
    with pytest.raises(RowdistError, match="column 'city' with its 900 values"):
        validate_transport_cost(features, 10)
    validate_transport_cost(features, 10, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]))


def test_exact_transport_on_a_line_is_the_area_between_cdfs():
    rng = np.random.default_rng(0)
    distributions, coordinates = rng.dirichlet(np.ones(6), 5), np.sort(rng.random(6))
    flows = distributions.cumsum(axis=1)[:, :-1] * np.diff(coordinates)
    actual = solve_exact_transport(distributions, np.abs(coordinates[:, None] - coordinates))
    np.testing.assert_allclose(actual, np.abs(flows[:, None] - flows).sum(axis=2), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": 1}, "bins must be a whole number from 2"),
        ({"binning": "equal_width"}, "Did you mean 'equal-width'"),
        ({"binning": "pkid", "bins": 4}, "Leave out bins"),
        ({"beta": 1.5}, "beta must be"),
        ({"decay": -1}, "decay must be"),
        ({"tolerance": math.nan}, "tolerance must be"),
        ({"max_iter": 2.5}, "max_iter must be"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(RowdistError, match=message):
        fit_published(TABLE_1, **options)
