"""What the wheels of a wheelhouse require, and do not find in it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.index.metadata import Metadata
from builder.index.repositories import is_private
from builder.index.urls import shown
from builder.resolve.entries import Entry
from builder.tree.request import NOT_NAMED, Request, kernels_of, project_of


@dataclass(frozen=True)
class Unmet:
    asker: str
    requirement: Requirement
    """Without its marker."""
    held: Metadata | None
    """Of another version of the project."""
    machine: str | None
    """What `uname -m` says where it is required, unless that is the target's own machine."""

    def __str__(self) -> str:
        where = f" where the kernel says {self.machine}" if self.machine else ""
        held = f"holds {self.held.name} {self.held.version}" if self.held else "lacks it"
        return f"It requires {shown(str(self.requirement)):.200}{where}; the wheelhouse {held}."


def unmet_requirements(metadata: Mapping[str, Metadata], request: Request) -> list[Unmet]:
    """Check every project's requirements, as `pip check` would under each kernel of the target."""
    unmet: dict[tuple[str, Requirement], Unmet] = {}
    for platform in kernels_of(request.target.platform):
        machine = None if platform == request.target.platform else platform.machine
        for asker, requirement in _requirements(metadata, request, platform.markers()):
            held = metadata.get(canonicalize_name(requirement.name))
            if not (held and requirement.specifier.contains(held.version, prereleases=True)):
                unmet.setdefault((asker, requirement), Unmet(asker, requirement, held, machine))
    return list(unmet.values())


def for_other_kernels(
    metadata: Mapping[str, Metadata], request: Request, tried: Collection[str]
) -> list[Entry]:
    """List what is lacking only where a 32-bit system runs on a 64-bit kernel.

    A locked project gets nothing that its lock does not have.
    """
    entries = []
    for unmet in unmet_requirements(metadata, request):
        project = canonicalize_name(unmet.requirement.name)
        if not unmet.machine or unmet.held or project in tried:
            continue
        if project in request.for_other_kernels:
            entries.append(request.for_other_kernels[project])
        elif unmet.asker not in request.locked and not is_private(unmet.requirement.url or ""):
            entries.append(Entry(unmet.requirement, NOT_NAMED))
    return entries


def _requirements(
    metadata: Mapping[str, Metadata], request: Request, markers: Mapping[str, str]
) -> Iterator[tuple[str, Requirement]]:
    """Yield what each project requires, alone and for the extras that are asked of it."""
    wanted = [(name, "") for name in metadata]
    wanted += ((project_of(e), extra) for e in request.entries for extra in sorted(e.extras))
    seen = set(wanted)
    for name, extra in wanted:
        for each in metadata[name].requirements or () if name in metadata else ():
            with suppress(KeyError, ValueError):  # A marker that no installer can evaluate.
                if not each.marker or each.marker.evaluate({**markers, "extra": extra}):
                    plain = Requirement(str(each))
                    plain.marker = None
                    yield name, plain
                    more = {(canonicalize_name(each.name), extra) for extra in each.extras}
                    wanted += sorted(more - seen)
                    seen |= more
