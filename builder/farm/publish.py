"""Put a build's wheel into the store, and then into the catalogue."""

import itertools
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa
from packaging.metadata import parse_email
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from builder.errors import BuildFailure, Cause
from builder.farm.catalogue import listed_files
from builder.farm.database import Row, now
from builder.farm.releases import listing_changed
from builder.farm.schema import files, projects
from builder.farm.store import FileKind, Store
from builder.records.model import Record
from builder.util.metadata import MAX_METADATA_SIZE, dist_info_folders
from builder.util.text import printable

_WHEEL_NAME = re.compile(r"([\w.]+-[\w.!+]+)(?:-(\d+)([\w.]*))?((?:-[\w.]+){3}\.whl)", re.ASCII)


@dataclass(frozen=True)
class StoredWheel:
    """Describe a wheel that is whole in the store, and may now be listed."""

    filenames: tuple[str, ...]
    summary: str
    columns: dict[str, object]


def store_wheel(store: Store, record: Record, wheel: Path) -> StoredWheel:
    filenames = (wheel.name, *(record.wheel.aliases if record.wheel else ()))
    if not all(map(_WHEEL_NAME.fullmatch, filenames)):
        raise BuildFailure(Cause.BAD_WHEEL, f"{wheel.name!r} is not the name of a wheel.")
    metadata = _read_metadata(wheel)
    fields, _ = parse_email(metadata)
    columns = {
        "sha256": store.put(FileKind.WHEELS, wheel),
        "size": wheel.stat().st_size,
        "metadata_sha256": store.put(FileKind.METADATA, metadata),
        "requires_python": _valid_specifier(fields.get("requires_python", "")),
        "builder_abi": "cp" + record.platform.python_series.replace(".", ""),
        "apt_dependencies": list(record.apt_dependencies),
    }
    return StoredWheel(filenames, printable(fields.get("summary", ""))[:500], columns)


def list_wheel(connection: sa.Connection, job: Row, build_id: int, wheel: StoredWheel) -> list[str]:
    """List a wheel of a locked project, and return the names that it now has on the index."""
    is_first = not listed_files(connection, job.project, job.target)
    names = [_list_as(connection, job, build_id, name, wheel) for name in wheel.filenames]
    if wheel.summary:
        project = projects.update().where(projects.c.name == job.project)
        connection.execute(project, {"summary": wheel.summary})
    if is_first:
        listing_changed(connection, job.target)
    return names


def _list_as(
    connection: sa.Connection, job: Row, build_id: int, filename: str, wheel: StoredWheel
) -> str:
    # A name never changes its bytes. New bytes take the next build number, which installers prefer.
    for name in itertools.chain([filename], (_renumbered(filename, n) for n in itertools.count(1))):
        same_name = (files.c.target == job.target) & (files.c.filename == name)
        taken = connection.scalar(sa.select(files.c.sha256).where(same_name))
        if taken is None:
            place = {"target": job.target, "filename": name, "release_id": job.release_id}
            origin = {"build_id": build_id, "published": now()}
            connection.execute(files.insert(), wheel.columns | place | origin)
            break
        if taken == wheel.columns["sha256"]:
            connection.execute(files.update().where(same_name), {"withdrawn": None})
            break
    return name


def _renumbered(filename: str, step: int) -> str:
    return _WHEEL_NAME.sub(
        lambda name: f"{name[1]}-{int(name[2] or 0) + step}{name[3] or ''}{name[4]}", filename
    )


def _read_metadata(wheel: Path) -> bytes:
    try:
        with zipfile.ZipFile(wheel) as archive:
            (folder,) = dist_info_folders(archive.namelist())
            with archive.open(f"{folder}/METADATA") as member:
                metadata = member.read(MAX_METADATA_SIZE + 1)
    except (KeyError, ValueError, zipfile.BadZipFile):
        raise BuildFailure(Cause.BAD_WHEEL, f"{wheel.name} has no single METADATA.") from None
    if len(metadata) > MAX_METADATA_SIZE:
        raise BuildFailure(Cause.LIMIT, f"The METADATA of {wheel.name} is over 16 MB.")
    return metadata


def _valid_specifier(text: str) -> str | None:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return None
    return printable(" ".join(text.split())) or None
