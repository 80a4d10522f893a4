"""The outputs of a saved file. The release that wrote each fixture recorded the expected ones."""

import rowdist


def compute_answers(loaded, rows):
    """Return the outputs of `loaded` for `rows`, under the keys of the fixtures' JSON files."""
    if isinstance(loaded, rowdist.Metric):
        return {"distances": loaded.pairwise(rows).tolist(), "words": repr(loaded)}
    stored = {"stored": loaded.to_frame().iloc[:, -1].tolist()}
    if isinstance(loaded, rowdist.Outliers):
        return stored | {"scores": loaded.score(rows).tolist(), "words": loaded.reasons(rows)}
    return stored | {"labels": loaded.predict(rows).tolist(), "words": repr(loaded)}
