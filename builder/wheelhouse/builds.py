"""Builds that run side by side, within the machine's cores and memory."""

import threading
import time
from bisect import insort
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self, TextIO

from packaging.requirements import Requirement
from packaging.version import Version

from builder.errors import BuildFailure, Cancelled, Cause
from builder.events import Emit, Event, WheelReused, ignore
from builder.index.candidate import Candidate
from builder.index.links import Link
from builder.index.urls import url_of
from builder.pipeline.build import build_spec
from builder.pipeline.context import BuildContext
from builder.pipeline.outputs import Result, open_log, write_outputs, writing_output
from builder.records.journal import Journal
from builder.resolve.entries import Entry
from builder.settings import Settings
from builder.sources.sdist import Spec, expected_identity
from builder.tree.request import Request, label_of
from builder.util.memory import MEMORY_PER_JOB, available_memory, machine_memory
from builder.wheelhouse.model import Member, Observer

# Sandboxes end well within this. A thread that waits for a silent server is left behind.
_GRACE = 2.0


@dataclass(eq=False)
class Build:
    subject: Spec | Candidate
    label: str
    hashes: Collection[str] = ()
    locked_files: Sequence[Link] = ()
    """Where a lock file says that the project's files are."""
    project: str | None = None
    """What a folder or a file must build, where the user's files say so."""
    top_level: bool = True
    """False for a dependency, which --rebuild and -C do not reach."""
    size: int = 0
    """Of the sdist. Large ones start first, so that the run does not end on one of them alone."""

    result: Result | None = None
    reused: bool = False
    cores: int = 0
    had_company: bool = False
    alone: bool = False
    cancel: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def of(cls, entry: Entry, request: Request) -> "Build":
        return cls(entry.spec, label_of(entry), request.hashes_of(entry), entry.files, entry.name)

    def own_settings(self, settings: Settings) -> Settings:
        return settings if self.top_level else settings.replace(rebuild=False, config_settings=())

    def member(self) -> Member:
        assert self.result
        return Member.of_build(self.result, reused=self.reused)


def locate(build: Build, ctx: BuildContext, emit: Emit) -> Spec | Candidate:
    """Return what to build: the sdist that a lock file names, or else the build's own subject."""
    if build.project and isinstance(build.subject, Path):
        return Requirement(f"{build.project} @ {url_of(build.subject)}")
    if not (build.locked_files and isinstance(build.subject, Requirement)):
        return build.subject
    from builder.index.locked import LockedFiles

    # Not the context's own finder, which build requirements come from: the lock is not for them.
    lock = LockedFiles({expected_identity(build.subject)[0]: build.locked_files})
    sdist = ctx.finder.with_lock(lock).sdist(build.subject, hashes=build.hashes, emit=emit)
    archive = ctx.fetcher.download(sdist.url, hashes=sdist.hashes, emit=emit)
    lock.check_size(sdist.name, sdist.filename, archive)
    return sdist


def record_failure(
    ctx: BuildContext, name: str, version: Version | None, failure: BuildFailure
) -> Result:
    """Write a log and a record for a project that never came to be built."""
    from builder.pipeline.recording import failed_record

    ctx = replace(ctx, settings=ctx.settings.replace(log=None))
    with open_log(ctx, ignore) as log:
        record = failed_record(ctx, Journal(log.emit), name, version, failure)
        return write_outputs(ctx, record, log)


def _run(build: Build, ctx: BuildContext, emit: Emit) -> Result:
    try:
        subject = locate(build, ctx, emit)
    except BuildFailure as failure:
        return record_failure(ctx, *expected_identity(build.subject), failure)
    return build_spec(ctx, subject, emit, build.hashes)


