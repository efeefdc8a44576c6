"""Put a build's wheel into the store, and then into the catalogue."""

import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa
from packaging.metadata import parse_email
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from builder.errors import BuildFailure, Cause
from builder.farm.db.catalogue import find_file, listed_files, of_job
from builder.farm.db.database import Row, now
from builder.farm.db.releases import listing_changed
from builder.farm.db.schema import files, projects
from builder.farm.store.files import FileKind, Store
from builder.farm.store.wheels import record_columns, requirement_columns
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


class Publication(NamedTuple):
    """Give a wheel's names in the catalogue and, if it is not on the index, the reason."""

    names: list[str]
    withdrawn: str | None


def store_wheel(store: Store, record: Record, wheel: Path) -> StoredWheel:
    filenames = (wheel.name, *(record.wheel.aliases if record.wheel else ()))
    if not all(map(_WHEEL_NAME.fullmatch, filenames)):
        raise BuildFailure(Cause.BAD_WHEEL, f"{wheel.name!r} is not the name of a wheel.")
    metadata = _read_metadata(wheel)
    fields, _ = parse_email(metadata)
    columns: dict[str, object] = {
        "sha256": store.put(FileKind.WHEELS, wheel),
        "size": wheel.stat().st_size,
        "metadata_sha256": store.put(FileKind.METADATA, metadata),
        "requires_python": _valid_specifier(fields.get("requires_python", "")),
        "builder_abi": record.platform.python_abi,
        "apt_dependencies": list(record.apt_dependencies),
        **requirement_columns(metadata),
        **record_columns(record),
    }
    return StoredWheel(filenames, printable(fields.get("summary", ""))[:500], columns)


def list_wheel(
    connection: sa.Connection, job: Row, build_id: int, wheel: StoredWheel
) -> Publication:
    """List a wheel of a locked project as the one that installers prefer.

    Bytes that an operator withdrew stay so, under any name.
    """
    is_first = not listed_files(connection, job.project, job.target)
    same_bytes = of_job(job) & (files.c.sha256 == wheel.columns["sha256"])
    # This build's checks are the later word on these bytes.
    findings = {name: wheel.columns[name] for name in ("warnings", "warned", "sdist_sha256")}
    connection.execute(files.update().where(same_bytes), findings)
    cleared = {"withdrawn": None, "broken": False}
    connection.execute(files.update().where(same_bytes, files.c.broken), cleared)
    earlier = connection.execute(files.select().where(same_bytes)).all()
    withdrawn = next((file.withdrawn for file in earlier if file.withdrawn is not None), None)
    columns = wheel.columns | {"build_id": build_id, "withdrawn": withdrawn}
    columns |= {"verdict": earlier[0].verdict} if earlier else {}
    names = [
        _list_as(connection, job, name, columns | {"is_alias": position > 0})
        for position, name in enumerate(wheel.filenames)
    ]
    if wheel.summary and withdrawn is None:
        project = projects.update().where(projects.c.name == job.project)
        connection.execute(project, {"summary": wheel.summary})
    if is_first:
        listing_changed(connection, job.target)
    return Publication(names, withdrawn)


def withdraw_as_broken(
    connection: sa.Connection, job: Row, reason: str, chosen: sa.ColumnElement[bool]
) -> bool:
    """Take these of a job's files off the index. Return whether any was on it."""
    listed = files.update().where(of_job(job), chosen, files.c.withdrawn.is_(None))
    if changed := connection.execute(listed, {"withdrawn": reason, "broken": True}).rowcount:
        listing_changed(connection, job.target)
    return bool(changed)


def withdraw_alike(connection: sa.Connection, job: Row, kinds: Collection[str], why: str) -> None:
    """Withdraw a job's earlier wheels that have a warning which a new build has found fatal."""
    earlier = sa.select(files.c.filename, files.c.warnings).where(of_job(job))
    names = [
        name
        for name, warnings in connection.execute(earlier)
        if any(warning["kind"] in kinds for warning in warnings)
    ]
    withdraw_as_broken(connection, job, why, files.c.filename.in_(names))


def _list_as(connection: sa.Connection, job: Row, filename: str, columns: dict[str, object]) -> str:
    # A name never changes its bytes, and installers prefer the highest build number.
    name, step, last = filename, 0, None
    while taken := find_file(connection, job.target, name):
        step += 1
        name, last = _renumbered(filename, step), taken
    if last and last.sha256 == columns["sha256"]:
        return str(last.filename)
    place = {"target": job.target, "filename": name, "release_id": job.release_id}
    connection.execute(files.insert(), columns | place | {"published": now()})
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
