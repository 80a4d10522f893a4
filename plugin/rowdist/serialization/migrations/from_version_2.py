"""The migration from format 2 to format 3, which renamed most record types and keys."""

import math
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowdist.serialization.archive import Record, RecordFields


class _Renaming(NamedTuple):
    """A record type's format 3 name, and the format 3 name of each renamed key."""

    type_name: str
    keys: dict[str, str]
    is_constraint: bool = False
    """Whether keys other than `keys` are dropped, and the counts of a constraint are added."""


def _rename_to(type_name: str, /, **keys: str) -> _Renaming:
    return _Renaming(type_name, keys)


def _convert_to_constraint(type_name: str, /, **keys: str) -> _Renaming:
    """Convert a check, keeping only `keys`. Its weights are dropped, and its counts are 0."""
    return _Renaming(type_name, {"about": "distribution_index"} | keys, is_constraint=True)


def _split_constraint(record: Record) -> list[Record]:
    """Return `record`, and the constraints that took over a part of its format 2 check."""
    shared_keys = ("support", "violation_count", "distribution_index")
    return [record] + [
        Record(type_name, {key: record.fields[key] for key in shared_keys} | fields)
        for type_name, fields in _SPLIT_CONSTRAINTS.get(record.type, {}).items()
    ]


def _convert_range_check(record: Record) -> Record:
    """Return the constraint that replaces a range check, whose weights show what it scored."""
    old = record.fields
    fields = {"support": 0, "violation_count": 0, "distribution_index": old["about"]}
    fields |= {"scaler": old["ruler"], "decimal_count": old["decimals"]}
    if old["mendable"]:
        return Record(
            "number_range_constraint", fields | {"gaps": [], "has_negative_convention": False}
        )
    if not old["ruler"].fields["is_grouped"]:
        return Record("timeline_range_constraint", fields)
    if old["negative"]:
        return Record("interval_constraint", fields)
    return Record("residual_constraint", fields | {"is_exact": bool(old["fillable"])})


def _build_text_rule(rule_type: str, argument: str, support: int, violation_count: int) -> Record:
    strictness = max(float(np.log((support + 1) / (violation_count + 1))), 0.0)
    fields = {"type": rule_type, "arguments": [argument] if argument else []}
    match_count = violation_count if rule_type == "garbled" else support
    counts = {"match_count": match_count, "row_strictness": strictness}
    return Record("text_rule", fields | counts | {"value_strictness": strictness})


def _convert_shape_check(record: Record, distributions: list[Record]) -> Record:
    """Return a constraint against garbled text, and with the one shape of a column of codes."""
    old, distribution = record.fields, distributions[record.fields["about"]].fields
    shape_counts = old["rows"]
    present_count = sum(shape_counts.values())
    garbled_count = sum(
        count
        for shape, count in shape_counts.items()
        if re.search("[\ufffd\x00-\x08\x80-\x9f]|A[\xa0-\xbf]|a€|a''a", shape)
    )
    rules = [_build_text_rule("garbled", "", present_count - garbled_count, garbled_count)]
    rules += [
        _build_text_rule("shape", shape, count, present_count - count)
        for shape, count in shape_counts.items()
        if "9" in shape and count >= 0.97 * present_count
    ]
    row_count = int(distribution["hierarchies"][0].fields["counts"].sum())
    cells = np.flatnonzero(old["of_symbol"][3:]).astype(float)  # three codes are reserved
    fields = {
        "support": 0,
        "violation_count": 0,
        "feature_index": distribution["target"].fields["feature_index"],
        "text_format": Record(
            "text_format", {"rules": rules, "row_count": row_count, "conventions": {}}
        ),
        "violating_cells": cells,
        "violating_counts": np.ones(len(cells), np.int64),
    }
    return Record("pattern_constraint", fields)


