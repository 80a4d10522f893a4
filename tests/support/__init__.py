"""Data generators, reference implementations and assertions that several test modules share."""
