"""Adapters for other libraries: one module per host library, each an optional extra."""
