"""Reading and writing records of plain data in a zip archive, as docs/format.md specifies."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rowdist_sql.connections.locations import FilePath, detect_file_format
from rowdist_sql.errors import RowdistError
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers.atomic import write_atomically
from rowdist_sql.writers.overwrite_checks import validate_file_target

HEADER_FILENAME = "rowdist.json"

RecordFields = dict[str, Any]


class Record(NamedTuple):
    """A serialized object: a type name and fields that are independent of any Python class."""

    type: str
    fields: RecordFields


def validate_archive_path(path: FilePath, provenance: Provenance) -> Path:
    """Return `path`, or raise if saving would overwrite a source or anything but an archive."""
    return validate_file_target(path, provenance, "a file that rowdist saved", _is_archive)


def _is_archive(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile):
        if detect_file_format(path) == "zip":
            with zipfile.ZipFile(path) as archive:
                return HEADER_FILENAME in archive.namelist()
    return False


def write_archive(path: FilePath, version: int, content: Record, provenance: Provenance) -> None:
    """Write `content` atomically: arrays and tables as members, and the rest in the JSON header."""
    target = validate_archive_path(path, provenance)
    with (
        write_atomically(target, provenance.read_restrictions) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        header = json.dumps({"version": version, "content": _encode_value(content, archive)})
        archive.writestr(HEADER_FILENAME, header, zipfile.ZIP_DEFLATED)


def read_archive(path: Path, max_version: int) -> tuple[int, Record]:
    """Return the file's format version and content. A corrupt file may raise any exception."""
    if detect_file_format(path) != "zip":
        raise zipfile.BadZipFile
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read(HEADER_FILENAME))
        version = header["version"]
        if version > max_version:
            raise RowdistError(
                f"{str(path)!r} has format version {version}, but this release reads versions up "
                f"to {max_version}. Upgrade rowdist."
            )
        return version, _decode_value(header["content"], archive)


def _encode_value(value: Any, archive: zipfile.ZipFile) -> Any:
    """Return the JSON form of `value`, and write its arrays and tables to `archive`."""
    match value:
        case np.ndarray():
            name = f"{len(archive.namelist())}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)
            return {"array": name}
        case pa.Table():
            name = f"{len(archive.namelist())}.arrow"
            with archive.open(name, "w", force_zip64=True) as member:
                with pa.ipc.new_stream(member, value.schema) as stream:
                    stream.write_table(value)
            return {"table": name}
        case Record(type_name, fields):
            encoded = {key: _encode_value(item, archive) for key, item in fields.items()}
            return {"type": type_name, "fields": encoded}
        case dict():
            return {"pairs": [[key, _encode_value(item, archive)] for key, item in value.items()]}
        case list() | Iterator():
            return {"list": [_encode_value(item, archive) for item in value]}
        case tuple():
            return {"tuple": [_encode_value(item, archive) for item in value]}
        case np.generic():
            return value.item()
    return value


def _decode_value(value: Any, archive: zipfile.ZipFile) -> Any:
    """Invert `_encode_value`."""
    match value:
        case {"array": name}:
            with archive.open(name) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                member.read()  # zipfile verifies the checksum only at the end of the member
                return array
        case {"table": name}:
            return pa.ipc.open_stream(archive.read(name)).read_all()
        case {"type": type_name, "fields": fields}:
            decoded = {key: _decode_value(item, archive) for key, item in fields.items()}
            return Record(type_name, decoded)
        case {"pairs": pairs}:
            return {key: _decode_value(item, archive) for key, item in pairs}
        case {"list": items}:
            return [_decode_value(item, archive) for item in items]
        case {"tuple": items}:
            return tuple(_decode_value(item, archive) for item in items)
    return value
