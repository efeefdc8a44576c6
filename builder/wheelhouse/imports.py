"""The last check: the whole set is installed as on the board, and each distribution imported."""

import errno
import os
import re
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from builder.cache.store import digest
from builder.environment.runtime import RuntimeEnvironment
from builder.environment.venv import PYTHON, PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.index.candidate import Candidate
from builder.pipeline.context import BuildContext
from builder.records.model import BuildRequirement, BuildWarning
from builder.records.wheelhouse import Member, Wheelhouse
from builder.sandbox.protocol import GUEST_CODE, HOME, Command, Mount
from builder.sandbox.watch import limits_for
from builder.targets.configure import VENV
from builder.tree.schedule import Capacity
from builder.util.memory import machine_memory
from builder.version import __version__
from builder.wheels.archive import open_wheel
from builder.wheels.inspection import compiled_modules

_FORMAT = 2
_SECONDS = 300
_MOST_MODULES = 200
_MOST_NAMED = 3
_MODULE = re.compile(r"(?:[^/]+\.data/(?:plat|pure)lib/)?((?:\w+/)*\w+)\.py")
_NOT_THE_LIBRARY = re.compile(
    r"(^|\.)(tests?|testing|conftest|__main__)(\.|$)|^(docs?|examples?|benchmarks?|setup)(\.|$)"
)
_SCARCITY = re.compile(
    "|".join(["MemoryError", *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM))])
)
_OTHER_NUMPY = re.compile(
    r"numpy\.\w+ size changed|compiled using NumPy|compiled against (API|ABI|NumPy C-API) version"
    r"|numpy\._?core\.\w+ failed to import"
)


class _Outcome(msgspec.Struct, frozen=True):
    problems: tuple[str, ...] = ()
    blames_numpy: bool = False
    is_certain: bool = True
    """False if this machine may be the cause, by its disk, its memory or its speed."""


def check_imports(
    house: Wheelhouse, ctx: BuildContext, emit: Emit
) -> list[tuple[Member, BuildWarning]]:
    """A warning for each member that does not import. The same set is checked only once."""
    wheels = pinned_wheels(house, ctx)
    outcomes = _outcomes(wheels, house.apt_dependencies, ctx, emit) if wheels else []
    return [
        (member, _warning(member, outcome, house))
        for member, outcome in zip(house.members, outcomes, strict=True)
        if outcome.problems
    ]


def imports_alone(
    candidate: Candidate, wheel: Path, packages: Sequence[str], ctx: BuildContext, emit: Emit
) -> bool:
    """Say whether a wheel, with no other beside it, imports on the target's emulated CPU."""
    pinned = _pinned(candidate.name, str(candidate.version), candidate.filename, wheel)
    with open_wheel(wheel, candidate.filename, ctx.settings) as archive:
        outermost, _ = modules_to_import(archive.names)
    # A real CPU may be newer than the target's, and would prove nothing.
    if not (outermost and ctx.preparer.engine.emulated):
        return False
    return not _outcomes([pinned], packages, ctx, emit)[0].problems


def pinned_wheels(house: Wheelhouse, ctx: BuildContext) -> list[PinnedWheel]:
    """List the members' wheels, ready to be installed."""
    return [
        _pinned(
            member.name,
            member.version,
            member.wheel.filename,
            ctx.cache.file(member.wheel.sha256)
            or ctx.cache.add_file(house.folder / member.wheel.filename),
        )
        for member in house.members
    ]


def modules_to_import(names: Collection[str]) -> tuple[list[str], list[str]]:
    """A wheel's outermost modules, below any namespace packages, and its other extensions."""
    matches = filter(None, map(_MODULE.fullmatch, names))
    compiled = compiled_modules(names)
    modules = compiled | {m[1].removesuffix("/__init__").replace("/", ".") for m in matches}
    wanted = sorted(name for name in modules if not _NOT_THE_LIBRARY.search(name))
    outermost = [name for name in wanted if modules.isdisjoint(_parents(name))]
    # Extensions show most faults, and a package may import its own only when they are used.
    inner = [name for name in wanted if name in compiled and name not in outermost]
    return outermost[:_MOST_MODULES], inner[:_MOST_MODULES]


def _parents(module: str) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        yield module


