"""Finds the wheels that a bill of materials is to be about."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuilderError, UsageError
from builder.records.archive import Location, open_location
from builder.records.folder import WheelFolder, wheel_folders
from builder.records.model import Record
from builder.records.storage import parse_record, read_record_bytes, require_built
from builder.records.wheelhouse import NeededPackage
from builder.sbom.bill import bill_of_materials
from builder.sbom.distribution import Distribution, read_distribution
from builder.settings import Settings
from builder.targets.definition import load_target
from builder.util.files import sha256_of


def bill_for(path: Path, settings: Settings) -> str:
    """Return the bill of a record, a wheel folder, or an export of either."""
    with Cache(settings.cache_dir) as cache, open_location(path, cache, settings) as location:
        if not location.path.is_dir():
            record = _read(location)
            return bill_of_wheel(record, _wheel_of(record, location, cache), settings)
        folders = wheel_folders(location.path)
        found = [each for folder in folders for each in _in_folder(folder, location, settings)]
        debs = [package for folder in folders for package in _debs_in(folder)]
    if not found:
        raise UsageError(f"{path} has no wheels.", hint="Name the --wheel-dir of a run.")
    return bill_of_materials(found, debs)


def bill_of_wheel(record: Record, wheel: Path, settings: Settings) -> str:
    """Return the bill of one build, whose wheel is at `wheel` under any name."""
    assert record.wheel
    distribution = read_distribution(wheel, record.wheel.filename, settings, record=record)
    return bill_of_materials([distribution], single=True)


def _read(location: Location) -> Record:
    return parse_record(read_record_bytes(location.path), location.shown)


def _wheel_of(record: Record, location: Location, cache: Cache) -> Path:
    wheel = require_built(record, location.shown)
    if (path := location.beside / wheel.filename).is_file():
        return _unaltered(path, wheel.sha256)
    if cached := cache.file(wheel.sha256):
        return cached
    raise UsageError(
        f"{wheel.filename}, which has the licence and the dependencies, is not at hand.",
        hint=f"Put it beside {location.shown}.",
    )


def _in_folder(
    folder: WheelFolder, location: Location, settings: Settings
) -> Iterator[Distribution]:
    lock, platform = folder.read() if folder.lock_file else None, None
    locked = {member.wheel.filename: member for member in lock.members} if lock else {}
    if lock:
        with suppress(UsageError):  # The target may be defined on another machine only.
            platform = load_target(lock.target).platform
    others = {path.name: path for path in folder.wheels}
    if absent := sorted(locked.keys() - others.keys()):
        raise BuilderError(f"The lock in {location.shown} lists {absent[0]}, which is not there.")
    for record in (_read(location.of(path)) for path in folder.record_files):
        wheel = record.wheel
        if wheel and (path := folder.path / wheel.filename).is_file():
            yield read_distribution(
                _unaltered(path, wheel.sha256), path.name, settings, record=record
            )
            platform = record.platform if lock and lock.target == record.target else platform
            for name in (wheel.filename, *wheel.aliases):
                others.pop(name, None)
    for name, path in others.items():
        pin = locked.get(name)
        yield read_distribution(
            _unaltered(path, pin.wheel.sha256) if pin else path,
            name,
            settings,
            origin="unknown" if not pin else "built" if pin.is_built else "published",
            needs=pin.needs if pin else (),
            target=lock.target if lock else None,
            platform=platform,
        )


def _debs_in(folder: WheelFolder) -> list[tuple[NeededPackage, str | None]]:
    lock = folder.read() if folder.lock_file else None
    return [(package, lock.target if lock else None) for package in folder.read_debs().values()]


def _unaltered(path: Path, sha256: str) -> Path:
    if sha256_of(path) != sha256:
        raise BuilderError(
            f"{path.name} has other bytes than its record or the lock says.",
            hint="A bill of it would be wrong. Copy it again, or build it again.",
        )
    return path
