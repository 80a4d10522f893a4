"""Locations of sources and targets, and connections to DuckDB and to database servers."""
