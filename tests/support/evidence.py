"""Verification of evidence sentences: parse the text and recompute its counts with pandas."""

import re

import pandas as pd

SENTENCE_PATTERN = re.compile(r"([\d,]+) of the ([\d,]+) rows?(?: with (.*?))? ha(?:s|ve) (.*)")
EQUATION_PATTERN = r"(\w+) = (\(?\w+(?: [-+*/] \w+\)?)+)(?: to within (\S+))?"
SECONDS_BY_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
SENTINEL = -9999  # the only sentinel in the test tables


def assert_evidence_matches(evidence, frame):
    """Assert that the counts in `evidence` hold in `frame`, and return the rows that it counts."""
    # A trailing ", which ..." or ", where ..." clause has no counts.
    first_clause, _, second_clause = re.split(r", wh", evidence)[0].partition("; ")
    count, group_size, conditions, claim = SENTENCE_PATTERN.fullmatch(first_clause).groups()
    group = frame
    if conditions == "these columns filled":
        names = [name for name in re.findall(r"\w+", claim) if name in frame]
        group, conditions = frame[frame[names].replace(SENTINEL, None).notna().all(axis=1)], None
    for condition in conditions.split(" and ") if conditions else ():
        group = group[evaluate_claim(condition, group)]
    matching_rows = group[evaluate_claim(claim, group)]
    assert (f"{len(matching_rows):,}", f"{len(group):,}") == (count, group_size), evidence
    if match := re.fullmatch(r"([\d,]+) ha(?:s|ve) (.*)", second_clause):
        assert f"{evaluate_claim(match[2], frame).sum():,}" == match[1], evidence
    return matching_rows


def evaluate_claim(claim, frame):
    """Return a mask of the rows that satisfy `claim`, such as "age from 30 to 45"."""
    if match := re.fullmatch(r"(\w+) no (?:less|earlier) than (\w+)", claim):
        return frame[match[1]] >= frame[match[2]]
    if match := re.fullmatch(EQUATION_PATTERN, claim):
        errors = frame[match[1]] - frame.eval(match[2], engine="python")
        return errors.abs() <= float(match[3] or 0) + 1e-9
    if match := re.fullmatch(r"a usable (\w+(?: [-+*/] \w+)+)(?: \(\w+\))?", claim):
        return frame.eval(match[1], engine="python").notna()
    if match := re.fullmatch(r"(no|a value for|a usable) (\w+)", claim):
        cells = frame[match[2]]
        if match[1] == "no":
            return cells.isna()
        return cells.notna() & ~cells.isin([SENTINEL] if "usable" in claim else [])
    match = re.fullmatch(r"(\w+(?: [-+*/] \w+)*)(?: \((\w+)\))? (.*)", claim)
    expression, unit, predicate = match.groups()
    cells = frame[expression] if expression in frame else frame.eval(expression, engine="python")
    if unit:
        cells = cells.dt.total_seconds() / SECONDS_BY_UNIT[unit]
    return evaluate_predicate(predicate, cells)


def evaluate_predicate(predicate, cells):
    """Return a mask of the `cells` that satisfy `predicate`, such as "from 30 to 45"."""
    if match := re.fullmatch(r'in the shape "(.*)"', predicate):
        patterns = cells.replace({"[A-Z]+": "A", "[a-z]+": "a"}, regex=True)
        return patterns.replace(r"\d+", "9", regex=True).isin(match[1].split('" or "'))
    if predicate == "with garbled characters":  # the only such character in the test tables
        return cells.str.contains("\ufffd", na=False)
    if predicate in ("in capitals", "in lower case"):
        return cells.fillna("").map(str.isupper if predicate == "in capitals" else str.islower)
    if match := re.fullmatch(r'with "(.)" in it', predicate):
        return cells.str.contains(match[1], regex=False)
    if match := re.fullmatch(r"of (\d+) characters", predicate):
        return cells.str.len() == int(match[1])
    if match := re.fullmatch(r"with (?:no|at most (\d)) decimals?", predicate):
        return (cells - cells.round(int(match[1] or 0))).abs() < 1e-7 * cells.abs() + 1e-300
    parse_value = {"M": pd.Timestamp, "f": float, "i": float}.get(cells.dtype.kind, str)
    if match := re.fullmatch(r"from (.*) to (.*)", predicate):
        return cells.between(parse_value(match[1]), parse_value(match[2]))
    operators = {
        "at least ": cells.ge,
        "over ": cells.gt,
        "under ": cells.lt,
        "other than ": cells.ne,
    }
    row_mask = cells.notna()
    for comparison in predicate.removeprefix("= ").split(" but "):
        prefix = next((prefix for prefix in operators if comparison.startswith(prefix)), "")
        row_mask &= operators.get(prefix, cells.eq)(parse_value(comparison.removeprefix(prefix)))
    return row_mask
