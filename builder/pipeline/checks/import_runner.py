"""Imports installed distributions in the sandbox, and reads what happened."""

import errno
import os
import re
import threading
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import msgspec

from builder.environment.runtime import Installation, Piped
from builder.environment.venv import PYTHON, PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.pipeline.checks.standby import MOST_LINES, Standby
from builder.pipeline.context import BuildContext
from builder.sandbox.protocol import GUEST_CODE, HOME, Command, Limits
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from builder.util.memory import MEMORY_PER_JOB, machine_memory
from builder.wheels import contents
from builder.wheels.archive import open_wheel

_SECONDS = 300
_WATCH_THE_LOADER = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": "/tmp/.loader"}
_FORK_ENDED = re.compile(r"ended\t(\d{1,9})", re.ASCII)
_SCARCITY = re.compile(
    "|".join(["MemoryError", *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM))])
)
_OTHER_NUMPY = re.compile(
    r"numpy\.\w+ size changed|compiled using NumPy|compiled against (API|ABI|NumPy C-API) version"
    r"|numpy\._?core\.\w+ failed to import"
)


class ImportFailure(msgspec.Struct, frozen=True):
    subject: str
    """A module, or `MODULE:FUNCTION` for a command."""
    exception: str
    """Its name. Empty if the process ended."""
    message: str
    missing_module: str = ""
    signal: int = 0
    blames_numpy: bool = False


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    imported: tuple[str, ...] = ()
    failures: tuple[ImportFailure, ...] = ()
    unloadable: dict[str, str] = {}
    """The extensions that the dynamic loader refuses, with its reasons."""
    probed_hardware: bool = False
    timed_out: bool = False
    sought: tuple[str, ...] = ()
    """The libraries that it looked for by name."""
    loaded: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    """The Debian packages that were added because it looked for their libraries."""
    used: tuple[str, ...] = ()
    """The top-level names in site-packages that it read from. `*` stands for any."""

    @property
    def is_clean(self) -> bool:
        """Whether it ran to its end with no failure."""
        return bool(self.used) and not (self.failures or self.unloadable)


@dataclass(frozen=True)
class Distribution:
    """What to import of a wheel, and what other imports can see of it."""

    sha256: str
    subjects: tuple[str, ...]
    """As the guest's `imports.py` takes them."""
    top_level: frozenset[str]
    runs_at_start: bool

    @classmethod
    def of(cls, wheel: PinnedWheel, settings: Settings, *, with_commands: bool) -> Self:
        with open_wheel(wheel.wheel, wheel.pin.filename, settings) as archive:
            modules = contents.importable(archive.name, archive.names)
            files = contents.compiled_modules(archive.names)
            commands = contents.commands(archive) if with_commands else []
        names = [*modules.outermost, *commands, *modules.inner_extensions]
        subjects = (f"{name}={files[name]}" if name in files else name for name in names)
        return cls(
            wheel.pin.sha256,
            tuple(subjects) if modules.outermost else (),
            frozenset(map(contents.top_level_name, archive.names)),
            contents.runs_at_start(archive.names),
        )


def standby_for(ctx: BuildContext, packages: Collection[str]) -> Standby:
    """Return what `try_imports` can use for one wheel that needs only these Debian `packages`."""
    return Standby(ctx, sorted(packages), _command(1, ()), _limits(ctx))


def _command(jobs: int, subjects: Sequence[str]) -> Command:
    argv = [PYTHON, f"{GUEST_CODE}/imports.py", str(jobs), *subjects]
    return Command(argv, HOME, _WATCH_THE_LOADER)


def _limits(ctx: BuildContext) -> Limits:
    return limits_for(ctx.settings, seconds=_SECONDS, subject="It")


def import_in(standby: Standby, installation: Installation, only: Distribution) -> list[Trial]:
    """Import a distribution in a Python that has started without it, if that is the same."""
    if only.runs_at_start or not only.subjects:
        return []
    output = standby.output_in(installation, only.subjects)
    return [_read(output, "", 0)] if output else []


