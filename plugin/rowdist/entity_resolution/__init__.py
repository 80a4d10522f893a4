"""Nearest neighbors, and the match weights that rank them as duplicates."""
