"""What a build leaves in the wheel folder: the wheel, the log and the record."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from builder.errors import BuildFailure, Cancelled, Cause, UsageError, is_disk_full
from builder.events import Emit, Event
from builder.pipeline.context import BuildContext
from builder.piplog.writer import LogWriter
from builder.provenance.files import sign_record, signer_for
from builder.records.model import Record
from builder.records.storage import encode_record, read_record
from builder.util.files import atomic_copy, atomic_write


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
    """Put the wheel, the log and the record in the wheel folder, the record last.

    A failure never replaces the record and log of a good wheel. Its own are named `.failed`.
    """
    folder = ctx.settings.wheel_dir
    stem = f"{record.package}-{record.version or 'unknown'}-{record.target}"
    wheel = folder / record.wheel.filename if record.wheel else None
    if not wheel and _describes_a_wheel(folder / f"{stem}.record.json"):
        stem += ".failed"
    result = Result(record, wheel, folder / f"{stem}.log", folder / f"{stem}.record.json")
    log.draft.flush()
    with writing_output():
        if record.wheel:
            for name in (*record.wheel.aliases, record.wheel.filename):
                atomic_copy(ctx.cache.path_of(record.wheel.sha256), folder / name)
        atomic_copy(Path(log.draft.name), result.log)
        with atomic_write(result.record_file) as file:
            file.write(encode_record(record))
        sign_record(signer_for(ctx.settings), record, result.record_file)
        for suffix in ("log", "record.json"):
            (folder / f"{stem}.failed.{suffix}").unlink(missing_ok=True)
    return result


def _describes_a_wheel(record_file: Path) -> bool:
    try:
        wheel = read_record(record_file).wheel
    except UsageError:
        return False
    return wheel is not None and record_file.with_name(wheel.filename).exists()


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
