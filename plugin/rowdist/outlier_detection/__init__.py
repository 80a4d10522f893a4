"""Outlier scores for rows, and their attribution to columns."""