@dataclass(frozen=True)
class Capacity:
    cores: int
    builds: int

    @classmethod
    def of(cls, settings: Settings, memory: int) -> "Capacity":
        """A gigabyte for each core, or for each build what --memory allows it."""
        budget = memory * 4 // 5
        cores = max(1, min(settings.job_count, budget // MEMORY_PER_JOB))
        return cls(cores, max(1, min(cores, budget // (settings.memory or MEMORY_PER_JOB))))


class Builds:
    """For one thread to drive. Leaving the context ends every build that is still going."""

    def __init__(self, ctx: BuildContext, observer: Observer, *, live_log: bool) -> None:
        """Without `live_log`, --log gets each build's log whole, when it has ended."""
        self._ctx = ctx
        self._observer = observer
        self._live_log = live_log
        self._log: TextIO | None = None
        self._capacity = Capacity.of(ctx.settings, machine_memory())
        self._waiting: list[Build] = []
        self._running: dict[Build, threading.Thread] = {}
        self._ended: SimpleQueue[tuple[Build, Result | BaseException]] = SimpleQueue()

    def __enter__(self) -> Self:
        if (path := self._ctx.settings.log) and not self._live_log:
            with writing_output():
                path.parent.mkdir(parents=True, exist_ok=True)
                self._log = path.open("a", 1, "utf-8")
        return self

    def __exit__(self, *exception: object) -> None:
        for build in self._running:
            build.cancel.set()
        deadline = time.monotonic() + _GRACE
        for thread in self._running.values():
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))
        if self._log:
            self._log.close()

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, build: Build) -> None:
        insort(self._waiting, build, key=lambda build: -build.size)

    def withdraw(self, build: Build) -> None:
        """It is no longer needed."""
        build.cancel.set()
        if build in self._waiting:
            self._waiting.remove(build)

    def advance(self) -> list[Build]:
        """Start what there is room for, wait until a build ends, and give those with a result."""
        self.start()
        ended = [self._ended.get()]
        with suppress(Empty):
            while True:
                ended.append(self._ended.get_nowait())
        return [build for build, outcome in ended if self._settle(build, outcome)]

    def start(self) -> None:
        while self._waiting and self._has_room_for(build := self._waiting[0]):
            free = self._capacity.cores - sum(other.cores for other in self._running)
            places = 1 if build.alone else self._capacity.builds - len(self._running)
            build.cores = free // min(places, len(self._waiting), free)
            thread = threading.Thread(target=self._work, args=(build,), daemon=True)
            self._running[self._waiting.pop(0)] = thread
            for each in self._running:
                each.had_company |= len(self._running) > 1
            thread.start()

    def report(self, result: Result) -> None:
        if self._log:
            self._log.write(result.log.read_text("utf-8"))
        self._observer.finished(result)

    def _has_room_for(self, build: Build) -> bool:
        running = self._running
        return not running or (
            len(running) < self._capacity.builds
            and sum(other.cores for other in running) < self._capacity.cores
            and not any(each.alone for each in (build, *running))
            and available_memory() >= MEMORY_PER_JOB
        )

    def _work(self, build: Build) -> None:
        settings = build.own_settings(self._ctx.settings).replace(jobs=build.cores)
        if not self._live_log:
            settings = settings.replace(log=None)
        outcome: Result | BaseException
        try:
            with self._observer.watch(build.label) as emit:

                def listen(event: Event) -> None:
                    build.reused |= isinstance(event, WheelReused)
                    emit(event)

                ctx = replace(self._ctx, settings=settings, cancel=build.cancel)
                outcome = _run(build, ctx, listen)
        except BaseException as error:
            outcome = error
        self._ended.put((build, outcome))

    def _settle(self, build: Build, outcome: Result | BaseException) -> bool:
        del self._running[build]
        if isinstance(outcome, Cancelled) and build.cancel.is_set():
            return False
        if isinstance(outcome, BaseException):
            raise outcome
        if self._was_crowded_out(build, outcome):
            self._observer.note(f"{build.label} ran out of memory, and will be built again alone.")
            build.alone = True
            self._waiting.append(build)
            return False
        build.result = outcome
        self.report(outcome)
        return True

    def _was_crowded_out(self, build: Build, result: Result) -> bool:
        failure = result.record.failure
        # --memory is each build's own limit, which having the machine to itself does not raise.
        may_help = build.had_company and not (build.alone or self._ctx.settings.memory)
        is_wanted = not build.cancel.is_set()
        return bool(failure and failure.cause is Cause.OUT_OF_MEMORY and may_help and is_wanted)
