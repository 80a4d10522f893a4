"""Tables with given value counts, and their findings in a comparable form."""

import numpy as np
import pandas as pd

import rowdist


def build_table(**counts_by_column):
    """Return shuffled, independent columns with the given {value: count}, padded with nulls."""
    rng = np.random.default_rng(3)
    row_count = max(sum(counts.values()) for counts in counts_by_column.values())
    columns = {"parity": rng.integers(2, size=row_count)}
    for name, counts in counts_by_column.items():
        values = [value for value, count in counts.items() for _ in range(count)]
        values += [None] * (row_count - len(values))
        columns[name] = [values[i] for i in rng.permutation(row_count)]
    return pd.DataFrame(columns)


def generate_names(count, seed=5):
    """Return `count` distinct capitalized words, which are rarely similar to each other."""
    rng = np.random.default_rng(seed)
    syllables = [consonant + vowel for consonant in "bdfgklmprstvz" for vowel in "aeiou"]
    names = {
        "".join(rng.choice(syllables, rng.integers(4, 8))).capitalize() for _ in range(2 * count)
    }
    return rng.permutation(sorted(names))[:count].tolist()


def find_suggestions(data, check=None, min_confidence=0.5):
    """Return {value: suggestion or None} for the findings of a table or a result."""
    result = rowdist.mistakes(data) if isinstance(data, pd.DataFrame) else data
    findings = result.to_frame().dropna(subset="value")
    findings = findings[findings.confidence >= min_confidence]
    if check:
        findings = findings[findings.check == check]
    suggestions = [None if pd.isna(text) else text for text in findings.suggestion]
    return dict(zip(findings.value, suggestions, strict=True))


def reload_result(frame, directory):
    """Return the result of `mistakes` on `frame`, after saving and loading it."""
    path = directory / "model.rowdist"
    rowdist.mistakes(frame).save(path)
    return rowdist.load(path)