def import_each(
    ctx: BuildContext,
    installation: Installation,
    distributions: Sequence[Distribution],
    emit: Emit,
) -> list[Trial]:
    """Import each distribution in a process of its own.

    Starting Python under QEMU takes longer than most imports, so those are forks of one. Any that
    is not clean there gets a sandbox of its own, so that its failure or hang is no other's.
    """
    limits, memory = _limits(ctx), ctx.settings.memory or MEMORY_PER_JOB
    jobs = max(1, min(ctx.settings.job_count, machine_memory() // memory))
    trials = {number: Trial() for number, each in enumerate(distributions) if not each.subjects}
    shared = [number for number in range(len(distributions)) if number not in trials]
    step = f"Importing {len(distributions)} distribution{'s' * (len(distributions) > 1)}"
    stop = threading.Event()

    def run(some: Sequence[Distribution], piped: Piped) -> int | BuildFailure:
        subjects = [word for each in some for word in ("--", *each.subjects)][1:]
        try:
            return installation.run(_command(jobs, subjects), piped)
        except BuildFailure as failure:
            return failure

    def import_alone(number: int) -> Trial:
        if stop.is_set():
            return Trial()
        own, output = distributions[number], deque[str](maxlen=MOST_LINES)
        cancel = stop if left[1:] else ctx.cancel or stop
        ending = run([own], Piped(output.extend, limits, cancel))
        return _read(output, own.subjects[0].partition("=")[0], ending)

    def take(number: int, trial: Trial) -> None:
        trials[number] = trial
        emit(Progress(step, len(trials), len(distributions)))

    def import_in_forks(numbers: Sequence[int]) -> list[int]:
        """Take the clean imports. Return those that did not end, as when time ran out."""
        of_a_fork, unended = deque[str](maxlen=MOST_LINES), dict(enumerate(numbers))

        def read(lines: Iterable[str]) -> None:
            for line in lines:
                of_a_fork.append(line)
                if (ended := _FORK_ENDED.fullmatch(line)) and int(ended[1]) in unended:
                    number, trial = unended.pop(int(ended[1])), _read(of_a_fork, "", 0)
                    of_a_fork.clear()
                    if trial.is_clean:
                        take(number, trial)

        run([distributions[number] for number in numbers], Piped(read, limits, ctx.cancel))
        return list(unended.values())

    emit(Progress(step, 0, len(distributions)))
    while shared[1:] and (unended := import_in_forks(shared)) != shared:
        shared = unended[jobs:]  # The first were running, and may be to blame.
    left = [number for number in range(len(distributions)) if number not in trials]
    with ThreadPoolExecutor(jobs) as pool:
        try:
            for number, trial in zip(left, pool.map(import_alone, left), strict=True):
                take(number, trial)
        finally:
            stop.set()
    return [trials[number] for number in range(len(distributions))]


def _read(output: Iterable[str], current: str, ending: int | BuildFailure) -> Trial:
    """Read what the guest's `imports.py` wrote. `current` is the first thing that it imports."""
    said = {word: list[str]() for word in ("importing", "sought", "opened", "loaded", "used")}
    failures, unloadable, probed, blames_numpy = {}, {}, False, False
    for line in output:
        blames_numpy |= bool(_OTHER_NUMPY.search(line))
        match line.split("\t"):
            case ["importing", current]:
                blames_numpy = False
                said["importing"].append(current)
            case ["unimportable", name, exception, message, missing]:
                failures[name] = ImportFailure(name, exception, message, missing, 0, blames_numpy)
            case ["unloadable", path, reason]:
                unloadable[path] = reason
            case ["probed"]:
                probed = True
            case [word, name] if word in said:
                said[word].append(name)
    if isinstance(ending, BuildFailure):
        if ending.cause is Cause.HOST:
            raise ending
        failures[current] = ImportFailure(current, "", ending.message)
    elif ending:
        words = f"It ended the interpreter (status {ending})"
        failures[current] = ImportFailure(current, "", words, signal=max(0, -ending))
    for failure in failures.values():
        if failure.signal == 9 or _SCARCITY.search(f"{failure.exception} {failure.message}"):
            message = f"Importing {failure.subject:.100} ran out of memory or disk."
            raise BuildFailure(Cause.HOST, message, hint="Free some, and try again.")
    return Trial(
        imported=tuple(name for name in said["importing"] if name and name not in failures),
        failures=tuple(failure for failure in failures.values() if failure.subject),
        unloadable=unloadable,
        probed_hardware=probed,
        timed_out=isinstance(ending, BuildFailure),
        sought=(*said["sought"], *(name for name in said["opened"] if ".so" in name)),
        loaded=tuple(said["loaded"]),
        used=tuple(" ".join(said["used"]).split()),
    )
