"""What differs between two wheelhouses, and for a wheel with new bytes, which input did that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from builder.records.inputs import Inputs, debian_package
from builder.records.lock import lasting
from builder.records.wheelhouse import Member, Wheelhouse
from builder.util.text import listed

_MOST_NAMED = 8


class Kind(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"


@dataclass(frozen=True)
class Change:
    """Of a distribution or a Debian package, with its versions; or of a warning, with its text."""

    name: str
    kind: Kind
    old: str | None
    new: str | None
    causes: tuple[str, ...] = ()
    """Why a wheel of the same version has other bytes."""

    def __str__(self) -> str:
        if self.kind is Kind.CHANGED and self.old != self.new:
            return f"{self.name} {self.old} -> {self.new}"
        return f"{self.name} {self.new or self.old or ''}".rstrip()


@dataclass(frozen=True)
class Changes:
    target: Change | None
    packages: list[Change]
    debian_packages: list[Change]
    """Those of the `apt install` line."""
    warnings: list[Change]

    def __bool__(self) -> bool:
        return bool(self.target or self.packages or self.debian_packages or self.warnings)


def compare(old: Wheelhouse | None, new: Wheelhouse) -> Changes:
    """List what it takes to get from `old`, or from nothing, to `new`."""
    old = old or Wheelhouse(new.target, new.folder)
    before, after = old.by_name, new.by_name
    packages = version_changes(_versions(old), _versions(new))
    for name in before.keys() & after.keys():
        earlier, later = before[name], after[name]
        if earlier.version == later.version and earlier.wheel.sha256 != later.wheel.sha256:
            causes = _causes(earlier, later)
            packages.append(Change(name, Kind.CHANGED, earlier.version, later.version, causes))
    gone, come = _warnings(old) - _warnings(new), _warnings(new) - _warnings(old)
    return Changes(
        next(iter(version_changes({"target": old.target}, {"target": new.target})), None),
        sorted(packages, key=lambda change: change.name),
        version_changes(_needs(old), _needs(new)),
        [
            *(Change(name, Kind.REMOVED, text, None) for name, text in sorted(gone)),
            *(Change(name, Kind.ADDED, None, text) for name, text in sorted(come)),
        ],
    )


def _versions(house: Wheelhouse) -> dict[str, str | None]:
    return {member.name: member.version for member in house.members}


def version_changes(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[Change]:
    """Compare versions by name. One that is not known has not changed."""
    changes = []
    for name in sorted({*old, *new}):
        before, after = old.get(name), new.get(name)
        if name not in old or name not in new:
            changes.append(Change(name, Kind.ADDED if name in new else Kind.REMOVED, before, after))
        elif before and after and before != after:
            changes.append(Change(name, Kind.CHANGED, before, after))
    return changes


def _causes(old: Member, new: Member) -> tuple[str, ...]:
    if old.is_built != new.is_built:
        return (
            "it was published, and is now built"
            if new.is_built
            else "it was built, and is now published",
        )
    if not new.is_built:
        same_name = old.wheel.filename == new.wheel.filename
        return (
            "the published file has other bytes"
            if same_name
            else f"it is now {new.wheel.filename}",
        )
    if not (old.inputs and new.inputs):
        return ("the inputs of one build are not known",)
    causes = _input_changes(old.inputs, new.inputs)
    return tuple(causes) or ("no input, so its build is not reproducible",)


def _input_changes(old: Inputs, new: Inputs) -> Iterator[str]:
    if old.source.sha256 != new.source.sha256:
        yield "the source"
    recipes = [
        {key: getattr(each.recipe, key) for key in each.recipe.__struct_fields__}
        for each in (old, new)
    ]
    if keys := _differing(*recipes):
        yield f"the recipe: {listed([key.replace('_', '-') for key in keys])}"
    if names := _differing(old.environment, new.environment):
        yield f"the environment: {listed(names, _MOST_NAMED)}"
    if old.platform != new.platform:
        yield "the target's platform"
    if old.revision != new.revision:
        yield f"builder's revision: {old.revision} -> {new.revision}"
    if old.allow_network != new.allow_network:
        yield "--allow-network"
    for subject, before, after in (
        ("build requirements", _requirements(old), _requirements(new)),
        ("Debian packages", _debian(old), _debian(new)),
        ("crates", _crates(old), _crates(new)),
    ):
        if changes := list(_file_changes(before, after)):
            yield f"{subject}: {listed(changes, _MOST_NAMED)}"


def _file_changes(
    old: Mapping[str, tuple[str, str]], new: Mapping[str, tuple[str, str]]
) -> Iterator[str]:
    """Describe what differs between files, which are given by name with version and sha256."""
    for name in _differing(old, new):
        if name not in old or name not in new:
            yield f"+{name} {new[name][0]}" if name in new else f"-{name} {old[name][0]}"
        elif old[name][0] != new[name][0]:
            yield f"{name} {old[name][0]} -> {new[name][0]}"
        else:
            yield f"{name} {new[name][0]} with other bytes"


def _requirements(inputs: Inputs) -> dict[str, tuple[str, str]]:
    return {pin.name: (pin.version, pin.sha256) for pin in inputs.requirements}


def _debian(inputs: Inputs) -> dict[str, tuple[str, str]]:
    packages = map(debian_package, (*inputs.rust_tools, *inputs.debian_packages))
    return {package.name: (package.version, package.sha256) for package in packages}


def _crates(inputs: Inputs) -> dict[str, tuple[str, str]]:
    return {crate.name: (crate.version, crate.sha256) for crate in inputs.crates}


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return sorted(key for key in {*old, *new} if old.get(key) != new.get(key))


def _needs(house: Wheelhouse) -> dict[str, str | None]:
    return {need.name: need.version for need in house.needs}


def _warnings(house: Wheelhouse) -> set[tuple[str, str]]:
    return {
        (member.name, f"({warning.kind}) {warning.message}")
        for member in house.members
        for warning in lasting([*member.warnings, *member.tree_warnings])
    }
