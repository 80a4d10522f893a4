"""Recognition of the conventional texts that stand in for a missing value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.arrays import BoolArray, StringArray

CATEGORY_WORDS = frozenset(
    {
        *("unknown", "unk", "none", "missing", "unspecified", "undefined", "blank", "no data"),
        *("not applicable", "not available", "not known", "not specified", "not provided"),
    }
)
"""Placeholders among names, but ordinary categories of a closed list."""

_MARKERS = (r"#?n/a", r"n\.a\.?", "null", r"\\n", r"\?+", "--+", r"\.\.+", "_+", "xxxx+", r"\s")
# These are also valid among short codes: NA is Namibia, and "-" is a sign.
_SHORT_MARKERS = ("nan?", "tb[dac]", "xxx", "[-.\u2013\u2014]")
_NAMES = ("Na", "Nan", "Null", "Blank", "xXx")  # capitalized thus, they are proper names


def find_placeholders(texts: StringArray, is_open: bool, has_short_codes: bool) -> BoolArray:
    """Flag the placeholders in `texts`. CATEGORY_WORDS count only if `is_open` is true."""
    markers = [*_MARKERS, *(() if has_short_codes else _SHORT_MARKERS)]
    markers += sorted(CATEGORY_WORDS) if is_open else ()
    pattern = rf"^[\s<(\[]*(?:{'|'.join(markers)})[\s>)\]]*$"
    array = pa.array(texts, pa.large_string())
    is_placeholder = np.array(pc.match_substring_regex(array, pattern, ignore_case=True), bool)
    is_placeholder[is_placeholder] = [text not in _NAMES for text in texts[is_placeholder]]
    return is_placeholder
