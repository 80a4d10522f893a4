"""The saved file format: its archive, record types and migrations."""
