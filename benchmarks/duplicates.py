"""Near-duplicate detection: rowdist against whole-row TF-IDF with scikit-learn's exact search.

Each method is timed from the raw table to its closest pairs, on all cores.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import load_labeled_table, measure_call, print_table
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

import rowdist

NEIGHBOR_COUNT = 10
TARGET_SPEEDUP = 2


def make_people(row_count, seed=0):
    """Return a table in which 20% of the rows are corrupted copies, and each row's entity ID."""
    rng = np.random.default_rng(seed)
    entity_count = row_count * 4 // 5
    syllables = [
        onset + vowel + coda
        for onset in "bcdfghjklmnprstvwz"
        for vowel in "aeiou"
        for coda in ["", *"lnrs"]
    ]

    def sample_names(vocabulary_size):
        vocabulary = [
            "".join(rng.choice(syllables, rng.integers(2, 4))).title()
            for _ in range(vocabulary_size)
        ]
        skewed_indices = (vocabulary_size * rng.random(entity_count) ** 3).astype(int)
        return pd.Series(np.take(vocabulary, skewed_indices))

    def corrupt_text(text):
        """Return `text` with a typo (25%), as None (10%), in uppercase (5%) or unchanged."""
        index, draw = rng.integers(len(text)), rng.random()
        if draw < 0.25:
            return text[:index] + rng.choice(["", "a", "n"]) + text[index + 1 :]
        if draw < 0.35:
            return None
        return text.upper() if draw < 0.4 else text

    house_numbers = pd.Series(rng.integers(1, 200, entity_count)).astype(str)
    street_suffixes = rng.choice([" Street", " Road", " Lane"], entity_count)
    frame = pd.DataFrame(
        {
            "first name": sample_names(3000),
            "surname": sample_names(20_000),
            "address": house_numbers + " " + sample_names(8000) + street_suffixes,
            "town": sample_names(3000),
            "employer": sample_names(10_000) + rng.choice([" Ltd", " & Sons", ""], entity_count),
            "born": rng.integers(1940, 2005, entity_count),
            "plan": rng.choice(["basic", "family", "premium"], entity_count),
        }
    )
    copies = frame.sample(row_count - entity_count, random_state=seed)
    for column in frame.columns[:5]:
        copies[column] = copies[column].map(corrupt_text)
    frame = pd.concat([frame, copies]).sample(frac=1, random_state=seed)
    return frame.reset_index(drop=True), frame.index.to_numpy()


def find_rowdist_pairs(frame, pair_count):
    return rowdist.neighbors(frame, NEIGHBOR_COUNT).closest(pair_count).iloc[:, :2].to_numpy()


def find_tfidf_pairs(frame, pair_count):
    """Return the row indices of the closest pairs by cosine distance of character trigrams."""
    cells = frame.astype(object).fillna("").astype(str).to_numpy()
    documents = [" ".join(row) for row in cells]
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
    search = NearestNeighbors(n_neighbors=NEIGHBOR_COUNT, metric="cosine", n_jobs=-1)
    distances, neighbors = search.fit(vectorizer.fit_transform(documents)).kneighbors()
    pairs = np.sort(np.c_[np.repeat(np.arange(len(frame)), NEIGHBOR_COUNT), neighbors.ravel()])
    pairs, first_indices = np.unique(pairs, axis=0, return_index=True)
    return pairs[np.argsort(distances.ravel()[first_indices])[:pair_count]]


def compare_methods(frame, entity_ids):
    """Return each method's seconds and precision at n = min(true pair count, row count)."""
    entity_sizes = np.unique(entity_ids, return_counts=True)[1]
    true_pair_count = (entity_sizes * (entity_sizes - 1) // 2).sum()
    pair_count = int(min(true_pair_count, len(frame)))
    result = {"rows": str(len(frame))}
    for name, find_pairs in {"rowdist": find_rowdist_pairs, "TF-IDF": find_tfidf_pairs}.items():
        seconds, pairs = measure_call(partial(find_pairs, frame, pair_count), repeats=1)
        is_match = entity_ids[pairs[:, 0]] == entity_ids[pairs[:, 1]]
        result[f"{name}, seconds"] = seconds
        result[f"{name}, true"] = np.count_nonzero(is_match) / pair_count
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="directory of public tables to add")
    parser.add_argument("--rows", type=int, default=50_000, help="rows of the synthetic table")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    find_rowdist_pairs(make_people(1000)[0], 10)  # warm-up: compiles the kernels
    paths = sorted(args.data.glob("dupes/*.parquet")) if args.data else []
    results = {path.stem: compare_methods(*load_labeled_table(path)) for path in paths}
    results["people"] = compare_methods(*make_people(args.rows))
    print_table("The closest pairs", pd.DataFrame(results).T.rename_axis("table"))
    ratio = results["people"]["TF-IDF, seconds"] / results["people"]["rowdist, seconds"]
    print(f"\nOn the people, rowdist is {ratio:.1f} times as fast. The target is {TARGET_SPEEDUP}.")


if __name__ == "__main__":
    main()
