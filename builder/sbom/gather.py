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
from builder.records.wheelhouse import NeededPackage, Wheelhouse
from builder.sbom.bill import BundledDeb, bill_of_materials
from builder.sbom.debian import licence_names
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
        found: list[Distribution] = []
        debs: list[BundledDeb] = []
        system: list[tuple[NeededPackage, str | None]] = []
        requested: set[str] = set()
        for folder in wheel_folders(location.path):
            if folder.lock_file:
                house = folder.read()
                own = list(_locked(house, location, settings))
                requested.update(house.roots)
                system += ((each, own[0].suite if own else None) for each in house.system_packages)
            else:
                own = list(_unlocked(folder, location, settings))
            found += own
            debs += _debs_in(folder, own[0].suite if own else None)
    if not found:
        raise UsageError(f"{path} has no wheels.", hint="Name the --wheel-dir of a run.")
    return bill_of_materials(found, debs, requested, system)


def bill_of_wheel(record: Record, wheel: Path, settings: Settings) -> str:
    """Return the bill of one build, whose wheel is at `wheel` under any name."""
    assert record.wheel
    distribution = read_distribution(wheel, record.wheel.filename, settings, record=record)
    return bill_of_materials([distribution])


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


def _locked(house: Wheelhouse, location: Location, settings: Settings) -> Iterator[Distribution]:
    """Describe the lock's wheels. Any others in the folder are not installed."""
    platform = house.platform
    with suppress(UsageError):  # The target may be defined on another machine only.
        platform = platform or load_target(house.target).platform
    for member in house.members:
        if not (path := house.folder / member.wheel.filename).is_file():
            message = f"The lock in {location.shown} lists {path.name}, which is not there."
            raise BuilderError(message, hint="`builder run -r LOCK --deps` brings it.")
        yield read_distribution(
            _unaltered(path, member.wheel.sha256),
            path.name,
            settings,
            record=member.record,
            origin="built" if member.is_built else "published",
            needs=member.needs,
            target=house.target,
            platform=platform,
        )


def _unlocked(
    folder: WheelFolder, location: Location, settings: Settings
) -> Iterator[Distribution]:
    others = {path.name: path for path in folder.wheels}
    for record in (_read(location.of(path)) for path in folder.record_files):
        if (wheel := record.wheel) and (path := folder.path / wheel.filename).is_file():
            _unaltered(path, wheel.sha256)
            yield read_distribution(path, path.name, settings, record=record)
            for name in (wheel.filename, *wheel.aliases):
                others.pop(name, None)
    for name, path in others.items():
        yield read_distribution(path, name, settings, origin="unknown")


def _debs_in(folder: WheelFolder, suite: str | None) -> list[BundledDeb]:
    debs = folder.read_debs()
    files = {each.name: _unaltered(path, each.sha256 or "") for path, each in debs.items()}
    licences = licence_names(files)
    return [BundledDeb(package, suite, licences[package.name]) for package in debs.values()]


def _unaltered(path: Path, sha256: str) -> Path:
    if not path.is_file() or sha256_of(path) != sha256:
        raise BuilderError(
            f"{path.name} is gone, or has other bytes than its record, lock or index says.",
            hint="A bill of it would be wrong. Copy it again, or build it again.",
        )
    return path
