"""One reader per source format, and header detection and cleaning for tables of text cells."""
