"""Queries that reduce a table to what a fit needs: statistics, co-occurrence counts and samples."""
