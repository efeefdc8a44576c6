"""Builds that run side by side, within the machine's cores and memory."""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol, Self, TextIO

import msgspec
from packaging.version import Version

from builder.errors import BuildFailure, Cancelled, Cause
from builder.events import Emit, Event, WheelReused, ignore
from builder.pipeline.build import build_spec
from builder.pipeline.context import BuildContext
from builder.pipeline.outputs import Result, open_log, write_outputs, writing_output
from builder.records.journal import Journal
from builder.records.model import BuildWarning
from builder.settings import Settings
from builder.sources.sdist import expected_identity
from builder.tree.buildable import Buildable, Outcome
from builder.util.memory import MEMORY_PER_JOB, available_memory, machine_memory

# Sandboxes end well within this. A thread that waits for a silent server is left behind.
_GRACE = 2.0


class Observer(Protocol):
    """Whoever is told how a run goes."""

    def watch(self, label: str) -> AbstractContextManager[Emit]:
        """Give a subscriber for one piece of work. Called from several threads."""

    def finished(self, result: Result) -> None:
        """Take note that a build has ended, well or not."""

    def note(self, text: str) -> None: ...


@dataclass(frozen=True)
class Capacity:
    cores: int
    builds: int

    @classmethod
    def of(cls, settings: Settings, memory: int) -> "Capacity":
        """Allow a gigabyte for each core, or for each build what --memory gives it."""
        budget = memory * 4 // 5
        cores = max(1, min(settings.job_count, budget // MEMORY_PER_JOB))
        return cls(cores, max(1, min(cores, budget // (settings.memory or MEMORY_PER_JOB))))


@dataclass(eq=False)
class _Job:
    buildable: Buildable
    cores: int = 0
    ran_in_parallel: bool = False
    must_run_alone: bool = False
    cancel: threading.Event = field(default_factory=threading.Event)


class Builds:
    """The schedule that builds. One thread drives it, and leaving the context ends every build."""

    def __init__(
        self,
        ctx: BuildContext,
        observer: Observer,
        *,
        folder: Path | None = None,
        live_log: bool = False,
    ) -> None:
        """Build into `folder`, or else the wheel folder.

        Without `live_log`, --log gets each build's log whole, when it has ended.
        """
        self.results: dict[Buildable, Result] = {}
        self.reused: set[Buildable] = set()
        self._ctx = ctx
        self._observer = observer
        self._folder = folder or ctx.settings.wheel_dir
        self._live_log = live_log
        self._log: TextIO | None = None
        self._capacity = Capacity.of(ctx.settings, machine_memory())
        self._waiting: list[_Job] = []
        self._running: dict[_Job, threading.Thread] = {}
        self._ended: SimpleQueue[tuple[_Job, Result | BaseException | None]] = SimpleQueue()

    def __enter__(self) -> Self:
        if (path := self._ctx.settings.log) and not self._live_log:
            with writing_output():
                path.parent.mkdir(parents=True, exist_ok=True)
                self._log = path.open("a", 1, "utf-8")
        return self

    def __exit__(self, *exception: object) -> None:
        for job in self._running:
            job.cancel.set()
        deadline = time.monotonic() + _GRACE
        for thread in self._running.values():
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))
        if self._log:
            self._log.close()

    def add(self, buildables: Collection[Buildable]) -> None:
        self._waiting += map(_Job, buildables)
        self._waiting.sort(key=lambda job: (job.must_run_alone, -job.buildable.size))
        self._start()

    def withdraw(self, buildable: Buildable) -> None:
        self._waiting = [job for job in self._waiting if job.buildable is not buildable]
        for job in self._running:
            if job.buildable is buildable:
                job.cancel.set()

    def advance(self) -> dict[Buildable, Outcome]:
        outcomes: dict[Buildable, Outcome] = {}
        while not self._ended.empty() or (not outcomes and (self._waiting or self._running)):
            if not outcomes:  # An outcome may make those that wait needless.
                self._start()
            job, ending = self._ended.get()
            if result := self._settle(job, ending):
                outcomes[job.buildable] = Outcome.of(result.record)
        return outcomes

    def record_failure(
        self,
        name: str,
        version: Version | None,
        failure: BuildFailure,
        warnings: Sequence[BuildWarning] = (),
        built: Result | None = None,
    ) -> Result:
        """Write and report the log and record of a project that is unbuilt, or `built` in vain."""
        result = _failed_result(self._ctx, self._folder, name, version, failure, warnings, built)
        self._report(result)
        return result

    def _start(self) -> None:
        while self._waiting and self._has_room_for(job := self._waiting[0]):
            free = self._capacity.cores - sum(other.cores for other in self._running)
            places = 1 if job.must_run_alone else self._capacity.builds - len(self._running)
            job.cores = free // min(places, len(self._waiting), free)
            thread = threading.Thread(target=self._work, args=(job,), daemon=True)
            self._running[self._waiting.pop(0)] = thread
            for each in self._running:
                each.ran_in_parallel |= len(self._running) > 1
            thread.start()

    def _has_room_for(self, job: _Job) -> bool:
        running = self._running
        return not running or (
            len(running) < self._capacity.builds
            and sum(other.cores for other in running) < self._capacity.cores
            and not any(each.must_run_alone for each in (job, *running))
            and available_memory() >= MEMORY_PER_JOB
        )

    def _work(self, job: _Job) -> None:
        buildable = job.buildable
        settings = buildable.own_settings(self._ctx.settings).replace(jobs=job.cores)
        if not self._live_log:
            settings = settings.replace(log=None)
        ending: Result | BaseException | None
        try:
            with self._observer.watch(buildable.label) as emit:

                def listen(event: Event) -> None:
                    if isinstance(event, WheelReused):
                        self.reused.add(buildable)
                    emit(event)

                ctx = replace(self._ctx, settings=settings, cancel=job.cancel)
                ending = (buildable.make or partial(_build, buildable))(ctx, listen, self._folder)
        except BaseException as error:
            ending = error
        self._ended.put((job, ending))

    def _settle(self, job: _Job, ending: Result | BaseException | None) -> Result | None:
        """Return a job's result, unless it was withdrawn or is to run again."""
        del self._running[job]
        if not ending or (isinstance(ending, Cancelled) and job.cancel.is_set()):
            return None
        if isinstance(ending, BaseException):
            raise ending
        if self._may_fit_alone(job, ending):
            label = job.buildable.label
            self._observer.note(f"{label} ran out of memory, and will be built again alone.")
            job.must_run_alone = True
            self._waiting.append(job)
            return None
        self.results[job.buildable] = ending
        self._report(ending)
        return ending

    def _may_fit_alone(self, job: _Job, result: Result) -> bool:
        failure = result.record.failure
        # --memory is each build's own limit, which having the machine to itself does not raise.
        may_help = job.ran_in_parallel and not (job.must_run_alone or self._ctx.settings.memory)
        is_wanted = not job.cancel.is_set()
        return bool(failure and failure.cause is Cause.OUT_OF_MEMORY and may_help and is_wanted)

    def _report(self, result: Result) -> None:
        if self._log:
            self._log.write(result.log.read_text("utf-8"))
        self._observer.finished(result)


def _build(buildable: Buildable, ctx: BuildContext, emit: Emit, folder: Path) -> Result:
    try:
        subject = buildable.locate(ctx, emit)
    except BuildFailure as failure:
        return _failed_result(ctx, folder, *expected_identity(buildable.subject), failure)
    return build_spec(ctx, subject, emit, buildable.hashes, extra=buildable.extra, folder=folder)


def _failed_result(
    ctx: BuildContext,
    folder: Path,
    name: str,
    version: Version | None,
    failure: BuildFailure,
    warnings: Sequence[BuildWarning] = (),
    built: Result | None = None,
) -> Result:
    from builder.pipeline.recording import failed_record  # Slow, and seldom needed.

    ctx = replace(ctx, settings=ctx.settings.replace(log=None, wheel_dir=folder))
    with open_log(ctx, ignore) as log:
        log.draft.write(built.log.read_text("utf-8") if built else "")
        failed = failed_record(ctx, Journal(log.emit), name, version, failure)
        record = built.record if built else failed
        more = (each for each in warnings if each not in record.warnings)
        record = msgspec.structs.replace(
            record,
            status="failed",
            wheel=None,
            failure=failed.failure,
            warnings=(*record.warnings, *more),
        )
        return write_outputs(ctx, record, log)
