"""Conversion between fitted objects and the records of a saved file, through the registry."""

import dataclasses
import pkgutil
from typing import Any

from rowdist.parallel.partitions import LocalPartitionedDataset
from rowdist.serialization import archive, registry
from rowdist.serialization.archive import Record
from rowdist_sql.connections.locations import FilePath
from rowdist_sql.errors import RowdistError
from rowdist_sql.schema.table import Provenance


def save_object(path: FilePath, fitted_object: object, provenance: Provenance) -> None:
    """Write `fitted_object` to `path`, which must not be a source that `provenance` names."""
    archive.write_archive(path, registry.FORMAT_VERSION, _build_records(fitted_object), provenance)


def build_object(value: Any, provenance: Provenance) -> Any:
    """Return `value` with each record replaced by an instance of its registered class.

    Files store no provenance, so each class that has one receives `provenance`.
    """
    if isinstance(value, list):
        return [build_object(item, provenance) for item in value]
    if not isinstance(value, Record):
        return value
    record_type = registry.RECORD_TYPES[value.type]
    record_class = pkgutil.resolve_name(record_type.class_path)
    arguments = {
        attribute: build_object(value.fields[key], provenance)
        for key, attribute in record_type.attributes.items()
    }
    if any(field.type is Provenance for field in dataclasses.fields(record_class)):
        arguments["provenance"] = provenance
    return record_class(**arguments)


def _build_records(value: Any) -> Any:
    """Return `value` with each dataclass instance replaced by a record."""
    if isinstance(value, list | LocalPartitionedDataset):
        return map(_build_records, value)  # lazily, since all partitions may not fit in memory
    if not dataclasses.is_dataclass(value):
        return value
    type_name = _find_type_name(type(value))
    attributes = registry.RECORD_TYPES[type_name].attributes
    fields = {
        key: _build_records(getattr(value, attribute)) for key, attribute in attributes.items()
    }
    return Record(type_name, fields)


def _find_type_name(record_class: type) -> str:
    """Return the record type that is registered for exactly `record_class`."""
    class_path = f"{record_class.__module__}:{record_class.__qualname__}"
    for type_name, record_type in registry.RECORD_TYPES.items():
        if record_type.class_path == class_path:
            return type_name
    raise RowdistError(
        f"Class {class_path} cannot be saved, because it has no record type. Use a built-in "
        "class instead, or add this one to RECORD_TYPES in rowdist.serialization.registry."
    )
