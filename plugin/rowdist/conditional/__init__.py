"""Conditional distributions of a cell given the rest of its row, estimated from group counts."""
