"""Changes the user's wheel folder: all at once, one run at a time, and only files of ours."""

import fcntl
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from builder.cache.store import Cache, digest
from builder.errors import UsageError
from builder.pipeline.outputs import (
    Result,
    have_same_bytes,
    may_hold_a_failure,
    put_files,
    writing_output,
)
from builder.provenance.files import names_below, remove_outdated
from builder.records.folder import (
    ENVELOPE_SUFFIX,
    RECORD_SUFFIX,
    WheelFolder,
    envelope_of,
    has_our_header,
    log_of,
)
from builder.records.lock import read_lock
from builder.records.wheelhouse import Wheelhouse
from builder.util.files import sha256_of

_LEFT_BY_FAILURES = "wheel-folders"


@contextmanager
def in_turn(folder: Path, note: Callable[[str], None], *, shared: bool) -> Iterator[None]:
    """Make the folder, and wait until no other run uses it, unless both are `shared`."""
    with writing_output():
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        with suppress(OSError):  # NFS, for one, cannot lock a folder.
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                note(f"Waiting for another run that writes to {folder}.")
                fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def earlier_wheelhouse(path: Path, *, may_be_damaged: bool) -> Wheelhouse | None:
    """Read the folder's lock, or else the one that was last set aside."""
    folder = WheelFolder(path)
    try:
        if lock := folder.lock_file or max(folder.old_locks, key=os.path.getmtime, default=None):
            return folder.with_records(read_lock(lock))
    except UsageError as error:
        if not may_be_damaged:
            hint = "Restore it, or choose all versions anew with --upgrade."
            raise UsageError(error.message, hint=hint) from None
    return None


class Destination:
    """The wheel folder, which takes the files of a `staging` folder."""

    def __init__(self, path: Path, staging: Path, cache: Cache) -> None:
        self.folder = WheelFolder(path)
        self._path = path
        self.staging = staging
        self._cache = cache
        self._key = digest(os.fsencode(os.path.realpath(path)))

    def name_for(self, names: Sequence[str], ours: Path | None) -> str:
        """Choose among the names of the lock, say: that of `ours`, or else a free one."""
        free = (name for name in names if not os.path.lexists(self._path / name))
        return str(ours.relative_to(self._path)) if ours else next(free, names[-1])

    def take_failure(self, result: Result) -> Result:
        """Move a failure's log and record here, under names that spoil no lock and no build."""
        stem = result.record_file.name.removesuffix(RECORD_SUFFIX).removesuffix(".failed")
        record = self._path / f"{stem}{RECORD_SUFFIX}"
        if not may_hold_a_failure(self.folder, record):
            record = self._path / f"{stem}.failed{RECORD_SUFFIX}"
        self.take({record: result.record_file, log_of(record): result.log})
        for path in (result.log, result.record_file):
            path.unlink()
        return replace(result, log=log_of(record), record_file=record)

    def take_unfinished(self) -> None:
        """Take the sound wheels of a run that failed. The next lock removes those that it lacks."""
        staged = self._staged()
        new = {p.name: sha256_of(source) for p, source in staged.items() if not os.path.lexists(p)}
        left = self._cache.load(_LEFT_BY_FAILURES, self._key, dict[str, str]) or {}
        self._cache.save(_LEFT_BY_FAILURES, self._key, left | new)
        self.take(staged)
        self._remove((), staged)

    def take_debs(self) -> None:
        """Take the staged Debian packages, in place of the earlier ones."""
        earlier, staged = self.folder.own_files() & self.folder.read_debs().keys(), self._staged()
        self.take(staged)
        self._remove(earlier - staged.keys(), staged)

    def take_wheelhouse(self, house: Wheelhouse, earlier: Wheelhouse | None) -> None:
        """Take all that is staged, and remove what only an earlier wheelhouse or failure needed."""
        staged = self._staged()
        obsolete = self._obsolete(house, earlier) - staged.keys()
        for record in [path for path in staged if path.name.endswith(RECORD_SUFFIX)]:
            # The log of the build tells more than that of its reuse, and may have been signed.
            may_stay = log_of(record).exists() and envelope_of(record) not in staged
            if may_stay and have_same_bytes(record, staged[record]):
                del staged[log_of(record)]
        self.take(staged)
        self._remove(obsolete, staged)
        self._cache.save(_LEFT_BY_FAILURES, self._key, {})

    def take(self, files: dict[Path, Path]) -> None:
        """Copy files to their places, the lock last."""
        lock_first = dict(sorted(files.items(), key=lambda each: each[0].suffix != ".toml"))
        put_files(lock_first, self.folder, self._left_by_failures())

    def _staged(self) -> dict[Path, Path]:
        return {self._path / name: self.staging / name for name in names_below(self.staging)}

    def _left_by_failures(self) -> set[Path]:
        left = self._cache.load(_LEFT_BY_FAILURES, self._key, dict[str, str]) or {}
        paths = filter(os.path.isfile, map(self._path.joinpath, left))
        return {path for path in paths if sha256_of(path) == left[path.name]}

    def _obsolete(self, house: Wheelhouse, earlier: Wheelhouse | None) -> set[Path]:
        """List our files, but for the wheels that other runs have built, with their records."""
        locked = self.folder.locked_wheels()
        now = {member.wheel.filename: member.wheel.sha256 for member in house.members}
        # A wheel that was found in this folder is the user's, though a lock has listed it.
        found = (m for m in (earlier.members if earlier else ()) if m.path == m.wheel.filename)
        staying = {self._path / member.wheel.filename for member in found}
        left = self._left_by_failures()
        for path, record in self.folder.records():
            if wheel := record.wheel:
                is_replaced = now.get(wheel.filename, wheel.sha256) != wheel.sha256
                was_listed = self._path / wheel.filename in locked or path in left
                is_dropped = wheel.filename not in now and was_listed
                if not (is_replaced or is_dropped):
                    staying.update(map(self._path.joinpath, (wheel.filename, *wheel.aliases)))
                    staying.update((path, log_of(path)))
            elif record.target != house.target:
                staying.update((path, log_of(path)))
        ours = self.folder.own_files() | left
        return {path for path in ours - staying if not path.name.endswith(ENVELOPE_SUFFIX)}

    def _remove(self, obsolete: Collection[Path], taken: Collection[Path]) -> None:
        """Remove files, and then each signature of ours that no longer holds."""
        with writing_output():
            for path in obsolete:
                path.unlink(missing_ok=True)
            for envelope in {envelope_of(path) for path in (*obsolete, *taken)} - {*taken}:
                remove_outdated(envelope)


@contextmanager
def no_stale_lock(path: Path, note: Callable[[str], None]) -> Iterator[None]:
    """Set the folder's lock and pins aside if a run without --deps replaces a wheel of theirs."""
    folder = WheelFolder(path)
    before = folder.locked_wheels() if folder.lock_file else set()
    try:
        yield
    finally:
        if before - folder.locked_wheels():
            for file in filter(None, (folder.lock_file, folder.pins_file)):
                names = (file.with_name(f"{file.name}.old{n or ''}") for n in count())
                file.replace(next(p for p in names if not os.path.lexists(p) or has_our_header(p)))
            note(f"A wheel of the lock in {path} was replaced, so the lock and pins are now *.old.")
