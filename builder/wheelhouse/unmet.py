"""What the wheels of a wheelhouse require, and do not find in it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.index.metadata import BadMetadata, Metadata, metadata_of_wheel
from builder.index.urls import shown
from builder.wheelhouse.model import Member, Wheelhouse
from builder.wheelhouse.request import Request, kernels_of, project_of


@dataclass(frozen=True)
class Unmet:
    asker: Member
    requirement: Requirement
    """Without its marker."""
    held: Member | None
    """Another version of the project."""
    machine: str | None
    """What `uname -m` says where it is required, unless that is the target's own machine."""

    @property
    def project(self) -> str:
        return canonicalize_name(self.requirement.name)

    def __str__(self) -> str:
        where = f" where the kernel says {self.machine}" if self.machine else ""
        held = f"holds {self.held.name} {self.held.version}" if self.held else "lacks it"
        return f"It requires {shown(str(self.requirement)):.200}{where}; the wheelhouse {held}."


def unmet_requirements(house: Wheelhouse, request: Request) -> list[Unmet]:
    """Check every wheel's requirements, as `pip check` would under each kernel of the target."""
    members = {member.name: member for member in house.members}
    metadata = {}
    for name, member in members.items():
        if member.wheel:
            with suppress(BadMetadata):
                path = house.folder / member.wheel.filename
                metadata[name] = metadata_of_wheel(path, name, request.settings.max_members)
    unmet: dict[tuple[str, Requirement], Unmet] = {}
    for platform in kernels_of(house.target.platform):
        machine = None if platform == house.target.platform else platform.machine
        for asker, requirement in _requirements(metadata, request, platform.markers()):
            held = members.get(canonicalize_name(requirement.name))
            if not (held and requirement.specifier.contains(held.version or "0", True)):
                found = Unmet(members[asker], requirement, held, machine)
                unmet.setdefault((asker, requirement), found)
    return list(unmet.values())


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
