"""Checks a folder: each wheel against its record or the lock, and the lists against the wheels."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from builder.errors import BuilderError, Cancelled, UsageError
from builder.events import Emit
from builder.provenance.envelope import Untrusted
from builder.records.archive import Location
from builder.records.folder import (
    LOCKS,
    PINS,
    RECORD_SUFFIX,
    WheelFolder,
    wheel_folders,
)
from builder.records.lock import pins_text, read_lock
from builder.records.storage import read_record
from builder.records.wheelhouse import Member, Wheelhouse
from builder.reproduce.signed_folder import Unlisted, against_signatures
from builder.reproduce.verify import Checks, Missing, Verification, verify_record
from builder.util.files import sha256_of
from builder.util.userfiles import read_text

Watch = Callable[[str], AbstractContextManager[Emit]]


class Status(StrEnum):
    REPRODUCED = "reproduced"
    INTACT = "intact"
    """It has the recorded hash, and was not built again."""
    DIFFERENT = "different"
    ALTERED = "altered"
    MISSING = "missing"
    UNTRUSTED = "untrusted"
    UNLISTED = "unlisted"
    """No record and no lock says what it should be."""
    UNCHECKED = "unchecked"
    TEST_FAILED = "failed"


_SOUND = (Status.REPRODUCED, Status.INTACT)
_STATUSES: dict[type, Status] = {
    Untrusted: Status.UNTRUSTED,
    Missing: Status.MISSING,
    Unlisted: Status.UNLISTED,
}


@dataclass(frozen=True)
class FileResult:
    """How the check of one file went."""

    path: Path
    status: Status
    signed: bool = False
    error: BuilderError | None = None
    record: Location | None = None
    verification: Verification | None = None

    @property
    def exit_status(self) -> int:
        if self.status in _SOUND:
            return 0
        return self.error.exit_status if self.error else 1


def verify_folder(location: Location, checks: Checks, watch: Watch) -> Iterator[FileResult]:
    """Give a result for each wheel, and for any other file that fails. None stops the rest."""
    folders, refused = wheel_folders(location.path), {}
    if checks.verifier:
        refused = dict(against_signatures(folders, location, checks.verifier))
    told = set()
    for folder in folders:
        is_trusted = folder.lock_file not in refused
        for result in _of_folder(folder, location, checks, watch, is_trusted=is_trusted):
            told.add(path := result.path)
            is_refused = path in refused and result.status in _SOUND
            yield _failed(path, refused[path]) if is_refused else result
    yield from (_failed(path, error) for path, error in refused.items() if path not in told)


def _of_folder(
    folder: WheelFolder, location: Location, checks: Checks, watch: Watch, *, is_trusted: bool
) -> Iterator[FileResult]:
    house, of_lock = None, None if is_trusted else Status.UNTRUSTED
    if folder.lock_file and is_trusted:
        try:
            house = read_lock(folder.lock_file)
        except UsageError as damage:
            of_lock = Status.UNCHECKED
            yield _failed(folder.lock_file, damage)
    locked = {member.wheel.filename: member for member in house.members} if house else {}
    recorded: dict[str, str | None] = {}
    tests = [house.test.run] if house and house.test else []
    for path in folder.record_files:
        names, sha256 = _claimed_by(path, folder, locked)
        if names is None:
            continue
        recorded |= dict.fromkeys(names, sha256)
        with watch(path.name.removesuffix(RECORD_SUFFIX)) as emit:
            result = _of_record(location.of(path), names, checks, emit)
        if not house and result.verification and (run := result.verification.record.test):
            tests.append(run)
        yield result
    for name in sorted({*locked, *(path.name for path in folder.wheels)}):
        path, pin = folder.path / name, locked.get(name)
        if name not in recorded and of_lock:
            yield FileResult(path, of_lock)
        elif name not in recorded:
            yield _of_wheel(path, pin, signed=bool(checks.verifier))
        elif pin and not path.is_file() and checks.rebuild:
            yield _failed(path, Missing(f"The lock lists {name}, which is not there."))
        elif pin and pin.wheel.sha256 != recorded[name]:
            yield _altered(path, f"The lock and the record of {name} have different hashes.")
    if not of_lock:
        yield from _of_pins(folder, house)
    if folder.debs_index:
        yield from _of_debs(folder, folder.debs_index, signed=bool(checks.verifier))
    for run in [each for each in tests if each.status][:1]:
        message = f"The test command `{run.command}` ended with status {run.status}."
        error = BuilderError(message, hint="Mend the cause, and run builder again.")
        yield FileResult(folder.lock_file or folder.path, Status.TEST_FAILED, error=error)


def _of_pins(folder: WheelFolder, house: Wheelhouse | None) -> Iterator[FileResult]:
    """Check that the pins say what the lock says, since the board installs from them."""
    pins = folder.pins_file
    if pins and not house:
        yield _failed(folder.path / LOCKS[0], Missing(f"The lock of {pins.name} is not there."))
    elif house and not pins:
        message = f"The {PINS[0]} that was written with the lock is gone, or was replaced."
        yield _failed(folder.path / PINS[0], Missing(message))
    elif house and pins and read_text(pins).split() != pins_text(house).split():
        yield _altered(pins, f"{pins.name} does not say what the lock says.")


def _claimed_by(
    path: Path, folder: WheelFolder, locked: dict[str, Member]
) -> tuple[tuple[str, ...] | None, str | None]:
    """Return the names and the hash of a record's wheel. There are no names for a leftover."""
    with suppress(UsageError):  # The record's own check says what is wrong with it.
        if not (wheel := read_record(path).wheel):
            return None, None
        names = (wheel.filename, *wheel.aliases)
        is_wanted = any(name in locked or (folder.path / name).exists() for name in names)
        return (names if is_wanted or not locked else None), wheel.sha256
    return (), None


