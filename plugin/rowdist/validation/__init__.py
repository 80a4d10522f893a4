"""Checks of a batch of new rows against the fitted table."""
