"""Leave-one-out counts and quantiles within groups of rows.

Each cell is represented by a small integer code. Codes below FIRST_VALUE_CODE are reserved.
"""

import numpy as np

from rowdist.kernels.runtime import compile_inline, compile_kernel
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

UNUSABLE_CODE = 0
"""A sentinel or unparseable cell. Its value is not scored, and it defines no group."""
MISSING_CODE = 1
"""A missing cell. Its value is not scored, but the rows that have it form a group."""
UNSEEN_CODE = 2
"""A value that is absent from the counts. It equals no other value, and defines no group."""
FIRST_VALUE_CODE = 3

LANE_COUNT = 32  # independent computations that are interleaved, so that they vectorize
# Probabilities multiplied before each logarithm. Each exceeds 1e-12, so there is no underflow.
FACTORS_PER_LOG = 24
LARGE_GROUP_ROW_COUNT = 50  # above this, leaving one row out barely moves a quantile and is skipped
LOWER_QUANTILE, MEDIAN_QUANTILE, UPPER_QUANTILE = 0.1, 0.5, 0.9


@compile_kernel
def compute_log_likelihoods(
    predictors: IntArray,
    code_count: int,
    groups: IntArray,
    targets: IntArray,
    priors: FloatArray,
    pseudocounts: FloatArray,
) -> FloatArray:
    """Return the targets' leave-one-out log-likelihood when each predictor subdivides the groups.

    The result is (predictor_count, pseudocount_count). `predictors` is (predictor_count,
    row_count), with codes below `code_count`. `groups`, `targets` and `priors` are (row_count,),
    sorted by group and then by target. A negative group means none. `priors` is the probability
    of each row's target in its undivided group.
    """
    row_count = len(groups)
    log_likelihoods = np.zeros((len(predictors), len(pseudocounts)))
    peer_counts, match_counts = np.empty(row_count), np.empty(row_count)
    histogram, products = np.zeros(code_count), np.empty(LANE_COUNT)
    for i in range(len(predictors)):
        _count_peers(predictors[i], groups, groups, histogram, peer_counts)
        _count_peers(predictors[i], groups, targets, histogram, match_counts)
        for j, pseudocount in enumerate(pseudocounts):
            log_likelihoods[i, j] = _sum_log_probabilities(
                match_counts, peer_counts, priors, pseudocount, products
            )
    return log_likelihoods


@compile_kernel
def compute_backoff_probabilities(
    predictor: IntArray,
    code_count: int,
    groups: IntArray,
    targets: IntArray,
    priors: FloatArray,
    pseudocount: float,
) -> FloatArray:
    """Return the (row_count,) probabilities behind one entry of `compute_log_likelihoods`."""
    row_count = len(groups)
    peer_counts, match_counts = np.empty(row_count), np.empty(row_count)
    histogram = np.zeros(code_count)
    _count_peers(predictor, groups, groups, histogram, peer_counts)
    _count_peers(predictor, groups, targets, histogram, match_counts)
    for i in range(row_count):  # the probabilities overwrite the counts
        numerator = match_counts[i] + pseudocount * priors[i]
        match_counts[i] = numerator / (peer_counts[i] + pseudocount)
    return match_counts


@compile_inline
def _sum_log_probabilities(
    match_counts: FloatArray,
    peer_counts: FloatArray,
    priors: FloatArray,
    pseudocount: float,
    products: FloatArray,
) -> float:
    """Return the sum of the smoothed log-probabilities. `products` is a (LANE_COUNT,) buffer."""
    row_count, total = len(match_counts), 0.0
    for block_start in range(0, row_count, LANE_COUNT * FACTORS_PER_LOG):
        block_stop = min(block_start + LANE_COUNT * FACTORS_PER_LOG, row_count)
        products[:] = 1
        for start in range(block_start, block_stop, LANE_COUNT):
            for lane in range(min(LANE_COUNT, row_count - start)):
                i = np.uint64(start + lane)
                numerator = match_counts[i] + pseudocount * priors[i]
                products[lane] *= numerator / (peer_counts[i] + pseudocount)
        for product in products:
            total += np.log(product)
    return total


