"""Inference of numbers, dates, times and booleans from text cells."""
