"""The format of a column of texts: proposing its rules, counting them, and applying them.

It takes plain arrays of texts, so it serves encoded columns and identifier columns alike.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
from rapidfuzz.distance import Levenshtein

from rowdist.conditional.peer_groups import choose_has_or_have
from rowdist.constraints.base import Finding
from rowdist.formatting.values import format_count
from rowdist.text import check_digits
from rowdist.text.patterns import TextMatcher, extract_pattern
from rowdist.text.text_rules import RuleDefinition, RuleType, define_rule
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

SAMPLE_SIZE = 1000  # distinct texts from which rules are proposed
MIN_SUPPORT_FRACTION = 0.75  # of the rows must obey a rule; a rarer format may be an error
MIN_VALUE_COUNT = 8  # distinct texts must obey a rule, since a few can agree by chance
MAX_CODE_LENGTH = 60  # in characters; a longer text has no shape or fixed length
MAX_SCANNED_LENGTH = 500  # characters of each text are searched for the usual symbols
MIN_VARIANT_FRACTION = 0.01  # of the rows have a shape that is an accepted variant
MAX_VARIANT_DISTANCE = 0.3  # normalized edit distance from a variant to the commonest shape
MAX_SHAPE_COUNT = 5  # accepted shapes, and also rejected ones that count as other formats
MAX_SCATTERED_FRACTION = 0.03  # of the rows have yet other shapes; more show a free-form column
MIN_FIXED_LENGTH_FRACTION = 0.92  # of the distinct texts; a counter from 1 reaches 0.9
MIN_PADDED_COUNT = 2  # distinct numbers with a leading zero, since one may be a typo
MIN_TYPICAL_FRACTION = 0.03  # of the distinct texts have a symbol or an acronym that is typical
NAME_PUNCTUATION = "-'.,;&/():!?\"+[]°«»„‘’“”–—´`ʻ·"  # noqa: RUF001 (valid in any name, however rare)

WORD_PUNCTUATION = "-'."
LIST_SEPARATORS = ",;|"  # never required, since a list may have one item
# About one valid name in 50 is written unusually, even if no fitted one is.
MAX_NAME_STRICTNESS = 4.0
OUTCOME_COUNT = 5  # the columns of `count_rule_outcomes`

_CLASS_NAMES = {"A": "capitals", "a": "letters", "9": "digits"}
_DIGIT = re.compile(r"\d")
_NAME_RULE_TYPES = (
    RuleType.NOT_UPPER_CASE,
    RuleType.NOT_LOWER_CASE,
    RuleType.SINGLE_CASE,
    RuleType.FOREIGN_SYMBOL,
    RuleType.FOREIGN_DIGIT,
    RuleType.OUTER_SEPARATOR,
)
_CASE_RULE_TYPES = (RuleType.NOT_UPPER_CASE, RuleType.NOT_LOWER_CASE)
# A violation of these is an error even if a whole group of rows has it.
_CORRUPTION_RULE_TYPES = (
    RuleType.GARBLED,
    RuleType.SPREADSHEET_DATE,
    RuleType.CHECK_DIGIT,
    RuleType.ZERO_PADDING,
)


@dataclass(frozen=True, eq=False)
class TextRule:
    type: str
    """A RuleType."""
    arguments: list[str]
    match_count: int = 0
    """The number of fitted rows that the rule's predicate describes."""
    row_strictness: float = 0
    """The smoothed log odds that a fitted row obeys it."""
    value_strictness: float = 0
    """The same for a distinct text."""

    @cached_property
    def definition(self) -> RuleDefinition:
        return define_rule(self.type, self.arguments)


