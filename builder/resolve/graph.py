"""Who requires what, among distributions that have been chosen."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.platforms import Platform

RequirementsOf = Callable[[str], Iterable[Requirement]]
"""Gives a project's `Requires-Dist` lines, or none if there is no such distribution."""


@dataclass(frozen=True)
class Edge:
    """A requirement whose marker holds."""

    asker: str
    requirement: Requirement
    """Without its marker."""
    machine: str | None = None
    """What `uname -m` says where it is required, unless that is the target's own machine."""

    @property
    def project(self) -> str:
        return canonicalize_name(self.requirement.name)


def kernels_of(platform: Platform) -> list[Platform]:
    """List the platform as each kernel shows it. A 32-bit system may run on a 64-bit kernel."""
    machines = [platform.machine, *platform.hardware.newer_kernels]
    return [msgspec.structs.replace(platform, machine=machine) for machine in machines]


def edges(
    roots: Mapping[str, Iterable[str]], platform: Platform, requirements_of: RequirementsOf
) -> Iterator[Edge]:
    """Follow the `roots`, each with its extras, to all that they require under any kernel.

    An edge is yielded before its project is looked up, so the caller may choose a release then.
    """
    seen: set[tuple[str, Requirement]] = set()
    for kernel in kernels_of(platform):
        machine = None if kernel == platform else kernel.machine
        for asker, requirement in _follow(roots, kernel.markers(), requirements_of):
            if (asker, requirement) not in seen:
                seen.add((asker, requirement))
                yield Edge(asker, requirement, machine)


def _follow(
    roots: Mapping[str, Iterable[str]], markers: Mapping[str, str], requirements_of: RequirementsOf
) -> Iterator[tuple[str, Requirement]]:
    wanted = [(name, extra) for name, extras in roots.items() for extra in ("", *sorted(extras))]
    seen = set(wanted)
    for name, extra in wanted:
        for requirement in requirements_of(name):
            if _holds(requirement, {**markers, "extra": extra}):
                plain = Requirement(str(requirement))
                plain.marker = None
                yield name, plain
                more = {(canonicalize_name(plain.name), each) for each in ("", *plain.extras)}
                wanted += sorted(more - seen)
                seen |= more


def _holds(requirement: Requirement, markers: Mapping[str, str]) -> bool:
    try:
        return not requirement.marker or requirement.marker.evaluate(markers)
    except (KeyError, ValueError):  # No installer can evaluate it.
        return False
