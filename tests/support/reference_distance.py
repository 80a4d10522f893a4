"""A brute-force reference for the distance that the kernels compute, on random terms."""

from typing import NamedTuple

import numpy as np

from rowdist.kernels.distance import PackedTables, Points
from rowdist.kernels.search_tree import build_tree

TILE_BOUNDARY_SIZES = [0, 1, 63, 64, 65, 129]

# Keyword arguments of `ReferenceDistance.make_random`, by test id.
TERM_CONFIGURATIONS = {
    "lookups": {"lookup_sizes": [2, 7, 300]},
    "axes": {"axis_count": 3},
    "products": {"product_sizes": [4, 9]},
    "all": {"lookup_sizes": [3, 20], "axis_count": 2, "product_sizes": [5, 2]},
    "ties": {"lookup_sizes": [3, 12], "axis_count": 1, "product_sizes": [2], "is_discrete": True},
    "duplicates": {"lookup_sizes": [2], "axis_count": 1, "is_discrete": True},
    "empty": {},
}


def make_distance_table(rng, size):
    """Return a symmetric table with a zero diagonal that violates the triangle inequality."""
    upper = np.triu(rng.random((size, size)) ** 3, 1)
    return upper + upper.T


class ReferenceDistance(NamedTuple):
    """A distance on rows that are (codes, coordinates), with each table's codes from 0."""

    lookups: list
    axis_count: int
    products: list
    max_differences: list
    is_discrete: bool
    """Whether terms take few distinct values, so that many distances tie."""

    @classmethod
    def make_random(cls, rng, lookup_sizes=(), axis_count=0, product_sizes=(), is_discrete=False):
        def make_table(size):
            table = make_distance_table(rng, size)
            return (np.round(table * 4) / 4 if is_discrete else table).astype(np.float32)

        lookups = [make_table(size) for size in lookup_sizes]
        products = [make_table(size) for size in product_sizes]
        max_differences = [0.5 + i for i in range(len(products))]
        return cls(lookups, axis_count, products, max_differences, is_discrete)

    def draw_rows(self, rng, row_count):
        sizes = np.array([len(table) for table in self.lookups + self.products], int)
        codes = rng.integers(sizes, size=(row_count, len(sizes)))
        shape = (row_count, self.axis_count + len(self.products))
        coordinates = rng.integers(-2, 3, shape) if self.is_discrete else rng.normal(size=shape)
        return codes, coordinates.astype(np.float32)

    def compute_matrix(self, a, b):
        """Sum the terms in float32 and in the documented order, so the result is bit-exact."""
        (codes_a, coordinates_a), (codes_b, coordinates_b) = a, b
        tables, lookup_count = self.lookups + self.products, len(self.lookups)
        entries = [table[np.ix_(codes_a[:, i], codes_b[:, i])] for i, table in enumerate(tables)]
        differences = [
            abs(x[:, None] - y) for x, y in zip(coordinates_a.T, coordinates_b.T, strict=True)
        ]
        total = np.zeros((len(codes_a), len(codes_b)), np.float32)
        for term in entries[:lookup_count] + differences[: self.axis_count]:
            total += term
        for i, maximum in enumerate(self.max_differences):
            clipped = np.minimum(differences[self.axis_count + i], maximum)
            total += clipped * entries[lookup_count + i]
        return total

    def pack_tables(self):
        return PackedTables.from_tables(self.lookups + self.products, self.max_differences)

    def build_points(self, rows):
        codes, coordinates = rows
        offsets = np.cumsum([0, *map(len, self.lookups + self.products)])[:-1]
        return Points((codes + offsets).astype(np.uint32), coordinates)

    def build_tree(self, rows):
        return build_tree(self.pack_tables(), self.build_points(rows))
