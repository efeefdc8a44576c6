"""Checks every wheel of a folder: against its record, or else against the folder's lock."""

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
    envelope_of,
    wheel_folders,
)
from builder.records.storage import read_record
from builder.records.wheelhouse import Member
from builder.reproduce.verify import Checks, Missing, Verification, verify_record
from builder.util.files import sha256_of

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


@dataclass(frozen=True)
class Verdict:
    """How the check of one file went."""

    path: Path
    status: Status
    signed: bool = False
    error: BuilderError | None = None
    record: Location | None = None
    verification: Verification | None = None

    @property
    def exit_status(self) -> int:
        if self.status in (Status.REPRODUCED, Status.INTACT):
            return 0
        return self.error.exit_status if self.error else 1


def verify_folder(location: Location, checks: Checks, watch: Watch) -> Iterator[Verdict]:
    """Give a verdict for each wheel, and for a record or lock that fails. None stops the rest."""
    for folder in wheel_folders(location.path):
        locked: dict[str, Member] = {}
        of_lock = None
        try:
            locked = _locked_wheels(folder, location, checks)
        except (Untrusted, UsageError) as error:
            assert folder.lock_file
            yield (of_lock := _failed(folder.lock_file, error))
        if checks.verifier:
            ours = (folder.lock_file, folder.pins_file) if folder.lock_file else ()
            named = map(folder.path.joinpath, (*LOCKS, *PINS))
            for path in (each for each in named if each.is_file() and each not in ours):
                yield _failed(
                    path, Untrusted(f"{path.name} is not signed, and pip may be given it.")
                )
        recorded: dict[str, str | None] = {}
        for path in folder.record_files:
            names, sha256 = _claimed_by(path, folder, locked)
            if names is None:
                continue
            recorded |= dict.fromkeys(names, sha256)
            with watch(path.name.removesuffix(RECORD_SUFFIX)) as emit:
                verdict = _of_record(location.of(path), names, checks, emit)
            yield verdict
        for name in sorted({*locked, *(path.name for path in folder.wheels)}):
            path, pin = folder.path / name, locked.get(name)
            if name not in recorded and of_lock:
                yield Verdict(path, of_lock.status)
            elif name not in recorded:
                yield _of_wheel(path, pin, signed=bool(checks.verifier))
            elif pin and not path.is_file() and checks.rebuild:
                yield _failed(path, Missing(f"The lock lists {name}, which is not there."))
            elif pin and pin.wheel.sha256 != recorded[name]:
                message = f"The lock and the record of {name} have different hashes."
                yield Verdict(path, Status.ALTERED, error=BuilderError(message))
        if folder.debs_index:
            yield _of_debs(folder, folder.debs_index, location, checks)


def _locked_wheels(folder: WheelFolder, location: Location, checks: Checks) -> dict[str, Member]:
    if checks.verifier and folder.lock_file:
        files = filter(None, (folder.lock_file, folder.pins_file))
        digests = {location.of(path).shown: sha256_of(path) for path in files}
        checks.verifier.check(envelope_of(folder.lock_file), digests)
    return {m.wheel.filename: m for m in folder.read().members} if folder.lock_file else {}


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


def _of_record(record: Location, names: tuple[str, ...], checks: Checks, emit: Emit) -> Verdict:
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
    return Verdict(path, status, signed, record=record, verification=result)


def _of_wheel(path: Path, pin: Member | None, *, signed: bool) -> Verdict:
    """Check a wheel that has no record."""
    if not pin:
        message = f"No record and no lock vouches for {path.name}, and pip may install it."
        error = BuilderError(message, hint="Remove it, or make the wheelhouse again with --deps.")
        return Verdict(path, Status.UNLISTED, error=error)
    if not path.is_file():
        return _failed(path, Missing(f"The lock lists {path.name}, which is not there."))
    if sha256_of(path) != pin.wheel.sha256:
        error = BuilderError(f"{path.name} has other bytes than the lock says.")
        return Verdict(path, Status.ALTERED, error=error)
    if pin.is_built:
        return _failed(path, Missing(f"{path.name} was built, and no sound record of it is there."))
    return Verdict(path, Status.INTACT, signed)


def _of_debs(folder: WheelFolder, index: Path, location: Location, checks: Checks) -> Verdict:
    """Check the Debian packages against their index, and give one verdict for them all."""
    try:
        if checks.verifier:
            checks.verifier.check(envelope_of(index), {location.of(index).shown: sha256_of(index)})
        debs = folder.read_debs()
    except (Untrusted, UsageError) as error:
        return _failed(index, error)
    for path, package in debs.items():
        if not path.is_file():
            return _failed(path, Missing(f"{index.name} lists {path.name}, which is not there."))
        if sha256_of(path) != package.sha256:
            message = f"{path.name} has other bytes than {index.name} says."
            return Verdict(path, Status.ALTERED, error=BuilderError(message))
    return Verdict(index, Status.INTACT, bool(checks.verifier))


def _failed(path: Path, error: BuilderError) -> Verdict:
    statuses: dict[type, Status] = {Untrusted: Status.UNTRUSTED, Missing: Status.MISSING}
    return Verdict(path, statuses.get(type(error), Status.UNCHECKED), error=error)
