"""The data layer of rowdist: file readers, database access, SQL aggregation and writers."""
