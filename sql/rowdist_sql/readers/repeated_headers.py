"""Detection of header rows repeated among the data, as in concatenated or paginated exports."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.arrays import IntArray
from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.readers.header_detection import is_typed_value

# A permutation of this many names is a header. Two reversed names may be data, as in home,away.
MIN_REORDERED_NAME_COUNT = 3


def find_repeated_headers(
    name: str, columns: Sequence[pa.Array], header_rows: Sequence[Sequence[str]]
) -> IntArray:
    """Return the ascending indices of the rows that equal one of `header_rows`.

    A single column, or a header of only numbers, cannot be distinguished from data.
    """
    headers = {
        tuple(row) for row in header_rows if any(cell and not is_typed_value(cell) for cell in row)
    }
    if not headers or len(columns) == 1:
        return np.zeros(0, np.int64)
    header_cells = {cell for row in headers for cell in row}
    # Concatenated files keep their byte order marks, which also hide the first cell's quotes.
    cells_by_variant = {
        variant: text
        for text in header_cells
        for variant in (text, f"\ufeff{text}", f'\ufeff"{text}"')
    }
    value_set = pa.array([variant or None for variant in cells_by_variant], columns[0].type)
    indices = pc.indices_nonzero(pc.is_in(columns[0], value_set))
    for column in columns[1:]:
        if not len(indices):
            break
        indices = indices.filter(pc.is_in(column.take(indices), value_set))
    if not len(indices):
        return np.zeros(0, np.int64)

    # Every cell of a candidate row occurs somewhere in the header. Now compare entire rows.
    candidate_columns = (
        [cells_by_variant[cell or ""] for cell in column.take(indices).to_pylist()]
        for column in columns
    )
    candidate_rows = list(zip(*candidate_columns, strict=True))
    names = sorted(header_rows[-1])
    if len(set(names) - {""}) >= MIN_REORDERED_NAME_COUNT and tuple(header_rows[-1]) in headers:
        for row in dict.fromkeys(candidate_rows):
            if row not in headers and sorted(row) == names:
                raise RowdistError(
                    f"{name!r} repeats its header with the columns in another order: "
                    f"{format_names(row)}. Split it at that row into files in one directory."
                )
    return np.asarray(indices, np.int64)[[row in headers for row in candidate_rows]]
