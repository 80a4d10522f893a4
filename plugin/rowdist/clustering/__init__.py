"""Clustering of rows under a fitted metric, and descriptions of the clusters."""
