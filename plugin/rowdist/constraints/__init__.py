"""Constraints that a table otherwise obeys, one module per type, and their weights."""
