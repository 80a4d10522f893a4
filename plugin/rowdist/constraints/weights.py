"""The one table of weights of the error model.

A cell's evidence is the sum, over the constraints that it violates, of each one's weighted signals.
It is added to the prior log odds that the cell is erroneous.

benchmarks/fit_weights.py fits and rewrites the values. It shrinks them toward the hand-set ones in
benchmarks/weight_fitting/starting_weights.json, to which it adds any new entry of this table.
"""

WEIGHTS: dict[str, float] = {
    # type
    "type.intercept": 7.54,  # the cell does not parse as its column's type
    "type.strictness": 0.9,  # log of the valid cells per invalid one
    "type.marker_repetition": -1.1,  # log of the row count of a marker such as "<5" or "pending"
    "type.is_number": -6.0,  # it is a number, but not of its code's width or its clock's range
    # domain
    "domain.intercept": -1.66,  # the value is rare
    "domain.rarity": 0.6,  # log of the typical value's count over 7 times this value's
    "domain.gap": 2.6,  # -log P(so wide a gap above it in the sorted counts of valid values)
    "domain.form": 2.02,  # it is below a gap, and has other character classes than any member
    "domain.other_column": 5.62,  # it is a frequent value of a column with a different list
    # spelling
    "spelling.equivalent": 5.96,  # it differs only in case, accents, punctuation or abbreviation
    "spelling.pattern_overlap": -3.48,  # that difference also violates a strict `pattern` rule
    "spelling.frequency": 1.13,  # log(canonical count / count), times the squared similarity
    "spelling.single_edit": 4.96,  # one edit apart, in a column whose frequent values are not
    "spelling.repetition": -1.49,  # log of how often a typo repeats, scaled down for long texts
    "spelling.agreement": 0.8,  # log likelihood ratio that other columns show the same thing
    "spelling.disagreement": -2.03,  # log likelihood ratio that they show different things
    "spelling.other_typos": 0.8,  # log of the number of different typos of its canonical value
    "spelling.word": 4.94,  # a word is one edit from a frequent word, and unlikely to be valid
    "spelling.word_frequency": 0.99,  # log(that word's count beside the same words / count)
    # placeholder
    "placeholder.text": 5.75,  # the text is a conventional stand-in, such as "N/A"
    "placeholder.open_vocabulary": 2.45,  # its column holds names or free text
    "placeholder.text_prevalence": -2.55,  # log of how conventional its count is
    "placeholder.origin": 6.5,  # two coordinates are both 0
    "placeholder.origin_strictness": 0.7,  # log of the other rows per such row
    "placeholder.numeric_strictness": 1.45,  # log of the real values per sentinel
    "placeholder.numeric_unconventional": -2.0,  # it is isolated, but unlike -1 or 9999
    "placeholder.numeric_convention": -1.2,  # such a value is the usual one of a group of rows
    "placeholder.numeric_imputability": 4.01,  # the margin by which the peers agree on a value
    # missing
    "missing.surprisal": 0.86,  # -log P(missing | row)
    "missing.presence_margin": 0.6,  # -log(1 - the margin by which the row's group has a value)
    "missing.imputability": 1.25,  # sqrt(the peers' margin) * the information in their value
    "missing.expected_imputability": -0.29,  # the same times P(missing | row)
    "missing.identifier": 2.01,  # a key or an identifier is missing
    "missing.identifier_strictness": 1.32,  # log odds that a row has one
    # pattern
    "pattern.row_strictness": 0.85,  # log odds that a row obeys the strictest violated rule
    "pattern.value_strictness": 0.48,  # the same for a distinct value
    "pattern.log_count": -0.71,  # log of the number of rows with the violating value
    "pattern.convention": -1.29,  # log of the rows of a group in which the format is the usual one
    "pattern.spreadsheet_date": 6.0,  # a spreadsheet converted it to a date, such as "2-Sep"
    "pattern.garbled": 8.0,  # it has traces of a wrong decoding or escaping
    "pattern.check_digit": 5.0,  # its check digit is invalid
    "pattern.zero_padding": 8.0,  # it is a shorter number among codes with leading zeros
    "pattern.not_upper_case": 3.79,  # it is in capitals among capitalized names, and no acronym
    "pattern.not_lower_case": 3.3,  # it is in lower case among capitalized names
    "pattern.single_case": 2.0,  # the column is in one letter case, and it is not
    "pattern.shape": 1.01,  # it has none of the column's character patterns
    "pattern.length": 2.58,  # it lacks the column's fixed length
    "pattern.required_symbol": 1.5,  # it lacks a symbol that the other values have
    "pattern.foreign_symbol": 1.23,  # it has a symbol that few other values have
    "pattern.foreign_digit": 0.3,  # a name has a digit in a word, or only digits
    "pattern.edge_separator": 1.53,  # it starts or ends with a space or a separator
    "pattern.decimals": -2.53,  # a number has more decimals than most
    "pattern.decimals_strictness": 1.31,  # log odds that a number has no more
    # unique
    "unique.strictness": 0.45,  # log odds that a value occurs once
    "unique.log_count": 1.5,  # log of the number of rows with the value
    "unique.identifier": 4.0,  # the column is a key or an identifier
    # range
    "range.column_tail": 0.45,  # the tail score of a number that no other column predicts
    "range.column_rescaling": 1.5,  # the part of that score that a scale factor removes
    "range.marginal_tail": 0.09,  # the tail score in the whole column of a number that has groups
    "range.marginal_rescaling": 0.6,  # the part of that score that a scale factor removes
    "range.group_tail": 0.46,  # the tail score of a number in its groups
    "range.group_rescaling": 0.89,  # the part of that score that a scale factor removes
    "range.group_gap_width": 3.0,  # the log width of the gap from the other rows' offsets
    "range.group_gap_factor": 5.0,  # one change of unit repairs the rows beyond that gap
    "range.gap_width": 5.02,  # the log width of the gap from the column's other values
    "range.gap_outer_count": -0.8,  # log(rows beyond that gap), unless one cause explains them
    "range.gap_common_cause": 3.99,  # a swap, or one factor for all those rows, repairs it
    "range.negative": 0.9,  # -log(the fraction of negative rows), if they are rare and isolated
    "range.timeline_tail": 1.0,  # the tail score of a date or year
    "range.interval_tail": 1.0,  # the tail score of the time between two dates
    "range.isolated_date": 1.2,  # log(the row count), for a date far beyond all the others
    "range.year_shift": 0.9,  # the log-likelihood ratio of the date in another year
    # formula
    "formula.violation": 6.14,  # the row breaks a sum, difference, product or mean
    "formula.strictness": 0.92,  # log of the rows that satisfy it per row that does not
    "formula.decimal_shift": 3.5,  # moving one cell's decimal point or sign repairs the row
    "formula.near_miss_rate": -5.0,  # many rows miss it narrowly, as separate measurements do
    "formula.cell_log_ratio": 2.92,  # log-likelihood ratio of this cell to the likeliest wrong one
    "formula.exact_tail": 1.0,  # the tail score of a residual that is constant in its groups
    "formula.approximate_tail": 0.41,  # the tail score of any other residual
    "formula.imputable": 2.01,  # the cell is missing, and an exact formula determines it
    # order
    "order.reversed_numbers": 2.0,  # a number is below its lower bound, or above its upper one
    "order.reversed_dates": 4.5,  # the same for two dates
    "order.margin": 1.31,  # log(the positive gaps up to this size / all negative gaps)
    "order.upper_cell": 0.5,  # the cell is the one that should be larger or later
    "order.exchange": 2.5,  # the two cells look exchanged, as in most of the other violations
    "order.day_month_swap": 14.0,  # swapping the date's day and month gives a typical interval
    "order.day_month_log_odds": 3.0,  # that such a swap repairs the other atypical intervals
    "order.fall": 2.0,  # a number is out of order in a rising sequence
    "order.fall_margin": 1.3,  # log(the rises up to this size / all falls)
    "order.spike": 2.5,  # the rows before and after it are in order
    # dependency
    "dependency.strictness": 1.24,  # log of the obeying rows per distinct exception
    "dependency.majority_odds": 1.01,  # log of the group's rows with its majority value per other
    "dependency.similarity": 2.0,  # the string similarity to the majority value
    "dependency.repetition": -0.96,  # log10(its row count) * log(the number of repeated exceptions)
    "dependency.corroboration": -7.01,  # the margin by which another group has the cell's value
    "dependency.regime": -1.02,  # the log-likelihood ratio that it is a period or a segment
    "dependency.extra_predictors": -1.5,  # the number of determining columns beyond the first
    "dependency.neighbor_strictness": 1.3,  # log(obeying rows per violation), scaled by the depth
    "dependency.neighbor_unanimity": 2.96,  # the depth * the fraction of neighbors that agree
    "dependency.neighbor_distance": 1.01,  # log(distance to its own category / to its neighbors)
    "dependency.neighbor_corroboration": -7.52,  # (the margin of the cell's value in a group) ** 4
    "dependency.default_strictness": 0.92,  # log of the unanimous groups per mixed one
    "dependency.default_dispersion": 0.71,  # log of the targets that occur with the default value
    "dependency.default_count": -3.0,  # log of the number of such values in the column
    # conditional
    "conditional.surprisal": 0.62,  # log(marginal / conditional probability) of a repeated category
    "conditional.weak_surprisal": 0.28,  # the same of a number, or of a category seen once
    "conditional.margin": 1.02,  # -log(1 - the competing value's margin)
    "conditional.outnumbered": 1.65,  # a category's margin, saturating at 1
    "conditional.corroboration": -1.21,  # the margin by which another group has the cell's value
    "conditional.similarity": 2.05,  # the saturated margin times the string similarity
    # priors
    "prior.intercept": -8.5,  # the log odds of an error in a table with no detected errors
    "prior.column_violation_rate": 0.62,  # the log violation rate of the cell's column
    "prior.table_violation_rate": 3.92,  # the mean of that over all columns
    "prior.repetition_discount": 0.23,  # n equal violations count as n ** (1 - this)
    # attribution: first, the log odds that one of two cells that repair each other is wrong
    "attribution.log_odds": 0.2,  # its own log odds, which largely overlap with the other's
    "attribution.joint_log_odds": 0.79,  # the same, if one formula or order reported both
    "attribution.remaining_evidence": 0.3,  # its evidence once the other cell is repaired
    "attribution.gain": 2.01,  # the net number of other findings that its repair removes
    "attribution.further_gain": 2.01,  # added to its log odds for each such finding after the first
    "attribution.confirmed": 0.3,  # scales statistical evidence against a cell in a valid formula
}
