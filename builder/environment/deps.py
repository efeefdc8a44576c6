"""Chooses the wheels that meet a build's requirements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.environment.plan import BuildPlan, Retry
from builder.environment.venv import PinnedWheel
from builder.events import Emit
from builder.index.candidate import Candidate
from builder.index.finder import Finder, combined_specifier
from builder.index.urls import is_local
from builder.records.model import BuildRequirement, Repair, Stage
from builder.records.recipe import Recipe
from builder.resolve.resolver import Resolved, resolve
from builder.targets.debian.locks import Locks, upstream_version
from builder.util.url_secrets import without_secrets

# Distributions that only wrap a program, and the Debian package that has the program itself.
_WRAPPERS = {"cmake": "cmake", "ninja": "ninja-build", "patchelf": "patchelf", "swig": "swig"}


class BuildDeps(Protocol):
    """Where build requirements come from: the resolver, or a record."""

    def __call__(
        self, requirements: Sequence[Requirement], installed: Sequence[PinnedWheel], stage: Stage
    ) -> list[PinnedWheel] | Retry:
        """Return the wheels to add to `installed`, so that all of `requirements` hold."""


@dataclass
class _FromDebian:
    """The build requirements that a Debian program stands in for, found as the resolver asks."""

    recipe: Recipe
    wanted: Sequence[Requirement]
    finder: Finder
    locks: Locks | None
    repairs: dict[object, Repair | None] = field(default_factory=dict)

    def __contains__(self, name: object) -> bool:
        if name in {*map(canonicalize_name, self.recipe.from_debian)}:
            return True
        if name in _WRAPPERS and name not in self.repairs:
            self.repairs[name] = self._repair_for(str(name))
        return bool(self.repairs.get(name))

    def _repair_for(self, name: str) -> Repair | None:
        limits = combined_specifier(r for r in self.wanted if canonicalize_name(r.name) == name)
        if not self.locks or any(each.is_wheel for each in self.finder.candidates(name, limits)):
            return None
        package = self.locks.newest([_WRAPPERS[name]])
        if not package or (version := upstream_version(package)) not in limits:
            return None
        return Repair(
            kind="debian-program",
            problem=f"{name} has no wheel for the target, and only wraps a program.",
            remedy=f"Debian's {package.name} {version}",
            recipe=Recipe(apt=(package.name,), from_debian=(name,)),
        )


class ResolvedDeps:
    """Resolves build requirements on the indexes, and has `build` make those with no wheel.

    With `locks`, a Debian program may stand in for a wrapper that has no wheel.
    """

    def __init__(
        self,
        finder: Finder,
        plan: BuildPlan,
        *,
        build: Callable[[Candidate], PinnedWheel],
        locks: Locks | None,
        emit: Emit,
    ) -> None:
        self._finder = finder
        self._plan = plan
        self._build = build
        self._locks = locks
        self._emit = emit
        self._resolved: list[Resolved] = []
        self._built: dict[str, BuildRequirement] = {}

    def __call__(
        self, requirements: Sequence[Requirement], installed: Sequence[PinnedWheel], stage: Stage
    ) -> list[PinnedWheel] | Retry:
        plan, recipe = self._plan, self._plan.recipe
        constraints = [Requirement(text) for text in recipe.build_constraints]
        if requirements:
            self._finder.announce(self._emit)
        debian = _FromDebian(recipe, [*requirements, *constraints], self._finder, self._locks)
        self._resolved = resolve(
            requirements,
            finder=self._finder,
            build=self._wheel_for,
            constraints=constraints,
            installed=self._resolved if installed else (),
            as_of=recipe.build_requires_as_of,
            provided=debian,
            local_files=False,
            emit=self._emit,
        )
        if repair := next(filter(None, debian.repairs.values()), None):
            return Retry.adding(plan, repair.recipe, repair)
        have = {wheel.pin.name: wheel.pin.sha256 for wheel in installed}
        if any(have.get(r.candidate.name, r.path.name) != r.path.name for r in self._resolved):
            # The backend wants another version of something that it has already run with.
            return Retry.adding(plan, Recipe(build_requires=tuple(map(str, requirements))))
        return [self._pinned(r, stage) for r in self._resolved if r.candidate.name not in have]

    def _wheel_for(self, candidate: Candidate) -> Path:
        built = self._build(candidate)
        self._built[built.pin.sha256] = built.pin
        return built.wheel

    def _pinned(self, resolved: Resolved, stage: Stage) -> PinnedWheel:
        candidate = resolved.candidate
        pin = self._built.get(resolved.path.name) or BuildRequirement(
            name=candidate.name,
            version=str(candidate.version),
            sha256=resolved.path.name,
            filename=candidate.filename,
            url=None if is_local(candidate.url) else without_secrets(candidate.url),
        )
        return PinnedWheel(msgspec.structs.replace(pin, stage=stage), resolved.path)
