"""Digit masks, which reduce a text column to the few distinct cells that need parsing.

A cell's mask has its digits replaced by 1. The notations that parse -30.25 and -47.01 are those
that parse their mask, -11.11.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.arrays import IntArray

DIGIT_MASK_SCHEMA = pa.schema(
    {"_column": pa.int32(), "_cell": pa.large_string(), "_rows": pa.int64()}
)
CHUNK_CELL_COUNT = 1 << 14  # cells masked at a time, so that the buffers fit in the CPU cache

_ASCII_ZERO, _ASCII_ONE = np.frombuffer(b"01", np.uint8)
# A time of day parses if each component is in range, so valid components are replaced by 11.
# Zeros are preserved, because they matter in 24:00 and in missing markers.
_TIME_REPLACEMENTS = {
    r" (?:0?[1-9]|1\d|2[0-3]):": " 11:",
    r":(?:0[1-9]|[1-5]\d)": ":11",
    r":11\.\d+": ":11.1",
}


def count_digit_masks(columns: Sequence[pa.Array], verbatim_pattern: str) -> pa.RecordBatch:
    """Return a row of DIGIT_MASK_SCHEMA (column index, mask, cell count) for each distinct mask.

    Cells whose mask matches `verbatim_pattern` are counted unmasked, except for their time of day.
    """
    columns = [column.cast(pa.large_string()) for column in columns]
    masks_by_column = [_dictionary_encode_masks(column) for column in columns]
    dictionaries = [masks.dictionary for masks in masks_by_column]
    matches = np.asarray(pc.match_substring_regex(pa.concat_arrays(dictionaries), verbatim_pattern))
    matches_by_column = np.split(matches, np.cumsum([*map(len, dictionaries)])[:-1])

    groups = []  # (column index, distinct texts, their counts)
    for i, (masks, is_verbatim) in enumerate(zip(masks_by_column, matches_by_column, strict=True)):
        codes = masks.indices.drop_null().to_numpy()
        groups.append((i, masks.dictionary.filter(~is_verbatim), np.bincount(codes)[~is_verbatim]))
        if is_verbatim.any():
            verbatim_cells = columns[i].drop_null().filter(is_verbatim[codes])
            groups.append((i, *_count_verbatim_cells(verbatim_cells)))
    group_columns, texts, counts = zip(*groups, strict=True)
    column_indices = np.repeat(group_columns, [*map(len, texts)])
    return pa.record_batch(
        [column_indices, pa.concat_arrays(texts), np.concatenate(counts)], schema=DIGIT_MASK_SCHEMA
    )


def _dictionary_encode_masks(cells: pa.Array) -> pa.DictionaryArray:
    if not len(cells):  # before pyarrow 25, combine_chunks fails on an empty dictionary array
        return cells.dictionary_encode()
    chunks = [
        _mask_digits(cells[start : start + CHUNK_CELL_COUNT])
        for start in range(0, len(cells), CHUNK_CELL_COUNT)
    ]
    return pa.chunked_array(chunks, cells.type).dictionary_encode().combine_chunks()


def _mask_digits(cells: pa.Array) -> pa.Array:
    """Return the large_string `cells` with digits replaced by 1, except a 0 that starts a run."""
    _, offset_buffer, data_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(cells) + 1, 8 * cells.offset)
    utf8 = np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    is_digit = utf8 - _ASCII_ZERO < 10  # uint8 wraps around for the bytes below '0'
    follows_digit = np.concatenate([[False], is_digit])
    follows_digit[offsets] = False
    is_replaced = is_digit & (follows_digit[:-1] | (utf8 != _ASCII_ZERO))
    masked_utf8 = utf8 - (utf8 - _ASCII_ONE) * is_replaced.view(np.uint8)
    validity_buffer = cells.is_valid().buffers()[1] if cells.null_count else None
    buffers = [validity_buffer, pa.py_buffer(offsets), pa.py_buffer(masked_utf8)]
    return pa.Array.from_buffers(cells.type, len(cells), buffers)


def _count_verbatim_cells(cells: pa.Array) -> tuple[pa.Array, IntArray]:
    """Return the distinct cells and their counts, merging those that differ only in valid times."""
    encoded_cells = cells.dictionary_encode()
    texts = encoded_cells.dictionary
    for pattern, replacement in _TIME_REPLACEMENTS.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    merged = texts.dictionary_encode()
    return merged.dictionary, np.bincount(merged.indices.take(encoded_cells.indices).to_numpy())
