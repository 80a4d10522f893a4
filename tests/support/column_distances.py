"""The distance between two values of one column, through the public API."""


def compute_value_distance(metric, name, a, b):
    """Return the distance between the values `a` and `b` in column `name`."""
    row = dict.fromkeys(metric.names)
    return metric.explain(row | {name: a}, row | {name: b})[name]
