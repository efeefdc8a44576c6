"""Installs wheels as on a board, imports each, and reports what happened."""

import errno
import os
import re
import threading
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from builder.cache.store import digest
from builder.environment.runtime import Installation, Piped, install
from builder.environment.venv import PYTHON, PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import packages_with
from builder.sandbox.protocol import GUEST_CODE, HOME, Command
from builder.sandbox.watch import limits_for
from builder.util.memory import MEMORY_PER_JOB, machine_memory
from builder.version import __version__
from builder.wheels import contents
from builder.wheels.archive import open_wheel
from builder.wheels.opened import Opened

_FORMAT = 3
_SECONDS = 300
_MOST_ROUNDS = 8
_MOST_LINES = 5000
_WATCH_THE_LOADER = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": "/tmp/.loader"}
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


def try_imports(
    ctx: BuildContext,
    wheels: Sequence[PinnedWheel],
    packages: Collection[str],
    emit: Emit,
    *,
    commands_of: Collection[str],
) -> list[Trial]:
    """Import each wheel, with all installed. Raise if this machine keeps that from telling.

    When an import looks for a library that Debian has, it is made again with that library.
    """
    preparer, pins = ctx.preparer, [(each.pin.filename, each.pin.sha256) for each in wheels]
    present = {*packages}
    root = preparer.runtime_root(sorted(present), emit)
    circumstances = ctx.target, root.lock, limits_for(ctx.settings), ctx.settings.engine
    key = digest(_FORMAT, __version__, circumstances, pins, sorted(commands_of))
    if (
        root.lock
        and not ctx.settings.rebuild
        and (known := ctx.cache.load("imports", key, list[Trial]))
    ):
        return known
    trials, pending = [Trial()] * len(wheels), list(range(len(wheels)))
    for _ in range(_MOST_ROUNDS):
        emit(Progress("Installing the wheels in the target"))
        with install(wheels, root, preparer.roots, ctx.settings) as installation:
            tried = _import_each(ctx, installation, [wheels[i] for i in pending], commands_of, emit)
        wanted = {each.name for each in root.lock}
        for at, trial in zip(pending, tried, strict=True):
            missed = Opened.named_by(trial.sought if root.lock else ()).without(trial.loaded)
            added = [name for name in packages_with(missed, preparer, emit) if name not in wanted]
            trials[at] = msgspec.structs.replace(trial, packages=(*trials[at].packages, *added))
        if not (new := {name for trial in trials for name in trial.packages} - present):
            break
        present |= new
        pending = [at for at in pending if trials[at].failures or new & {*trials[at].packages}]
        root = preparer.runtime_root(sorted(present), emit)
    if not any(trial.timed_out for trial in trials):
        ctx.cache.save("imports", key, trials)
    return trials


def _import_each(
    ctx: BuildContext,
    installation: Installation,
    wheels: Sequence[PinnedWheel],
    commands_of: Collection[str],
    emit: Emit,
) -> list[Trial]:
    """Give each wheel a sandbox of its own, so that its crash or hang is no other's."""
    limits = limits_for(ctx.settings, seconds=_SECONDS, subject="It")
    stop = threading.Event()

    def import_one(wheel: PinnedWheel) -> Trial:
        with open_wheel(wheel.wheel, wheel.pin.filename, ctx.settings) as archive:
            modules = contents.importable(archive.name, archive.names)
            files = contents.compiled_modules(archive.names)
            commands = contents.commands(archive) if wheel.pin.name in commands_of else []
        names = [*modules.outermost, *commands, *modules.inner_extensions]
        if stop.is_set() or not modules.outermost:
            return Trial()
        argv = [f"{name}={files[name]}" if name in files else name for name in names]
        command = Command([PYTHON, f"{GUEST_CODE}/imports.py", *argv], HOME, _WATCH_THE_LOADER)
        output = deque[str](maxlen=_MOST_LINES)
        ending: int | BuildFailure
        try:
            cancel = stop if wheels[1:] else ctx.cancel or stop
            ending = installation.run(command, Piped(output.extend, limits, cancel))
        except BuildFailure as failure:
            ending = failure
        return _read(output, names[0], ending)

    trials: list[Trial] = []
    workers = min(
        ctx.settings.job_count, machine_memory() // (ctx.settings.memory or MEMORY_PER_JOB)
    )
    with ThreadPoolExecutor(max(1, workers)) as pool:
        try:
            for trial in pool.map(import_one, wheels):
                trials.append(trial)
                emit(Progress("Importing each distribution", len(trials), len(wheels)))
        finally:
            stop.set()
    return trials


def _read(output: Iterable[str], current: str, ending: int | BuildFailure) -> Trial:
    """Read what the guest's `imports.py` wrote. `current` is the first thing that it imports."""
    said: dict[str, list[str]] = {"importing": [], "sought": [], "opened": [], "loaded": []}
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
    )
