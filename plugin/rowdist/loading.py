"""`rowdist.load`, which opens a saved file of any released format version."""

from dataclasses import replace

from rowdist.clustering.clusters import Clusters
from rowdist.distance.metric import Metric
from rowdist.error_detection.mistakes import Mistakes
from rowdist.outlier_detection.outliers import Outliers
from rowdist.outlier_detection.recalibration import recalibrate_baselines
from rowdist.serialization import archive, migrations, records, registry
from rowdist_sql.connections.locations import FilePath, to_local_path
from rowdist_sql.connections.permissions import find_read_restrictions
from rowdist_sql.errors import RowdistError
from rowdist_sql.schema.table import Provenance

SavedObject = Metric | Outliers | Mistakes | Clusters


def load(path: FilePath) -> SavedObject:
    """Load a metric or a fitted result from a file that its `save` method wrote.

    Files of earlier releases are migrated in memory. Loading executes no code from the file.

    Parameters
    ----------
    path : str or path-like
        The local file to read.

    Returns
    -------
    Metric, Outliers, Mistakes or Clusters
        The saved object. It does not record its source, so its `write` needs an explicit target.

    Raises
    ------
    RowdistError
        If the file cannot be read, is corrupt, was not saved by rowdist, or has a newer format
        version than this release.
    """
    path = to_local_path(path)
    try:
        version, content = archive.read_archive(path, registry.FORMAT_VERSION)
        content = migrations.migrate_content(content, version, registry.FORMAT_VERSION)
        # The source is unknown, but the file inherited its read restrictions when it was saved.
        provenance = Provenance(read_restrictions=find_read_restrictions(path))
        loaded: SavedObject = records.build_object(content, provenance)
        if isinstance(loaded, Outliers):
            loaded = replace(loaded, outlier_model=recalibrate_baselines(loaded.outlier_model))
    except RowdistError:
        raise
    except Exception as error:  # corruption can raise any exception in zipfile, json or NumPy
        raise RowdistError(
            f"{str(path)!r} is damaged, or is not a file that rowdist saved. Fit and save again."
        ) from error
    return loaded