def _convert_identifier_formats(records: list[Record]) -> list[Record]:
    """Return the presence constraints, and one pattern constraint for each column's other rules."""
    constraints, rules_by_column = [], {}
    for old in (record.fields for record in records):
        name, counts = old["name"], (old["keeping"], old["breaking"])
        fields = {"column_name": name, "support": counts[0], "violation_count": counts[1]}
        if not old["pattern"]:
            constraints.append(Record("identifier_presence_constraint", fields))
            continue
        if name not in rules_by_column:
            rules_by_column[name] = list[Record]()
            text_format = {
                "rules": rules_by_column[name],
                "row_count": old["rows"],
                "conventions": {},
            }
            fields["text_format"] = Record("text_format", text_format)
            constraints.append(Record("identifier_pattern_constraint", fields))
        for rule_type, regex in _IDENTIFIER_RULE_DESCRIPTIONS.items():
            if match := re.fullmatch(regex, old["words"].removeprefix(name), re.DOTALL):
                rules_by_column[name].append(_build_text_rule(rule_type, match[1], *counts))
    return constraints


def migrate_record(record: Record) -> Record:
    """Return a format 2 record in format 3. Its nested records are already migrated."""
    if record.type == "check range":
        return _convert_range_check(record)
    type_name, keys, is_constraint = _RENAMINGS.get(record.type, _rename_to(record.type))
    fields = {keys.get(key, key): value for key, value in record.fields.items()}
    if is_constraint:
        fields = {key: fields[key] for key in keys.values()} | {"support": 0, "violation_count": 0}
        if type_name == "spelling_constraint":  # format 2 stored one score for every code
            codes = np.flatnonzero(record.fields["of_symbol"])
            signals = {"spelling.frequency": record.fields["of_symbol"][codes]}
            fields |= {"variant_codes": codes, "variant_signals": signals}
    elif type_name == "error_model":
        fields["identifier_formats"] = _convert_identifier_formats(fields["identifier_formats"])
    elif type_name == "constraint_set":
        fields["constraints"] = [
            _convert_shape_check(item, fields["distributions"])
            if item.type == "check shape"
            else item
            for item in fields["constraints"]
        ]
        fields["constraints"] = [
            part for constraint in fields["constraints"] for part in _split_constraint(constraint)
        ]
    elif type_name == "metric":  # the columns and features moved to a record of their own
        encoder = {key: fields.pop(key) for key in ("columns", "features")}
        fields["encoder"] = Record("table_encoder", encoder | {"reported_notes": fields["notes"]})
    elif type_name == "mistakes":  # format 2 did not record which check reported a cell
        checks = pa.repeat("unknown", len(fields["findings"]))
        fields["findings"] = fields["findings"].append_column("check", checks)
    elif type_name == "column":  # format 2 recorded this only in the description
        fields["is_stored_as_text"] = "stored as text" in fields["description"]
    return Record(type_name, fields | _ADDED_FIELDS.get(record.type, {}))


# By format 3 rule type: the wording of a format 2 rule, which holds the rule's argument.
_IDENTIFIER_RULE_DESCRIPTIONS = {
    "shape": ' in the shape "(.*)"',
    "required_symbol": ' with "(.)" in it',
    "length": r" of (\d+) characters?",
}

_FEATURE_TYPES = ("numeric", "amount", "timeline", "clock", "categorical", "text", "ordinal")

# By format 2 type: the keys that format 3 added, with the values that format 2 implied.
_ADDED_FIELDS: dict[str, RecordFields] = {
    "expectations": {"fitted_weights": {}},
    "check reuse": {"strictness": 0.0},
    "check rarity": {
        "gap_counts": np.zeros(0, np.int64),
        "gap_significances": np.zeros(0),
        "source_features": {},
    },
    "check misspelling": {"text_feature_index": None, "canonical_codes": {}, "text_format": None},
    "check decimals": {"convention": 0.0},
    "ruler": {"inner_bounds": (-math.inf, math.inf)},
    "speller": {"negative": ""},
    "column": {"option": None, "has_non_iso_dates": False},
    "view wide": {"trimmed_fraction": 0},
    # With equal ranks, features are ordered by name, as they were in format 2.
    **{type_name: {"column_rank": 0} for type_name in _FEATURE_TYPES},
}

# By format 3 type: the further constraints of its format 2 check, with their additional keys.
_SPLIT_CONSTRAINTS: dict[str, dict[str, RecordFields]] = {
    "conditional_constraint": {
        "dependency_constraint": {"regime_keys": [], "regime_log_ratios": []}
    },
    "missing_value_constraint": {
        "type_constraint": {"marker_counts": {}},
        "sentinel_constraint": {"convention": 0.0},
    },
}