def _of_record(record: Location, names: tuple[str, ...], checks: Checks, emit: Emit) -> FileResult:
    path = record.beside / names[0] if names else record.path
    try:
        result = verify_record(record, checks, emit)
    except Cancelled:
        raise
    except BuilderError as error:
        return _failed(path, error)
    status = Status.REPRODUCED if result.reproduced else Status.INTACT
    if not result.passed:
        status = Status.ALTERED if result.altered else Status.DIFFERENT
    signed = result.signed and not result.altered
    return FileResult(path, status, signed, record=record, verification=result)


def _of_wheel(path: Path, pin: Member | None, *, signed: bool) -> FileResult:
    """Check a wheel that has no record."""
    if not pin:
        message = f"No record and no lock vouches for {path.name}, and pip may install it."
        hint = "Remove it, or make the wheelhouse again with --deps."
        return _failed(path, Unlisted(message, hint=hint))
    if not path.is_file():
        return _failed(path, Missing(f"The lock lists {path.name}, which is not there."))
    if sha256_of(path) != pin.wheel.sha256:
        return _altered(path, f"{path.name} has other bytes than the lock says.")
    if pin.is_built:
        return _failed(path, Missing(f"{path.name} was built, and no sound record of it is there."))
    return FileResult(path, Status.INTACT, signed)


def _of_debs(folder: WheelFolder, index: Path, *, signed: bool) -> Iterator[FileResult]:
    """Check the Debian packages against their index, which stands for those that agree."""
    try:
        debs = folder.read_debs()
    except UsageError as error:
        yield _failed(index, error)
        return
    for path in sorted({*debs, *index.parent.glob("[!.]*.deb")}):
        if path not in debs:
            yield _failed(path, Unlisted(f"{index.name} does not list {path.name}."))
        elif not path.is_file():
            yield _failed(path, Missing(f"{index.name} lists {path.name}, which is not there."))
        elif sha256_of(path) != debs[path].sha256:
            yield _altered(path, f"{path.name} has other bytes than {index.name} says.")
    yield FileResult(index, Status.INTACT, signed)


def _altered(path: Path, message: str) -> FileResult:
    return FileResult(path, Status.ALTERED, error=BuilderError(message))


def _failed(path: Path, error: BuilderError) -> FileResult:
    return FileResult(path, _STATUSES.get(type(error), Status.UNCHECKED), error=error)
