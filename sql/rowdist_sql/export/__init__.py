"""Generation of SQL that computes a fit's features in the user's database, without Python."""
