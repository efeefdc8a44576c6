"""A wheelhouse as a `pylock.toml`, and as pins for a pip that cannot read one.

What PEP 751 has no key for is below `tool.builder`.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomli_w
from msgspec import Meta
from msgspec.structs import replace
from packaging.markers import Marker
from packaging.pylock import Package, PackageSdist, PackageWheel, Pylock, PylockValidationError
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from builder.errors import UsageError, WarningKind
from builder.platforms import Platform, Word
from builder.records.inputs import DebianLine, Inputs, LockTable, SourceInput
from builder.records.model import BuildWarning, Filename, TestRun, Verdict, Wheel
from builder.records.recipe import PackageName
from builder.records.wheelhouse import (
    Member,
    NeededPackage,
    Origin,
    SystemDistribution,
    Tested,
    Wheelhouse,
)
from builder.util.url_secrets import is_whole
from builder.util.userfiles import convert, read_toml

HEADER = "# Written by builder"

# The others tell of one run, and would make the locks of two runs differ.
_LASTING = set(WarningKind) - {
    WarningKind.STATUS,
    WarningKind.UNCHECKED,
    WarningKind.UNREPRODUCIBLE,
}
_Below = Annotated[str, Meta(pattern=r"^(?!/)(?!(.*/)?\.\.(/|\Z))[^\x00\n]+\Z")]


class _PackageTable(LockTable, frozen=True, kw_only=True):
    built: bool = False
    url: str | None = None
    """Of a published wheel, where a secret was taken out, so that installers cannot use it."""
    local: bool = False
    path: _Below | None = None
    aliases: tuple[Filename, ...] = ()
    carries: tuple[PackageName, ...] = ()
    requires: tuple[str, ...] = ()
    apt: tuple[NeededPackage, ...] = ()
    warnings: tuple[BuildWarning, ...] = ()
    tree_warnings: tuple[BuildWarning, ...] = ()
    build: Inputs | None = None


class _WheelhouseTable(LockTable, frozen=True, kw_only=True):
    target: Word
    apt: tuple[PackageName, ...]
    system_packages: tuple[NeededPackage, ...] = ()
    system_distributions: tuple[SystemDistribution, ...] = ()
    requested: tuple[str, ...] = ()
    own_indexes: bool = False
    find_links: tuple[_Below, ...] = ()
    test: TestRun | None = None
    platform: Platform | None = None
    debian_packages: tuple[DebianLine, ...] = ()
    """Those that every build's root has. Each build lists its others."""


def read_lock(path: Path) -> Wheelhouse:
    """Read a lock that builder wrote. Raises UsageError if it is damaged."""
    try:
        lock = Pylock.from_dict(read_toml(path))
        table = convert((lock.tool or {}).get("builder", {}), _WheelhouseTable, path)
        members = [_member(package, table, path) for package in lock.packages]
        for text in (*table.requested, *(text for each in members for text in each.requires)):
            Requirement(text)
    except (PylockValidationError, ValueError) as error:
        problem = str(error).partition("\n")[0]
        hint = "Restore it, or remove it and make the wheelhouse again."
        raise UsageError(f"{path} is not a valid lock: {problem:.200}.", hint=hint) from None
    house = Wheelhouse(
        table.target,
        path.parent,
        members,
        requested=table.requested,
        own_indexes=table.own_indexes,
        find_links=table.find_links,
        system_packages=table.system_packages,
        system_distributions=table.system_distributions,
        platform=table.platform,
        lock=path,
        test=Tested(table.test) if table.test else None,
    )
    if len(house.by_name) < len(members):
        raise UsageError(f"{path} lists a project twice.", hint="Mend the merge, or lock again.")
    # An older lock does not say which of its built wheels needs which Debian package.
    others = tuple(NeededPackage(name) for name in table.apt if name not in house.apt_dependencies)
    for member in [each for each in members if each.is_built] or members:
        member.needs += others
    return house


def lock_text(house: Wheelhouse, platform: Platform, machines: Iterable[str]) -> str:
    """Return the lock of a wheelhouse that is for `platform`, under kernels of `machines`."""
    builds = [each for m in house.members if m.inputs for each in m.inputs.with_nested()]
    roots = [set(each.debian_packages) for each in builds]
    common = _in_order(set.intersection(*roots)) if roots else ()
    run = house.test.run if house.test else None
    table = _WheelhouseTable(
        target=house.target,
        apt=tuple(house.apt_dependencies),
        system_packages=house.system_packages,
        system_distributions=house.system_distributions,
        requested=house.requested,
        own_indexes=house.own_indexes,
        find_links=house.find_links,
        test=run and replace(run, installed=(), apt=(), booted_with=(), lines=()),
        platform=(builds[0].platform if builds else None) or platform,
        debian_packages=common,
    )
    marker = f'sys_platform == "linux" and platform_machine in "{" ".join(machines)}"'
    lock = Pylock(
        lock_version=Version("1.0"),
        environments=[Marker(marker)],
        requires_python=SpecifierSet(f"=={platform.python_series}.*"),
        created_by="builder",
        packages=[_package(member, table) for member in house.members],
        tool={"builder": _as_toml(table)},
    ).to_dict()
    # A patch reads best as its own lines, but TOML would then drop their carriage returns.
    text = tomli_w.dumps(lock, multiline_strings="\\r" not in tomli_w.dumps(lock))
    return f"{HEADER} for {house.target}.\n{text}"