# The renamed keys that several types share.
_FEATURE_KEYS = {"aspect": "transform", "rows": "row_count", "missing": "missing_count"}
_LOOKUP_KEYS = {
    "mismatch": "mismatch_distance",
    "floor": "infrequent_distance",
    "to_new": "rare_distances",
}
_AXIS_KEYS = {
    "missing": "missing_distance",
    "factor": "scale_factor",
    "unreadable": "unparseable_offset",
}
_SCORER_KEYS = {"vote": "weight", "least_spread": "min_spread"}

# By format 2 type. Each keyword is a format 2 key.
_RENAMINGS = {
    # Metric and encoding
    "metric": _rename_to(
        "metric",
        rows="row_count",
        parts="components",
        weights="feature_weights",
        repeats="redundancy",
        support="predictiveness",
        contexts="context_weights",
        details="detail_arrays",
    ),
    "column": _rename_to(
        "column", spelling="parse_format", fillers="sentinels", reading="description"
    ),
    "spelling": _rename_to("parse_format", style="convention", last_year="max_year"),
    "rows": _rename_to("encoded_rows"),
    # Features
    "numeric": _rename_to("numeric_feature", **_FEATURE_KEYS, edges="bin_edges"),
    "amount": _rename_to("skewed_feature", **_FEATURE_KEYS, edges="bin_edges"),
    "timeline": _rename_to("timeline_feature", **_FEATURE_KEYS, edges="bin_edges"),
    "clock": _rename_to("time_of_day_feature", **_FEATURE_KEYS, edges="bin_edges"),
    "categorical": _rename_to("categorical_feature", **_FEATURE_KEYS, kept="frequent_count"),
    "text": _rename_to("text_feature", **_FEATURE_KEYS, kept="frequent_count"),
    "ordinal": _rename_to(
        "ordinal_feature", **_FEATURE_KEYS, kept="frequent_count", edges="bin_edges"
    ),
    # Feature transforms
    "aspect cell": _rename_to("feature_transform"),
    "aspect position": _rename_to("timeline_transform", year="units_per_year"),
    "aspect up to": _rename_to("upper_clip_transform", last="maximum"),
    "aspect weekday": _rename_to("weekday_transform", zone="time_zone", year="units_per_year"),
    "aspect time of day": _rename_to(
        "time_of_day_transform", zone="time_zone", year="units_per_year"
    ),
    "aspect gap": _rename_to("date_difference_transform", since="reference_column"),
    "aspect hour": _rename_to("hour_transform"),
    "aspect hours and minutes": _rename_to("hour_minute_transform"),
    "aspect filler": _rename_to("sentinel_transform"),
    "aspect malformed": _rename_to(
        "malformed_transform", least="lower_bound", beyond="upper_bound"
    ),
    # Distance components
    "lookup": _rename_to("lookup_distance", **_LOOKUP_KEYS),
    "forgiving": _rename_to(
        "typo_tolerant_distance",
        **_LOOKUP_KEYS,
        known="canonical_values",
        meant="canonical_indices",
        slip="typo_distance",
    ),
    "spelt": _rename_to(
        "text_distance",
        **_LOOKUP_KEYS,
        rarity="ngram_idf",
        draws="hash_count",
        apart="max_signature_distance",
        to_blank="empty_distance",
        unequal="inequality_distance",
    ),
    "scale": _rename_to(
        "numeric_distance",
        **_AXIS_KEYS,
        places="knot_coordinates",
        slope="extrapolation_slope",
        bend="log_threshold",
    ),
    "circle": _rename_to(
        "circular_distance", **_AXIS_KEYS, centre="center", lines="coordinate_count"
    ),
    "slopes": _rename_to("binned_slope_distance", scale="base_distance"),
    # Outlier detection
    "outliers": _rename_to(
        "outliers", baseline="drift_baseline", detector="outlier_model", kept="stored_row_indices"
    ),
    "detector": _rename_to("outlier_model", blend="ensemble", conflict="inconsistency_model"),
    "reference": _rename_to("reference_set"),
    "shard": _rename_to("shard", number="shard_id", positions="row_indices"),
    "blend": _rename_to("ensemble", lens="scorer_set", centre="center", bend="log_threshold"),
    "lens": _rename_to(
        "scorer_set", views="scorers", reach="knn_distances", usual_reach="typical_knn_distance"
    ),
    "view local": _rename_to(
        "local_density_scorer", **_SCORER_KEYS, soften="knn_smoothing", slight="distance_smoothing"
    ),
    "view near": _rename_to("knn_distance_scorer", **_SCORER_KEYS),
    "view wide": _rename_to("landmark_distance_scorer", **_SCORER_KEYS, one_in="landmark_divisor"),
    "conflict": _rename_to(
        "inconsistency_model",
        model="constraint_set",
        usual="baseline_evidence",
        power="exponent",
    ),
    # Error detection
    "mistakes": _rename_to(
        "mistakes",
        baseline="drift_baseline",
        judge="error_model",
        positions="row_indices",
        cells="findings",
    ),
    "judge": _rename_to(
        "error_model",
        model="constraint_set",
        priors="prior_log_odds",
        spellers="formatters",
        formats="identifier_formats",
    ),
    "speller": _rename_to(
        "value_formatter",
        known="text_by_value",
        pieces="datetime_tokens",
        before="prefix",
        grouping="thousands_separator",
        mark="decimal_separator",
        least_decimals="min_decimal_count",
        after="suffix",
        zone="time_zone",
    ),
    "expectations": _rename_to(
        "constraint_set", expectations="distributions", checks="constraints"
    ),
    # Conditional distributions
    "expectation": _rename_to("conditional_distribution", chains="hierarchies"),
    "chain": _rename_to(
        "backoff_hierarchy",
        contexts="predictors",
        smoothings="pseudocounts",
        size="target_code_count",
    ),
    "variable values": _rename_to(
        "categorical_variable", feature="feature_index", others="unseen_codes"
    ),
    "variable marks": _rename_to("quantized_variable", marks="points"),
    "variable bands": _rename_to("binned_variable", is_whole="is_integer"),
    "variable presence": _rename_to("presence_variable", feature="feature_index"),
    "variable rounding": _rename_to(
        "precision_variable", feature="feature_index", decimals="decimal_count"
    ),
    "quantity cell": _rename_to("quantity", feature="feature_index"),
    "quantity besides": _rename_to("non_modal_quantity", feature="feature_index", usual="mode"),
    "quantity formula": _rename_to(
        "formula",
        feature="feature_index",
        plus="positive_term_indices",
        minus="negative_term_indices",
        unit="unit_seconds",
        decimals="decimal_count",
        is_whole="is_integer",
    ),
    # Error detectors
    "check dissent": _convert_to_constraint("conditional_constraint"),
    "ruler": _rename_to(
        "robust_scaler",
        knee="linear_threshold",
        least_spread="min_spread",
        ceiling="upper_limit",
        errors="level_errors",
        usual="typical_deviation",
        tail="tail_scale",
    ),
    "check year": _convert_to_constraint(
        "year_constraint",
        first="min_date",
        last="max_date",
        steps="edge_widths",
        gaps="interval_distribution_indices",
        usual="interval_quantiles",
        strays="unrepairable_fractions",
        slips="repairable_fractions",
    ),
    "check blank": _convert_to_constraint(
        "missing_value_constraint", presence="presence_distribution_index"
    ),
    "check decimals": _convert_to_constraint("precision_constraint"),
    "check reuse": _convert_to_constraint("unique_constraint"),
    "check rarity": _convert_to_constraint("domain_constraint", usual="typical_count"),
    "check misspelling": _convert_to_constraint("spelling_constraint"),
    # Drift
    "baseline": _rename_to("drift_baseline", rows="row_count", watched="monitored_features"),
    "watched": _rename_to(
        "monitored_feature",
        feature="feature_index",
        points="bin_values",
        shares="bin_fractions",
        usual="window_distances",
    ),
    # Clustering
    "clusters": _rename_to(
        "clusters",
        baseline="drift_baseline",
        centres="centroids",
        breakdown="statistics",
        examples="medoid_keys",
    ),
    "centres": _rename_to("centroids", by_distance="is_distance_only", clear="has_clear_clusters"),
    "breakdown": _rename_to(
        "cluster_statistics",
        counts="bin_counts",
        sides="median_split_fractions",
        examples="medoids",
    ),
    "grid": _rename_to("feature_grid", say="feature_weights"),
}
