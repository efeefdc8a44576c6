"""Who requires what in a wheelhouse."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import UsageError, did_you_mean
from builder.index.metadata import BadMetadata, metadata_of_wheel
from builder.records.wheelhouse import Member, Wheelhouse
from builder.resolve.graph import edges
from builder.targets.definition import outline_of
from builder.wheelhouse.updates import as_text

Links = Mapping[str, Sequence[tuple[str, str]]]
"""For each project, the projects that it leads to, each with the requirement between them."""


@dataclass(frozen=True)
class Branch:
    """A project, and below it what it requires or, in an inverted tree, what requires it."""

    name: str
    version: str | None
    """Nothing if the wheelhouse lacks it."""
    requirement: str | None
    """What joins it to the project above."""
    requested: bool
    repeated: bool
    """Whether the branches below it are left out, since they were given earlier."""
    branches: list["Branch"]


def requirements_tree(house: Wheelhouse, max_members: int) -> list[Branch]:
    """Follow what was requested to all that it requires."""
    links, seen = _requirements(house, max_members), set[str]()
    required = {name for asker in links for name, _ in links[asker] if name != asker}
    roots = house.roots or house.by_name.keys() - required
    order = sorted(house.by_name, key=lambda name: name not in roots)
    # Members that nothing leads to, as in a circle, come last.
    return [_branch(n, None, house, links, seen) for n in order if n in roots or n not in seen]


def why(house: Wheelhouse, name: str, max_members: int) -> Branch:
    """Follow a project back to what was requested."""
    if (project := canonicalize_name(name)) not in house.by_name:
        message = f"{house.lock or house.folder} has no package named {name!r:.100}."
        raise UsageError(message, hint=did_you_mean(project, house.by_name))
    askers: dict[str, list[tuple[str, str]]] = {}
    for asker, links in _requirements(house, max_members).items():
        for required, requirement in links:
            askers.setdefault(required, []).append((asker, requirement))
    return _branch(project, None, house, askers, set())


def _branch(
    name: str, requirement: str | None, house: Wheelhouse, links: Links, seen: set[str]
) -> Branch:
    member, repeated = house.by_name.get(name), name in seen and bool(links.get(name))
    seen.add(name)
    onward = () if repeated else links.get(name, ())
    branches = [_branch(other, text, house, links, seen) for other, text in onward]
    version = member.version if member else None
    return Branch(name, version, requirement, name in house.roots, repeated, branches)


def _requirements(house: Wheelhouse, max_members: int) -> Links:
    requires = {member.name: list(member.requires) for member in house.members}
    if not house.requested:  # An older lock, or none: only the wheels tell.
        wheels = {m.name: list(_declared(house, m, max_members)) for m in house.members}
        platform = house.platform or outline_of(house.target).platform
        for edge in edges(dict.fromkeys(wheels, ()), platform, lambda name: wheels.get(name, ())):
            requires[edge.asker].append(as_text(edge.requirement))
    return {
        name: [(canonicalize_name(Requirement(text).name), text) for text in sorted({*texts})]
        for name, texts in requires.items()
    }


def _declared(house: Wheelhouse, member: Member, max_members: int) -> Iterator[Requirement]:
    if not (path := house.folder / member.wheel.filename).is_file():
        message = (
            f"{house.lock} does not say what its wheels require, and {path.name} is not there."
        )
        raise UsageError(message, hint=f"Run `builder run -r {house.lock} --deps` first.")
    with suppress(BadMetadata):
        yield from metadata_of_wheel(path, member.name, max_members).requirements or ()
