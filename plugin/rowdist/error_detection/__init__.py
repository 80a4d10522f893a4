"""Cell-level error detection, with a confidence, a suggested repair and evidence per cell."""
