"""Human-readable formatting of values, metrics and results."""
