"""What a build leaves in the wheel folder: the wheel, the log and the record."""

import filecmp
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

from builder.errors import BuildFailure, Cancelled, Cause, UsageError, is_disk_full
from builder.events import Emit, Event
from builder.pipeline.context import BuildContext
from builder.piplog.writer import LogWriter
from builder.provenance.files import remove_outdated, sign_record, signer_for
from builder.records.folder import RECORD_SUFFIX, WheelFolder, envelope_of, is_our_log, log_of
from builder.records.model import Record
from builder.records.storage import encode_record, read_record
from builder.util.files import atomic_write


@dataclass(frozen=True)
class Result:
    """A finished build, good or failed, and where its files are."""

    record: Record
    wheel: Path | None
    log: Path
    record_file: Path


@dataclass(frozen=True)
class Log:
    """A build's log while it is being written."""

    emit: Emit
    draft: TextIO


@contextmanager
def open_log(ctx: BuildContext, on_event: Emit) -> Iterator[Log]:
    """Write events to a log and pass them on. Emitting one raises once the build is cancelled."""
    settings = ctx.settings
    signer_for(settings)  # A key that cannot sign is refused before the build.
    with host_faults(), ExitStack() as stack:
        draft = stack.enter_context(ctx.cache.scratch("log")) / "log"
        files = [stack.enter_context(draft.open("w", encoding="utf-8"))]
        with writing_output():
            settings.wheel_dir.mkdir(parents=True, exist_ok=True)
            if settings.log:
                settings.log.parent.mkdir(parents=True, exist_ok=True)
                files.append(stack.enter_context(settings.log.open("a", 1, "utf-8")))
        write = LogWriter(lambda text: [file.write(text) for file in files])

        def emit(event: Event) -> None:
            if ctx.cancel and ctx.cancel.is_set():
                raise Cancelled
            write(event)
            on_event(event)

        yield Log(emit, files[0])


def write_outputs(ctx: BuildContext, record: Record, log: Log) -> Result:
    """Put the wheel, the log and the record in the wheel folder, with a signature if asked for."""
    log.draft.flush()
    folder = WheelFolder(ctx.settings.wheel_dir)
    usual = f"{record.package}-{record.version or 'unknown'}-{record.target}"
    failed = folder.path / f"{usual}.failed{RECORD_SUFFIX}"
    record_file = folder.path / f"{usual}{RECORD_SUFFIX}"
    if not record.wheel and not may_hold_a_failure(folder, record_file):
        record_file = failed
    with ctx.cache.scratch("outputs") as scratch:
        (draft := scratch / record_file.name).write_bytes(encode_record(record))
        files = {record_file: draft, log_of(record_file): Path(log.draft.name)}
        if wheel := record.wheel:
            sign_record(signer_for(ctx.settings), record, draft)
            names, cached = (wheel.filename, *wheel.aliases), ctx.cache.path_of(wheel.sha256)
            files |= dict.fromkeys(map(folder.path.joinpath, names), cached)
        if envelope_of(draft).exists():
            files[envelope_of(record_file)] = envelope_of(draft)
        put_files(files, folder, _files_of(folder, record_file))
    with writing_output():
        remove_outdated(envelope_of(record_file))
        for path in _files_of(folder, failed) if record_file != failed else ():
            path.unlink(missing_ok=True)
    path_of_wheel = folder.path / wheel.filename if wheel else None
    return Result(record, path_of_wheel, log_of(record_file), record_file)


def may_hold_a_failure(folder: WheelFolder, record_file: Path) -> bool:
    """Say whether a failure's record can have this name. If not, its files are named `.failed`.

    It must replace nothing of a good wheel or of the user's, and spoil no signed wheelhouse.
    """
    own = _files_of(folder, record_file)
    is_free = all(p in own or not os.path.lexists(p) for p in (record_file, log_of(record_file)))
    return is_free and not folder.lock_file and all(path.suffix != ".whl" for path in own)


def put_files(files: Mapping[Path, Path], folder: WheelFolder, ours: Collection[Path] = ()) -> None:
    """Copy each value to its key. None appears before all are written, and the first is last.

    Raises UsageError rather than replace a file that builder did not write. `ours` saves a search.
    """
    changed = [path for path, source in files.items() if not have_same_bytes(path, source)]
    if in_the_way := {path for path in changed if path not in ours and os.path.lexists(path)}:
        # A log stays ours when its record has been moved away.
        for path in sorted(filterfalse(is_our_log, in_the_way - folder.own_files())):
            raise UsageError(
                f"{path} is in the way, and builder cannot tell that it wrote that file.",
                hint="Move it, or name another folder with --wheel-dir.",
            )
    with writing_output(), ExitStack() as renames:
        for path in changed:
            with renames.enter_context(atomic_write(path)) as copy, files[path].open("rb") as file:
                shutil.copyfileobj(file, copy)


def have_same_bytes(path: Path, other: Path) -> bool:
    return os.path.isfile(path) and filecmp.cmp(path, other, shallow=False)


def _files_of(folder: WheelFolder, record_file: Path) -> set[Path]:
    try:
        return folder.files_of(record_file, read_record(record_file))
    except UsageError:
        return set()


@contextmanager
def host_faults() -> Iterator[None]:
    """Turn what the operating system refuses into a failure of the host."""
    try:
        yield
    except OSError as error:
        raise BuildFailure.from_os_error(error) from error


@contextmanager
def writing_output() -> Iterator[None]:
    """Report a place that the user named, and that cannot be written, as a usage error."""
    try:
        yield
    except (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UsageError(f"Cannot write to {error.filename}: {error.strerror}.") from None
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise BuildFailure(
            Cause.HOST,
            f"Cannot write to {error.filename}: {error.strerror}.",
            hint="Free some space there, or name another place with --wheel-dir or --log.",
        ) from None