@dataclass(frozen=True, eq=False)
class TextFormat:
    rules: list[TextRule]
    """In the order of RuleType, which is the order of preference for an explanation."""
    row_count: int
    """Of the fitted table, including the rows with no text."""
    conventions: dict[str, float] = field(default_factory=dict)
    """By the character pattern of a violating text: the mean of `measure_convention`."""

    def describe_rules(self, column_name: str, violation_count: int) -> str:
        """Return a sentence, which is empty if the rules only forbid what no fitted row has."""
        shape_rules = (rule for rule in self.rules if rule.type == RuleType.SHAPE)
        shapes = "".join(shape for rule in shape_rules for shape in rule.arguments)
        required = [
            rule.definition.predicate
            for rule in self.rules
            # A shape shows its symbols.
            if rule.definition.is_required
            and not (shapes and rule.type == RuleType.REQUIRED_SYMBOL)
        ]
        if required:
            sentence = f"{column_name} is written {', '.join(dict.fromkeys(required))}"
            legend = [f"{key}: {name}" for key, name in _CLASS_NAMES.items() if key in shapes]
            return f"{sentence} ({', '.join(legend)})" if legend else sentence
        forbidden = [rule.definition.predicate for rule in self.rules if rule.match_count]
        return f"{column_name} is not written {', nor '.join(forbidden)}" if violation_count else ""

    def measure_texts(self, texts: pa.Array) -> tuple[IntArray, dict[str, FloatArray]]:
        """Return the indices of the `texts` that violate a rule, and the signals of each."""
        _, is_violated = evaluate_rules(self.rules, texts)
        indices = np.flatnonzero(is_violated.any(axis=0))
        is_violated = is_violated[:, indices]
        signals: dict[str, FloatArray] = {}
        for rule, mask in zip(self.rules, is_violated, strict=True):
            name = f"pattern.{rule.type}"
            # The more names there are in another letter case, the less that case shows.
            scale = (
                rule.row_strictness / MAX_NAME_STRICTNESS if rule.type in _CASE_RULE_TYPES else 1
            )
            signals[name] = np.maximum(signals.get(name, 0.0), scale * mask)
        if self.conventions:
            is_corruption = [rule.type in _CORRUPTION_RULE_TYPES for rule in self.rules]
            patterns = map(extract_leading_pattern, texts.take(indices).to_pylist())
            conventions = np.array([self.conventions.get(pattern, 0) for pattern in patterns])
            signals["pattern.convention"] = conventions * ~is_violated[is_corruption].any(axis=0)
        # The rules overlap, so only the strictest violated one counts.
        strictness = np.array([[rule.row_strictness, rule.value_strictness] for rule in self.rules])
        strictest = np.where(is_violated, strictness.sum(axis=1)[:, None], -np.inf).argmax(axis=0)
        signals["pattern.row_strictness"] = strictness[strictest, 0]
        signals["pattern.value_strictness"] = strictness[strictest, 1]
        return indices, signals

    def explain_texts(self, column_name: str, texts: list[str]) -> list[Finding]:
        """Return a finding for each of `texts`, all of which violate a rule."""
        _, is_violated = evaluate_rules(self.rules, pa.array(texts, pa.large_string()))
        rules = [self.rules[i] for i in is_violated.argmax(axis=0)]
        repairs = [
            rule.definition.repair_text(text) for rule, text in zip(rules, texts, strict=True)
        ]
        _, is_still_violated = evaluate_rules(self.rules, pa.array(repairs, pa.large_string()))
        return [
            Finding(
                describe_row_count(
                    rule.match_count, self.row_count, f"{column_name} {rule.definition.predicate}"
                ),
                None if violation_count else repair,
            )
            for rule, repair, violation_count in zip(
                rules, repairs, is_still_violated.sum(axis=0), strict=True
            )
        ]


def extract_leading_pattern(text: str) -> str:
    return extract_pattern(text[:MAX_CODE_LENGTH])


def describe_row_count(count: int, row_count: int, claim: str) -> str:
    return f"{count:,} of the {format_count(row_count, 'row')} {choose_has_or_have(count)} {claim}"


def evaluate_rules(rules: Sequence[TextRule], texts: pa.Array) -> tuple[BoolArray, BoolArray]:
    """Return whether each text matches and violates each rule, with shapes (rules, texts)."""
    is_match = np.zeros((len(rules), len(texts)), bool)
    is_violated = np.zeros_like(is_match)
    matcher = TextMatcher(texts)
    # One pass finds the few texts that match any of the forbidden expressions.
    forbidden = [
        f"(?:{rule.definition.regex})" for rule in rules if not rule.definition.is_required
    ]
    suspect_indices = np.flatnonzero(matcher.match_regex("|".join(forbidden)) if forbidden else [])
    suspect_matcher = TextMatcher(texts.take(suspect_indices))
    for i, rule in enumerate(rules):
        definition = rule.definition
        if rule.type == RuleType.CHECK_DIGIT:
            is_match[i] = check_digits.validate_check_digits(texts, rule.arguments[0])
        elif definition.is_required:
            is_match[i] = matcher.match_regex(definition.regex)
        else:
            is_match[i, suspect_indices] = suspect_matcher.match_regex(definition.regex)
        is_violated[i] = is_match[i] != definition.is_required
        if definition.exempt_regex and len(indices := np.flatnonzero(is_violated[i])):
            is_exempt = TextMatcher(texts.take(indices)).match_regex(definition.exempt_regex)
            is_violated[i, indices[is_exempt]] = False
    return is_match, is_violated


