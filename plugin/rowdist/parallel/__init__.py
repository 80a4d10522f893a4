"""Datasets that are processed one partition at a time, locally or on Spark."""
