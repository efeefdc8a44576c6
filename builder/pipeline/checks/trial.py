"""Installs wheels as on a board, and tries each import whose result is not yet known."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from builder.boards import Board
from builder.cache.store import Cache, digest
from builder.environment.runtime import install
from builder.environment.venv import PinnedWheel
from builder.events import Emit, Progress
from builder.pipeline.checks.import_runner import (
    Distribution,
    ImportFailure,
    Trial,
    import_each,
    import_in,
)
from builder.pipeline.checks.standby import Standby
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import packages_with
from builder.sandbox.virtual_machine import Kernel
from builder.sandbox.watch import limits_for
from builder.targets.debian.locks import Packages
from builder.version import __version__
from builder.wheels import contents
from builder.wheels.opened import Opened

_FORMAT = 5
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class _CleanImports:
    """Keeps each clean import for as long as the wheels that it read from stay the same."""

    cache: Cache
    circumstances: str
    installed: Sequence[Distribution]

    def load(self, distribution: Distribution) -> Trial | None:
        known = self.cache.load("imports", self._key(distribution), tuple[Trial, list[str]])
        return known[0] if known and known[1] == self._wheels_in(known[0]) else None

    def save(self, distribution: Distribution, trial: Trial) -> None:
        if trial.is_clean:
            self.cache.save("imports", self._key(distribution), (trial, self._wheels_in(trial)))

    @cached_property
    def _names(self) -> str:
        """A digest of the top-level names, since an import may look for one and do without it."""
        return digest(sorted({name for each in self.installed for name in each.top_level}))

    def _key(self, distribution: Distribution) -> str:
        return digest(self.circumstances, self._names, distribution.sha256, distribution.subjects)

    def _wheels_in(self, trial: Trial) -> list[str]:
        used = set(map(contents.top_level_name, trial.used))
        return [
            each.sha256
            for each in self.installed
            if each.runs_at_start or "*" in used or used & each.top_level
        ]


def try_imports(
    ctx: BuildContext,
    wheels: Sequence[PinnedWheel],
    packages: Collection[str],
    emit: Emit,
    *,
    commands_of: Collection[str],
    board: Board | None = None,
    sees_system: bool = False,
    standby: Standby | None = None,
) -> list[Trial]:
    """Import each wheel, with all installed. Raise if this machine keeps that from telling.

    When an import looks for a library that Debian has, it is made again with that library.
    """
    preparer, pins = ctx.preparer, [(each.pin.filename, each.pin.sha256) for each in wheels]
    present = {*packages}
    lock = preparer.runtime_lock(sorted(present), emit)
    kernel = ctx.kernels.kernel(board, emit) if board else None
    key = digest(_circumstances(ctx, lock, kernel, sees_system), pins, sorted(commands_of))
    if _may_reuse(ctx, lock) and (known := ctx.cache.load("imports", key, list[Trial])):
        return known
    installed = [
        Distribution.of(each, ctx.settings, with_commands=each.pin.name in commands_of)
        for each in wheels
    ]
    trials, pending = [Trial()] * len(wheels), list(range(len(wheels)))
    for _ in range(_MOST_ROUNDS):
        root = preparer.runtime_root(sorted(present), emit)
        kept = _CleanImports(
            ctx.cache, _circumstances(ctx, root.lock, kernel, sees_system), installed
        )
        may_reuse = _may_reuse(ctx, root.lock)
        tried = {at: trial for at in pending if may_reuse and (trial := kept.load(installed[at]))}
        if untried := [at for at in pending if at not in tried]:
            emit(Progress("Installing the wheels in the target"))
            with install(
                wheels, root, preparer.roots, ctx.settings, sees_system=sees_system
            ) as installation:
                installation = installation.on(board, ctx.kernels, emit)
                some = [installed[at] for at in untried]
                fresh = standby and import_in(standby, installation, *some)
                fresh = fresh or import_each(ctx, installation, some, emit)
            for at, trial in zip(untried, fresh, strict=True):
                kept.save(installed[at], tried.setdefault(at, trial))
        wanted = {each.name for each in root.lock}
        for at, trial in tried.items():
            missed = Opened.named_by(trial.sought if root.lock else ()).without(trial.loaded)
            added = [name for name in packages_with(missed, preparer, emit) if name not in wanted]
            trials[at] = msgspec.structs.replace(trial, packages=(*trials[at].packages, *added))
        if not (new := {name for trial in trials for name in trial.packages} - present):
            break
        present |= new
        pending = [at for at in pending if trials[at].failures or new & {*trials[at].packages}]
    if not any(trial.timed_out for trial in trials):
        ctx.cache.save("imports", key, trials)
    return trials


def try_system_modules(
    ctx: BuildContext,
    modules: Sequence[str],
    wheels: Sequence[PinnedWheel],
    packages: Sequence[str],
    emit: Emit,
) -> dict[str, ImportFailure]:
    """Import some modules of Debian's `packages` with the wheels installed. Return the failures."""
    if not modules:
        return {}
    root, roots = ctx.preparer.runtime_root(packages, emit), ctx.preparer.roots
    circumstances = _circumstances(ctx, root.lock, None, sees_system=True)
    key = digest(circumstances, modules, [w.pin.sha256 for w in wheels])
    trials = ctx.cache.load("imports", key, list[Trial]) if _may_reuse(ctx, root.lock) else None
    if not trials:
        each_alone = [Distribution("", (name,), frozenset(), False) for name in modules]
        with install(wheels, root, roots, ctx.settings, sees_system=True) as installation:
            trials = import_each(ctx, installation, each_alone, emit)
        if not any(trial.timed_out for trial in trials):
            ctx.cache.save("imports", key, trials)
    return {name: t.failures[0] for name, t in zip(modules, trials, strict=True) if t.failures}


def _circumstances(
    ctx: BuildContext, lock: Packages, kernel: Kernel | None, sees_system: bool
) -> str:
    """Return a digest of all that an import depends on, but for the wheels."""
    limits, booted = limits_for(ctx.settings), kernel and (kernel.board, kernel.packages)
    system = ctx.target, lock, sees_system, booted
    return digest(_FORMAT, __version__, system, limits, ctx.settings.engine)


def _may_reuse(ctx: BuildContext, lock: Packages) -> bool:
    """A root with no lock is this machine's own system, which may have changed."""
    return bool(lock) and not ctx.settings.rebuild
