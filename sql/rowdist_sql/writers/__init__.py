"""Atomic writing of results to files and tables. Only an earlier result is ever overwritten."""