def count_rule_outcomes(is_match: BoolArray, is_violated: BoolArray, counts: IntArray) -> IntArray:
    """Count the results of `evaluate_rules` for texts that occur `counts` times, one row per rule.

    The columns are: matching rows, violating rows, violating texts, all rows and all texts.
    """
    totals = counts.sum(), np.count_nonzero(counts)
    return np.array(
        [
            [
                counts[match].sum(),
                counts[violated].sum(),
                np.count_nonzero(counts[violated]),
                *totals,
            ]
            for match, violated in zip(is_match, is_violated, strict=True)
        ],
        np.int64,
    ).reshape(-1, OUTCOME_COUNT)


def select_supported_rules(rules: Sequence[TextRule], outcomes: IntArray) -> list[TextRule]:
    """Return the rules that the table obeys, given `outcomes` from `count_rule_outcomes`.

    Garbled text is wrong whatever the other rows hold, so that rule needs no support.
    """
    selected = []
    for rule, counts in zip(rules, outcomes.reshape(-1, OUTCOME_COUNT).tolist(), strict=True):
        match_count, violating_row_count, violating_text_count, row_count, text_count = counts
        # An exempt text is no violation, but neither does it show that the rule holds.
        support = match_count if rule.definition.is_required else row_count - match_count
        obeying_text_count = text_count - violating_text_count
        is_supported = support >= MIN_SUPPORT_FRACTION * row_count
        if rule.type == RuleType.GARBLED or (
            is_supported and obeying_text_count >= MIN_VALUE_COUNT
        ):
            limit = MAX_NAME_STRICTNESS if rule.type in _NAME_RULE_TYPES else np.inf
            exception_count = match_count if rule.type in _CASE_RULE_TYPES else violating_row_count
            row_strictness = min(compute_strictness(support, exception_count), limit)
            value_strictness = min(
                compute_strictness(obeying_text_count, violating_text_count), limit
            )
            selected.append(
                TextRule(rule.type, rule.arguments, match_count, row_strictness, value_strictness)
            )
    return selected


def compute_strictness(support: int, violation_count: int) -> float:
    """Return the smoothed log odds of obeying a rule, floored at 0."""
    return max(float(np.log((support + 1) / (violation_count + 1))), 0.0)


def propose_rules(row_counts: Mapping[str, int], *, is_number: bool) -> list[TextRule]:
    """Return the uncounted rules that may hold for a column, from some texts' `row_counts`.

    If `is_number`, the texts are formatted numbers, whose spelling the source did not choose.
    """
    texts = sorted(row_counts)
    proposals = [] if is_number else [(RuleType.GARBLED, list[str]())]
    if len(texts) >= MIN_VALUE_COUNT:
        proposals += _propose_check_digit(texts)
        if not is_number:
            proposals += _propose_text_rules(texts, row_counts)
    proposals.sort(key=lambda proposal: list(RuleType).index(proposal[0]))
    return [TextRule(rule_type.value, arguments) for rule_type, arguments in proposals]


def _propose_check_digit(texts: list[str]) -> Iterator[tuple[RuleType, list[str]]]:
    codes = [
        text
        for text in texts
        if len(text) >= check_digits.MIN_CODE_LENGTH and any(map(str.isdigit, text[:4]))
    ]
    if len(codes) < MIN_SUPPORT_FRACTION * len(texts):
        return
    array = pa.array(codes, pa.large_string())
    valid_counts = {
        scheme: check_digits.validate_check_digits(array, scheme).sum()
        for scheme in check_digits.SCHEMES
    }
    scheme = max(valid_counts, key=valid_counts.__getitem__)
    if valid_counts[scheme] >= len(texts) / 2:  # chance gives a tenth
        yield RuleType.CHECK_DIGIT, [scheme]


def _propose_text_rules(
    texts: list[str], row_counts: Mapping[str, int]
) -> Iterator[tuple[RuleType, list[str]]]:
    yield RuleType.SPREADSHEET_DATE, []
    [(length, length_count)] = Counter(map(len, texts)).most_common(1)
    has_fixed_length = length_count >= MIN_FIXED_LENGTH_FRACTION * len(texts)
    is_code = has_fixed_length or 2 * sum(bool(_DIGIT.search(text)) for text in texts) > len(texts)
    shapes = _select_shapes(texts, row_counts) if is_code else []
    if shapes and not has_fixed_length:  # another format does not count against the length
        matcher = TextMatcher(pa.array(texts, pa.large_string()))
        shaped_count = matcher.match_regex(define_rule(RuleType.SHAPE, shapes).regex).sum()
        has_fixed_length = length_count >= MIN_FIXED_LENGTH_FRACTION * shaped_count
    if 0 < length <= MAX_CODE_LENGTH:
        if _is_zero_padded(texts, length):
            yield RuleType.ZERO_PADDING, [str(length)]
            has_fixed_length = True
        if has_fixed_length:
            yield RuleType.LENGTH, [str(length)]

    text_counts = Counter(chain.from_iterable(set(text[:MAX_SCANNED_LENGTH]) for text in texts))
    symbols = sorted(c for c in text_counts if not c.isspace() and extract_pattern(c) not in "Aa9")
    for symbol in symbols:
        # Most names of a column may have a hyphen or a period by coincidence, but not an "@".
        is_optional = symbol in WORD_PUNCTUATION and not shapes
        fraction = MIN_FIXED_LENGTH_FRACTION if is_optional else MIN_SUPPORT_FRACTION
        if text_counts[symbol] >= fraction * len(texts) and symbol not in LIST_SEPARATORS:
            yield RuleType.REQUIRED_SYMBOL, [symbol]
    min_typical_count = max(MIN_TYPICAL_FRACTION * len(texts), 2)
    typical_symbols = [symbol for symbol in symbols if text_counts[symbol] > min_typical_count]
    accepted_symbols = set("".join(shapes or [NAME_PUNCTUATION, *typical_symbols]))
    for rule_type in (RuleType.OUTER_SEPARATOR, RuleType.FOREIGN_SYMBOL):
        yield rule_type, ["".join(sorted(accepted_symbols))]
    if shapes:
        yield RuleType.SHAPE, shapes
    else:
        yield from _propose_name_rules(texts)