@compile_inline
def _count_peers(
    predictor: IntArray, groups: IntArray, labels: IntArray, histogram: FloatArray, out: FloatArray
) -> None:
    """Set `out[i]` to the number of other rows with row i's group, label and predictor code.

    Rows with equal group and label must be adjacent. `histogram` is a buffer, indexed by code.
    """
    start = 0
    while start < len(groups):
        stop = start
        while (
            stop < len(groups) and groups[stop] == groups[start] and labels[stop] == labels[start]
        ):
            histogram[np.uint64(predictor[stop])] += 1
            stop += 1
        histogram[UNUSABLE_CODE] = histogram[UNSEEN_CODE] = 1  # these codes match no other row
        for i in range(start, stop):
            out[i] = histogram[np.uint64(predictor[i])] - 1 if groups[i] >= 0 else 0
        for i in range(start, stop):
            histogram[np.uint64(predictor[i])] = 0
        start = stop


@compile_kernel
def compute_group_statistics(
    keys: IntArray,
    offsets: IntArray,
    code_count: int,
    queries: IntArray,
    is_counted: BoolArray,
    code_values: FloatArray,
) -> tuple[IntArray, FloatArray]:
    """Summarize the other rows in the group of each queried cell. Sorted queries are fastest.

    A key is `group * code_count + code`. `keys` is sorted, and `offsets` (key_count + 1,) is the
    cumulative row count before each key. `queries` holds keys, negative for a cell with no group.
    Where `is_counted` is true, the cell is included in the counts and is left out here.

    Returns two arrays. The first is (4, query_count): the number of other rows that have a value,
    the number with the cell's value, the number with the most frequent other value, and that
    value's code. The second is (3, query_count): the lower, median and upper quantiles of
    `code_values[code]` over the other rows, or 0 if there are none or `code_values` is empty.
    """
    counts, quantiles = np.zeros((4, len(queries)), np.int64), np.zeros((3, len(queries)))
    base_key = start = stop = mode = runner_up = -1  # of the current group
    current_quantiles = (0.0, 0.0, 0.0)
    for i in range(len(queries)):
        if queries[i] < 0:
            continue
        if base_key < 0 or not base_key <= queries[i] < base_key + code_count:
            base_key = queries[i] - queries[i] % code_count
            start = _bisect_left(keys, base_key + UNSEEN_CODE, 0, len(keys))
            max_stop = min(start + code_count, len(keys))
            stop = _bisect_left(keys, base_key + code_count, start, max_stop)
            mode, runner_up = _find_top_two(keys, offsets, base_key + FIRST_VALUE_CODE, start, stop)
            if len(code_values) and offsets[stop] - offsets[start] > LARGE_GROUP_ROW_COUNT:
                current_quantiles = _compute_quantiles(
                    keys, offsets, base_key, start, stop, -1, code_values
                )
        index = _bisect_left(keys, queries[i], start, stop)
        is_present = index < stop and keys[index] == queries[i]
        self_count = 1 if is_present and is_counted[i] else 0
        counts[0, i] = offsets[stop] - offsets[start] - self_count
        if is_present and queries[i] - base_key >= FIRST_VALUE_CODE:
            counts[1, i] = offsets[index + 1] - offsets[index] - self_count
        competitor = runner_up if is_present and index == mode else mode
        if competitor >= 0:
            counts[2, i] = offsets[competitor + 1] - offsets[competitor]
            counts[3, i] = keys[competitor] - base_key
        if len(code_values) and counts[0, i]:
            if offsets[stop] - offsets[start] <= LARGE_GROUP_ROW_COUNT:
                excluded_row = offsets[index] if self_count else -1
                current_quantiles = _compute_quantiles(
                    keys, offsets, base_key, start, stop, excluded_row, code_values
                )
            quantiles[0, i], quantiles[1, i], quantiles[2, i] = current_quantiles
    return counts, quantiles


