"""Chooses the wheels that meet a build's requirements."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.environment.plan import Needs
from builder.environment.venv import PinnedWheel
from builder.events import Emit
from builder.index.candidate import Candidate
from builder.index.finder import Finder
from builder.index.urls import is_local
from builder.records.model import BuildRequirement, Record, Repair, Stage
from builder.records.recipe import Recipe
from builder.resolve.resolver import Resolved, resolve
from builder.targets.debian.locks import Locks, upstream_version

# Distributions that only wrap a program, and the Debian package that has the program itself.
_WRAPPERS = {"cmake": "cmake", "ninja": "ninja-build", "patchelf": "patchelf", "swig": "swig"}


class BuildDeps(Protocol):
    """Where build requirements come from: the resolver, or a record."""

    def __call__(
        self, requirements: Sequence[Requirement], installed: Sequence[PinnedWheel], stage: Stage
    ) -> list[PinnedWheel] | Needs:
        """Return the wheels to add to `installed`, so that all of `requirements` hold."""


class _TakeFromDebian(Exception):
    """Carries `needs` out through the resolver."""

    def __init__(self, needs: Needs) -> None:
        self.needs = needs


class ResolvedDeps:
    """Resolves build requirements on the indexes, and has `build` make those with no wheel.

    With `locks`, a Debian program may stand in for a wrapper that has no wheel.
    """

    def __init__(
        self,
        finder: Finder,
        recipe: Recipe,
        *,
        build: Callable[[Candidate], tuple[Record, Path]],
        locks: Locks | None,
        emit: Emit,
    ) -> None:
        self._finder = finder
        self._recipe = recipe
        self._build = build
        self._locks = locks
        self._emit = emit
        self._resolved: list[Resolved] = []
        self._built: dict[str, tuple[Record, str]] = {}

    def __call__(
        self, requirements: Sequence[Requirement], installed: Sequence[PinnedWheel], stage: Stage
    ) -> list[PinnedWheel] | Needs:
        constraints = [Requirement(text) for text in self._recipe.build_constraints]
        if not installed:  # The attempt may have begun again.
            self._resolved = []
        if requirements:
            self._finder.announce(self._emit)
        try:
            self._resolved = resolve(
                requirements,
                finder=self._finder,
                build=lambda candidate: self._wheel_for(candidate, [*requirements, *constraints]),
                constraints=constraints,
                installed=self._resolved,
                as_of=self._recipe.build_requires_as_of,
                provided=self._recipe.from_debian,
                local_files=False,
                emit=self._emit,
            )
        except _TakeFromDebian as found:
            return found.needs
        have = {wheel.pin.name: wheel.pin.sha256 for wheel in installed}
        if any(have.get(r.candidate.name, r.path.name) != r.path.name for r in self._resolved):
            # The backend wants another version of something that it has already run with.
            return Needs(Recipe(build_requires=tuple(map(str, requirements))))
        return [self._pinned(r, stage) for r in self._resolved if r.candidate.name not in have]

    def _wheel_for(self, candidate: Candidate, wanted: Sequence[Requirement]) -> Path:
        self._prefer_debian(candidate.name, wanted)
        record, path = self._build(candidate)
        assert record.wheel
        self._built[path.name] = record, record.wheel.filename
        return path

    def _prefer_debian(self, name: str, wanted: Sequence[Requirement]) -> None:
        if not self._locks or name not in _WRAPPERS:
            return
        package = self._locks.newest([_WRAPPERS[name]])
        version = upstream_version(package)
        limits = [each.specifier for each in wanted if canonicalize_name(each.name) == name]
        if package and all(version in limit for limit in limits):
            recipe = Recipe(apt=(package.name,), from_debian=(name,))
            problem = f"{name} has no wheel for the target, and only wraps a program."
            remedy = f"Debian's {package.name} {version}"
            repair = Repair(kind="debian-program", problem=problem, remedy=remedy, recipe=recipe)
            raise _TakeFromDebian(Needs(recipe, repair))

    def _pinned(self, resolved: Resolved, stage: Stage) -> PinnedWheel:
        candidate = resolved.candidate
        record, filename = self._built.get(resolved.path.name, (None, candidate.filename))
        pin = BuildRequirement(
            name=candidate.name,
            version=(record and record.version) or str(candidate.version),
            sha256=resolved.path.name,
            filename=filename,
            url=None if record or is_local(candidate.url) else candidate.url,
            stage=stage,
            record=record,
        )
        return PinnedWheel(pin, resolved.path)