def _select_shapes(texts: list[str], row_counts: Mapping[str, int]) -> list[str]:
    """Return the accepted character patterns of a column of codes, and none if it has no format."""
    row_count = sum(row_counts.values())
    shape_counts = Counter[str]()
    for text in texts:
        if len(text) <= MAX_CODE_LENGTH:
            shape_counts[extract_pattern(text)] += row_counts[text]
    ranked = [(shape, count / row_count) for shape, count in shape_counts.most_common()]
    min_variant_fraction = max(MIN_VARIANT_FRACTION, 2 / row_count)
    accepted = [
        (shape, fraction)
        for shape, fraction in ranked
        if fraction > 1 - MIN_SUPPORT_FRACTION
        or (fraction > min_variant_fraction and _is_shape_variant(shape, ranked[0][0]))
    ][:MAX_SHAPE_COUNT]
    support = sum(fraction for _, fraction in accepted)
    rejected = [fraction for shape, fraction in ranked if shape not in dict(accepted)]
    if support < MIN_SUPPORT_FRACTION or sum(rejected[MAX_SHAPE_COUNT:]) > MAX_SCATTERED_FRACTION:
        return []
    # A varying number of words, as in street addresses, makes the text a name.
    is_name = "a a" in ranked[0][0].lower() and ranked[0][1] < MIN_FIXED_LENGTH_FRACTION
    return [] if is_name else [shape for shape, _ in accepted]


def _is_shape_variant(shape: str, common_shape: str) -> bool:
    """Return whether `shape` is close to `common_shape`, or is that without an optional part."""
    is_part = "9" in shape and shape in common_shape
    return is_part or Levenshtein.normalized_distance(shape, common_shape) <= MAX_VARIANT_DISTANCE


def _is_zero_padded(texts: list[str], length: int) -> bool:
    """Return whether most texts are `length` digits, and only those have leading zeros."""
    numbers = [text for text in texts if text.isdecimal()]
    padded_lengths = [len(number) for number in numbers if number[0] == "0" and len(number) > 1]
    if len(padded_lengths) < MIN_PADDED_COUNT:
        return False
    return 2 * sum(len(number) == length for number in numbers) > len(
        texts
    ) and padded_lengths.count(length) > MIN_SUPPORT_FRACTION * len(padded_lengths)


def _propose_name_rules(texts: list[str]) -> Iterator[tuple[RuleType, list[str]]]:
    min_count = MIN_SUPPORT_FRACTION * len(texts)
    min_typical_count = MIN_TYPICAL_FRACTION * len(texts)
    matcher = TextMatcher(pa.array(texts, pa.large_string()))
    if matcher.match_regex(r"\d").sum() <= min_typical_count + 1:
        yield RuleType.FOREIGN_DIGIT, []
    if sum(map(str.isupper, texts)) >= min_count:
        yield RuleType.SINGLE_CASE, ["upper"]
    elif sum(map(str.islower, texts)) >= min_count:
        yield RuleType.SINGLE_CASE, ["lower"]
    elif sum(text[:1].isupper() and not text.isupper() for text in texts) >= min_count:
        acronym_regex = r"^[\p{Lu}]{2,4}$|[\p{Lu}]{3}.*[\p{Ll}]|[\p{Ll}].*[\p{Lu}]{3}"
        has_acronyms = matcher.match_regex(acronym_regex).sum() > min_typical_count
        yield RuleType.NOT_UPPER_CASE, ["acronyms"] if has_acronyms else []
        yield RuleType.NOT_LOWER_CASE, []