@compile_inline
def _bisect_left(sorted_values: IntArray, value: int, start: int, stop: int) -> int:
    """Return the first index in `start:stop` whose entry is at least `value`, or else `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        is_less = sorted_values[np.uint64(middle)] < value
        start, stop = middle + 1 if is_less else start, stop if is_less else middle
    return start


@compile_inline
def _find_top_two(
    keys: IntArray, offsets: IntArray, min_key: int, start: int, stop: int
) -> tuple[int, int]:
    """Return the indices of the two most frequent keys from `min_key` on, with -1 for none."""
    first, second, first_count, second_count = -1, -1, 0, 0
    for i in range(start, stop):
        row_count = offsets[i + 1] - offsets[i] if keys[i] >= min_key else 0
        if row_count > first_count:
            first, second, first_count, second_count = i, first, row_count, first_count
        elif row_count > second_count:
            second, second_count = i, row_count
    return first, second


@compile_inline
def _compute_quantiles(
    keys: IntArray,
    offsets: IntArray,
    base_key: int,
    start: int,
    stop: int,
    excluded_row: int,
    code_values: FloatArray,
) -> tuple[float, float, float]:
    """Return the three quantiles of the group at `keys[start:stop]`, by midpoint interpolation.

    `excluded_row` is the row to leave out, numbered as in `offsets`, or -1 for none.
    """
    max_rank = offsets[stop] - offsets[start] - (2 if excluded_row >= 0 else 1)

    def get_value(rank: int) -> float:
        row = offsets[start] + rank
        row += 1 if 0 <= excluded_row <= row else 0
        return float(code_values[keys[_bisect_left(offsets, row + 1, start, stop) - 1] - base_key])

    def get_quantile(fraction: float) -> float:
        rank = fraction * max_rank
        return (get_value(int(rank)) + get_value(int(np.ceil(rank)))) / 2

    return get_quantile(LOWER_QUANTILE), get_quantile(MEDIAN_QUANTILE), get_quantile(UPPER_QUANTILE)


@compile_kernel
def quantize_numbers(numbers: FloatArray, points: FloatArray) -> IntArray:
    """Return each number's code: FIRST_VALUE_CODE + 2 * (points below it) + (1 if at a point).

    `points` is sorted and not empty. LANE_COUNT binary searches are interleaved to hide latency.
    """
    codes = np.zeros(len(numbers), np.int64)  # holds point indices during the search
    for start in range(0, len(numbers), LANE_COUNT):
        stop, remaining = min(start + LANE_COUNT, len(numbers)), len(points)
        while remaining > 1:
            half = remaining // 2
            for i in range(start, stop):
                j = np.uint64(i)
                codes[j] += half * (points[np.uint64(codes[j] + half - 1)] < numbers[j])
            remaining -= half
        for i in range(start, stop):
            point, number = points[codes[i]], numbers[i]
            codes[i] = FIRST_VALUE_CODE + 2 * codes[i] + (point <= number) + (point < number)
    return codes


def count_points_below(numbers: FloatArray, points: FloatArray) -> IntArray:
    """Return `np.searchsorted(points, numbers)`, several times faster. NaN sorts last."""
    counts = (quantize_numbers(np.array(numbers), points) - FIRST_VALUE_CODE) >> 1
    counts[np.isnan(numbers)] = len(points)
    return counts


@compile_kernel
def rank_keys(keys: IntArray, key_limit: int) -> tuple[IntArray, IntArray]:
    """Return `np.unique(keys, return_inverse=True)` in linear time. Keys are in [0, key_limit)."""
    ranks = np.zeros(key_limit, np.int32)  # first a presence flag, and then the key's dense rank
    for key in keys:
        ranks[np.uint64(key)] = 1
    distinct_keys, distinct_count = np.empty(len(keys) + 1, np.int64), 0
    for key in range(key_limit):  # branchless: the next key overwrites an absent one
        is_present = ranks[key]
        distinct_keys[distinct_count], ranks[key] = key, distinct_count
        distinct_count += is_present
    inverse = np.empty(len(keys), np.int64)
    for i, key in enumerate(keys):
        inverse[i] = ranks[np.uint64(key)]
    return distinct_keys[:distinct_count], inverse