def _pinned(name: str, version: str, filename: str, cached: Path) -> PinnedWheel:
    pin = BuildRequirement(
        name=name, version=version, sha256=cached.name, filename=filename, url=None
    )
    return PinnedWheel(pin, cached)


def _outcomes(
    wheels: Sequence[PinnedWheel], packages: Sequence[str], ctx: BuildContext, emit: Emit
) -> list[_Outcome]:
    lock = ctx.preparer.locks.runtime(ctx.preparer.locks.current(emit), packages)
    pins, engine = [wheel.pin for wheel in wheels], ctx.settings.engine
    key = digest(_FORMAT, __version__, ctx.target, lock, pins, limits_for(ctx.settings), engine)
    if known := ctx.cache.load("imports", key, list[_Outcome]):
        return known
    root = ctx.preparer.runtime_root(packages, emit)
    runtime = RuntimeEnvironment(root, ctx.preparer.roots, ctx.settings)
    outcomes: list[_Outcome] = []
    stop = threading.Event()
    emit(Progress("Installing the wheels in the target"))
    with (
        ctx.cache.scratch("imports") as folder,
        ThreadPoolExecutor(Capacity.of(ctx.settings, machine_memory()).builds) as pool,
    ):
        runtime.install(wheels, folder)
        try:
            for outcome in pool.map(lambda w: _import(w, runtime, folder, stop), wheels):
                outcomes.append(outcome)
                emit(Progress("Importing each distribution", len(outcomes), len(wheels)))
        finally:
            stop.set()
    if all(outcome.is_certain for outcome in outcomes):
        ctx.cache.save("imports", key, outcomes)
    return outcomes


def _import(
    wheel: PinnedWheel, runtime: RuntimeEnvironment, venv: Path, stop: threading.Event
) -> _Outcome:
    """Import one distribution in a sandbox of its own, so that its crash or hang is no other's."""
    with open_wheel(wheel.wheel, wheel.pin.filename, runtime.settings) as archive:
        outermost, inner = modules_to_import(archive.names)
    if stop.is_set() or not outermost:
        return _Outcome()
    command = Command([PYTHON, f"{GUEST_CODE}/imports.py", *outermost, "--", *inner], HOME)
    output: deque[str] = deque(maxlen=1000)
    ending = None
    with runtime.open_sandbox([Mount(venv, VENV)], stop, _SECONDS) as sandbox:
        sandbox.wait_until_ready()
        try:
            if status := sandbox.run(command, output.extend):
                ending = f"it ended the interpreter (status {status})"
        except BuildFailure as failure:
            if failure.cause is Cause.HOST:
                raise
            ending = failure.message.replace("The build", "it")
    return _read(output, outermost[0], ending)


def _read(output: Iterable[str], module: str, ending: str | None) -> _Outcome:
    problems, blames_numpy, is_certain = {}, False, not ending
    for line in output:
        blames_numpy |= bool(_OTHER_NUMPY.search(line))
        is_certain &= not _SCARCITY.search(line)
        match line.split("\t", 2):
            case ["importing", name]:
                module = name
            case ["unimportable", name, reason]:
                problems[name] = reason
    if ending:
        problems[module] = ending
    texts = (
        f"import {name:.100} fails: {why.rstrip('.!'):.300}." for name, why in problems.items()
    )
    return _Outcome(tuple(texts), blames_numpy, is_certain or not problems)


def _warning(member: Member, outcome: _Outcome, house: Wheelhouse) -> BuildWarning:
    sentences = list(outcome.problems[:_MOST_NAMED])
    if more := len(outcome.problems) - len(sentences):
        sentences.append(f"So do {more} more.")
    held = next((other.version for other in house.members if other.name == "numpy"), None)
    if not (outcome.blames_numpy and held):
        return BuildWarning("import", " ".join(sentences))
    pins = member.record.build_requirements if member.record else ()
    used = next((f"NumPy {pin.version}" for pin in pins if pin.name == "numpy"), "another NumPy")
    source = "" if member.record else f"--no-binary {member.name} and "
    sentences.append(
        f"It was compiled for {used}, and the wheelhouse holds {held}. Constrain numpy with -c,"
        f" or build it with {source}a --build-constraint file that says numpy=={held}."
    )
    return BuildWarning("numpy", " ".join(sentences))
