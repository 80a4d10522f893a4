"""Tables and row-by-row arithmetic for the reference implementations of the published methods."""

import math
from collections import Counter

import numpy as np
import pandas as pd

TABLE_TYPES = ["categorical", "numeric", "mixed"]


def make_correlated_table(table_type, seed=0, row_count=120):
    """Return rows that depend on one latent group, with noise and some missing cells."""
    rng = np.random.default_rng(seed)
    latent_group = rng.choice(4, row_count, p=[0.45, 0.3, 0.15, 0.1])

    def draw_categories(value_count, noise_rate):
        is_noise = rng.random(row_count) < noise_rate
        random_codes = rng.integers(value_count, size=row_count)
        codes = np.where(is_noise, random_codes, latent_group % value_count)
        return [f"v{code}" for code in codes]

    categories = {
        "a": draw_categories(3, 0.2),
        "b": draw_categories(6, 0.5),
        "c": draw_categories(2, 0.4),
        "d": draw_categories(4, 1),
    }
    numbers = {
        "x": latent_group + rng.normal(size=row_count),
        "y": rng.exponential(1 + latent_group**2),
        "z": rng.integers(20, size=row_count) - 3.0 * latent_group,
    }
    columns_by_type = {"categorical": categories, "numeric": numbers, "mixed": categories | numbers}
    frame = pd.DataFrame(columns_by_type[table_type])
    return frame.mask((rng.random(frame.shape) < 0.05) & frame.columns.isin(["b", "y"]))


def extract_columns(frame):
    """Return the categorical columns as lists, with "?" for missing, and the numeric as arrays."""
    numbers = {name: cells.to_numpy(float) for name, cells in frame.select_dtypes("number").items()}
    categories = {name: list(frame[name].fillna("?")) for name in frame if name not in numbers}
    return categories, numbers


def compute_entropy(*columns):
    """Return the joint entropy of `columns`, in bits."""
    row_count = len(columns[0])
    counts = Counter(zip(*columns, strict=True)).values()
    return -sum(count / row_count * math.log2(count / row_count) for count in counts)


def compute_mutual_information(a, b):
    return compute_entropy(a) + compute_entropy(b) - compute_entropy(a, b)


def compute_octile_bins(numbers):
    """Return each number's index among 8 equal-frequency bins, or -1 if it is missing."""
    present = np.sort(numbers[~np.isnan(numbers)])
    cuts = [present[math.ceil(len(present) * k / 8) - 1] for k in range(1, 8)]
    return [-1 if np.isnan(x) else sum(x > cut for cut in cuts) for x in numbers]


def compute_range_distances(numbers, slopes=1):
    """Return `slopes` * |x - y| / range for all pairs.

    A missing number is imputed as the median, and adds the mean absolute deviation.
    """
    is_missing, scaled = np.isnan(numbers), numbers / (np.nanmax(numbers) - np.nanmin(numbers))
    median = np.nanmedian(scaled)
    imputed, deviation = np.where(is_missing, median, scaled), np.nanmean(np.abs(scaled - median))
    is_one_missing = is_missing[:, None] != is_missing
    return slopes * np.abs(imputed[:, None] - imputed) + deviation * is_one_missing


def compute_value_distances(cells, distance):
    """Return the matrix of `distance`(a, b) over all pairs of cells, with 0 for equal values."""
    table = {(a, b): 0 if a == b else distance(a, b) for a in set(cells) for b in set(cells)}
    return np.array([[table[a, b] for b in cells] for a in cells])
