"""What a build leaves in the wheel folder: the wheel, the log and the record."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause, UsageError, is_disk_full
from builder.events import Emit, Event
from builder.pipeline.results import Outcome
from builder.piplog.writer import LogWriter
from builder.records.model import Record
from builder.records.storage import encode_record
from builder.settings import Settings
from builder.util.files import atomic_copy, atomic_write


@dataclass(frozen=True)
class Result:
    """A finished build, good or failed, and where its files are."""

    record: Record
    wheel: Path | None
    log: Path
    record_file: Path


def deliver(
    work: Callable[[Emit], Outcome], settings: Settings, cache: Cache, on_event: Emit
) -> Result:
    """Do `work` with a log listening, and then write its files, the record last."""
    try:
        return _deliver(work, settings, cache, on_event)
    except OSError as error:
        raise BuildFailure.from_os_error(error) from error


def _deliver(
    work: Callable[[Emit], Outcome], settings: Settings, cache: Cache, on_event: Emit
) -> Result:
    with ExitStack() as stack:
        draft = stack.enter_context(cache.scratch("log")) / "log"
        logs = [stack.enter_context(draft.open("w", encoding="utf-8"))]
        with writing_output():
            settings.wheel_dir.mkdir(parents=True, exist_ok=True)
            if settings.log:
                settings.log.parent.mkdir(parents=True, exist_ok=True)
                logs.append(stack.enter_context(settings.log.open("a", 1, "utf-8")))
        write = LogWriter(lambda text: [log.write(text) for log in logs])

        def emit(event: Event) -> None:
            write(event)
            on_event(event)

        outcome = work(emit)
        logs[0].flush()
        with writing_output():
            return _write_files(outcome, draft, settings.wheel_dir)


@contextmanager
def writing_output() -> Iterator[None]:
    """A place that the user named and that cannot be written is a slip, not the host's fault."""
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


def _write_files(outcome: Outcome, log: Path, folder: Path) -> Result:
    record = outcome.record
    stem = f"{record.package}-{record.version or 'unknown'}-{record.target}"
    wheel = None
    if outcome.wheel and record.wheel:
        wheel = folder / record.wheel.filename
        for name in (*record.wheel.aliases, record.wheel.filename):
            atomic_copy(outcome.wheel, folder / name)
    result = Result(record, wheel, folder / f"{stem}.log", folder / f"{stem}.record.json")
    atomic_copy(log, result.log)
    with atomic_write(result.record_file) as file:
        file.write(encode_record(record))
    return result
