"""Detection of multi-select answers and number pairs, such as "1,3", that resemble decimals."""

import re
from collections.abc import Collection, Mapping

MAX_OPTION_COUNT = 30  # options of a multi-select question, numbered from 1
# Rows with several options that are required: fewer decimals can pass the tests by accident.
MIN_MULTI_SELECT_ROW_COUNT = 6
# Distinct upper bounds required of ranges: prices such as 3,99 also ascend, but have few endings.
MIN_UPPER_BOUND_COUNT = 10

_PAIR_PATTERN = re.compile(r"(-?\d+(?:\.\d+)?), ?(-?(?:0|[1-9]\d*)(?:\.\d+)?)")
_THOUSANDS_PATTERN = re.compile(r"-?\d{1,3}\.\d{3},\d+|-?\d{1,3},\d{3}\.\d+")


def are_number_pairs(texts: Collection[str]) -> bool:
    """Return whether the distinct `texts`, which all have a comma, are pairs such as 3,22.

    Some then have a decimal point too, as in 2.5,18, or else all are ranges from low to high.
    """
    pairs = [match for match in map(_PAIR_PATTERN.fullmatch, texts) if match]
    texts_with_point = [match[0] for match in pairs if "." in match[0]]
    if sum(not _THOUSANDS_PATTERN.fullmatch(text) for text in texts_with_point) > 1:
        return True
    are_ranges = len(pairs) == len(texts) and all(float(pair[1]) < float(pair[2]) for pair in pairs)
    lower_bounds = {pair[1] for pair in pairs}
    upper_bounds = {pair[2] for pair in pairs}
    return are_ranges and len(lower_bounds) > 2 and len(upper_bounds) >= MIN_UPPER_BOUND_COUNT


def is_multi_select(row_counts: Mapping[str, int]) -> bool:
    """Return whether the texts are lists of selected options rather than decimals.

    `row_counts` maps each distinct text, which is comma-separated integers, to its frequency.
    """
    answers = {text: [int(option) for option in text.split(",")] for text in row_counts}
    multiple_answers = {text: options for text, options in answers.items() if len(options) > 1}
    first_options = {options[0] for options in answers.values()}
    later_options = {option for options in multiple_answers.values() for option in options[1:]}
    if max(first_options | later_options) > MAX_OPTION_COUNT:
        return False
    if later_options == {5}:  # multiples of 0,5
        return False
    if any(len(set(options)) < len(options) for options in multiple_answers.values()):
        return False
    are_sorted = all(options == sorted(options) for options in multiple_answers.values())
    if not (are_sorted or later_options <= first_options):
        return False
    return sum(row_counts[text] for text in multiple_answers) >= MIN_MULTI_SELECT_ROW_COUNT
