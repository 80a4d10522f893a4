"""The counting primitives of the backoff model, each compared with a brute-force reference."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from rowdist.kernels import group_counts
from rowdist.kernels.group_counts import FIRST_VALUE_CODE, UNSEEN_CODE, UNUSABLE_CODE
from rowdist_sql.aggregation import key_counts


@pytest.mark.parametrize("seed", range(5))
def test_leave_one_out_probabilities_and_log_likelihoods_match_reference(seed):
    rng = np.random.default_rng(seed)
    row_count, pseudocounts = 50 + 400 * seed, np.array([0.1, 5.0])
    pairs = zip(rng.integers(-1, 4, row_count), rng.integers(3, 7, row_count), strict=True)
    groups, targets = np.array(sorted(pairs)).T.copy()
    predictors = rng.integers(0, 9, (3, row_count))
    priors = rng.uniform(1e-4, 1, row_count)
    log_likelihoods = group_counts.compute_log_likelihoods(
        predictors, 9, groups, targets, priors, pseudocounts
    )
    for i, codes in enumerate(predictors):
        is_peer = (groups == groups[:, None]) & (codes == codes[:, None])
        np.fill_diagonal(is_peer, val=False)
        is_peer[(groups < 0) | np.isin(codes, [UNUSABLE_CODE, UNSEEN_CODE])] = False
        match_counts = (is_peer & (targets == targets[:, None])).sum(axis=1)
        for j, pseudocount in enumerate(pseudocounts):
            expected = (match_counts + pseudocount * priors) / (is_peer.sum(axis=1) + pseudocount)
            actual = group_counts.compute_backoff_probabilities(
                codes, 9, groups, targets, priors, pseudocount
            )
            np.testing.assert_allclose(actual, expected)
            assert log_likelihoods[i, j] == pytest.approx(np.log(expected).sum())


@pytest.mark.parametrize("row_count", [0, 12, 100, 600])
def test_group_statistics_match_reference(row_count):
    rng, code_count = np.random.default_rng(row_count), 9
    row_keys = rng.integers(0, 5 * code_count, row_count)
    coordinates = np.sort(rng.normal(size=code_count))
    keys, counts = np.unique(row_keys, return_counts=True)
    query_keys, is_counted = rng.integers(-1, 6 * code_count, 300), rng.random(300) < 0.5
    statistics, quantiles = group_counts.compute_group_statistics(
        keys, np.append(0, counts.cumsum()), code_count, query_keys, is_counted, coordinates
    )
    for i, query_key in enumerate(query_keys):
        group, code = divmod(query_key, code_count)
        group_codes = [
            key % code_count
            for key in row_keys
            if key // code_count == group and key % code_count >= UNSEEN_CODE
        ]
        peer_codes = group_codes.copy()
        if is_counted[i] and code in peer_codes:
            peer_codes.remove(code)
        peer_counts = Counter(sorted(peer for peer in peer_codes if peer != UNSEEN_CODE))
        match_count = peer_counts.pop(code, 0)
        competitor_code, competitor_count = peer_counts.most_common(1)[0] if peer_counts else (0, 0)
        expected = [len(peer_codes), match_count, competitor_count, competitor_code]
        assert statistics[:, i].tolist() == expected
        if peer_codes:
            # The quantiles of a large group include the queried row.
            is_large = len(group_codes) > group_counts.LARGE_GROUP_ROW_COUNT
            values = coordinates[group_codes if is_large else peer_codes]
            np.testing.assert_allclose(
                quantiles[:, i], np.quantile(values, [0.1, 0.5, 0.9], method="midpoint")
            )


@pytest.mark.parametrize("point_count", [1, 2, 7, 64])
def test_quantized_codes_alternate_between_intervals_and_points(point_count):
    points = np.arange(point_count) * 2.0
    values = np.append(np.arange(-2.0, 2 * point_count + 2), [np.inf, -np.inf])
    offsets = np.searchsorted(points, values) + np.searchsorted(points, values, "right")
    actual = group_counts.quantize_numbers(values, points)
    np.testing.assert_array_equal(actual, FIRST_VALUE_CODE + offsets)


def test_key_counts_are_summed_across_batches(monkeypatch):
    monkeypatch.setattr(key_counts, "MAX_PENDING_ROW_COUNT", 10)
    batches = np.random.default_rng(0).integers(2**60, 2**60 + 300, (9, 2, 100))
    tables = (pa.table(np.unique(batch, return_counts=True), ["key", "rows"]) for batch in batches)
    merged = key_counts.merge_key_counts(tables).to_pydict()
    assert dict(zip(*merged.values(), strict=True)) == Counter(batches.ravel().tolist())


def test_rank_keys_matches_numpy_unique():
    random_keys = np.random.default_rng(0).integers(0, 500, 300)
    for keys in (random_keys, random_keys[:0], np.arange(500)):
        expected = np.unique(keys, return_inverse=True)
        np.testing.assert_equal(group_counts.rank_keys(keys, 500), expected)