def pins_text(house: Wheelhouse) -> str:
    """Return the lock's versions and hashes as a requirements file."""
    lines = (f"{m.name}=={m.version} --hash=sha256:{m.wheel.sha256}\n" for m in house.members)
    return f"{HEADER} for {house.target}.\n{''.join(lines)}"


def lasting(warnings: Iterable[BuildWarning]) -> tuple[BuildWarning, ...]:
    """Return the warnings that are about a wheel and not about one run, as a lock has them."""
    return tuple(
        BuildWarning(str(each.kind), each.message, each.verdict, each.accepted)
        for each in warnings
        if each.kind in _LASTING
    )


def _member(package: Package, common: _WheelhouseTable, path: Path) -> Member:
    if len(package.wheels or ()) != 1:
        raise ValueError(f"{package.name} does not have one wheel")
    (file,) = package.wheels or ()
    ours = (package.tool or {}).get("builder", {"built": package.sdist is not None})
    origin = f"{path}: {package.name}"
    table = convert(ours, _PackageTable, origin)
    facts: dict[str, object] = {
        "filename": file.filename,
        "size": file.size,
        "sha256": file.hashes.get("sha256"),
    }
    facts |= {"aliases": table.aliases, "debian_packages": table.carries}
    inputs = table.build
    source = inputs.source if inputs else None
    if (sdist := package.sdist) and not source:
        named = {"filename": sdist.filename, "url": sdist.url, "sha256": sdist.hashes.get("sha256")}
        source = convert(named, SourceInput, origin)
    return Member(
        name=package.name,
        version=str(package.version or parse_wheel_filename(file.filename)[1]),
        origin=Origin.REUSED if table.built else Origin.PUBLISHED,
        wheel=convert(facts, Wheel, origin),
        needs=table.apt,
        requires=table.requires,
        warnings=list(table.warnings),
        tree_warnings=list(table.tree_warnings),
        url=source.url if source else file.url or table.url,
        source=source,
        path=table.path,
        is_local=table.local or (table.built and not (source and source.url)),
        inputs=inputs and _changed(inputs, partial(_with_common, common)),
    )


def _package(member: Member, common: _WheelhouseTable) -> Package:
    wheel, inputs, version = member.wheel, member.inputs, Version(member.version)
    source, sdist = member.source, None
    url = member.url if member.url and is_whole(member.url) else None
    # An archive whose name is not the release's does not count as an sdist in a lock.
    if source and url and _is_sdist_name(source.filename, member.name, version):
        sdist = PackageSdist(name=source.filename, url=url, hashes={"sha256": source.sha256})
    table = _PackageTable(
        built=member.is_built,
        url=None if url or member.is_built else member.url,
        local=member.is_local,
        path=member.path,
        aliases=wheel.aliases,
        carries=wheel.debian_packages,
        requires=member.requires,
        apt=member.needs,
        warnings=lasting(member.warnings),
        # Whether one of these is fatal depends on the request, which a lock alone does not repeat.
        tree_warnings=tuple(
            replace(w, verdict=Verdict.WARNING) for w in lasting(member.tree_warnings)
        ),
        build=inputs and _changed(inputs, partial(_without_common, common)),
    )
    file = PackageWheel(
        name=wheel.filename,
        path=wheel.filename,
        url=None if member.is_built else url,
        size=wheel.size,
        hashes={"sha256": wheel.sha256},
    )
    return Package(
        name=canonicalize_name(member.name),
        version=version,
        sdist=sdist,
        wheels=[file],
        tool={"builder": ours} if (ours := _as_toml(table)) else None,
    )


def _changed(inputs: Inputs, change: Callable[[Inputs], Inputs]) -> Inputs:
    """Change the inputs of a build, and of the builds below it."""
    pins = (replace(p, build=p.build and _changed(p.build, change)) for p in inputs.requirements)
    return change(replace(inputs, requirements=tuple(pins)))


def _without_common(common: _WheelhouseTable, inputs: Inputs) -> Inputs:
    """Leave out what all builds share, if `_with_common` can put it back as it was."""
    own = replace(
        inputs,
        platform=None if inputs.platform == common.platform else inputs.platform,
        debian_packages=tuple(p for p in inputs.debian_packages if p not in common.debian_packages),
    )
    return own if _with_common(common, own) == inputs else inputs


def _with_common(common: _WheelhouseTable, inputs: Inputs) -> Inputs:
    packages, shared = inputs.debian_packages, common.debian_packages
    whole = packages if {*packages} >= {*shared} else _in_order([*packages, *shared])
    return replace(inputs, platform=inputs.platform or common.platform, debian_packages=whole)


def _in_order(lines: Iterable[str]) -> tuple[str, ...]:
    """Sort as a root's lock is sorted: by name, and another architecture's start files last."""
    return tuple(sorted(lines, key=lambda line: ("-cross " in line, line)))


def _as_toml(table: LockTable) -> Any:
    def without_nulls(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: without_nulls(each) for key, each in value.items() if each is not None}
        return list(map(without_nulls, value)) if isinstance(value, list | tuple) else value

    return without_nulls(msgspec.to_builtins(table))


def _is_sdist_name(filename: str, name: str, version: Version) -> bool:
    try:
        return parse_sdist_filename(filename) == (name, version)
    except ValueError:
        return False
