"""What an unpacked sdist says about Rust. Its files are read as data, and nothing is run."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from builder.environment.rust.manifests import (
    CrateRequirement,
    Workspace,
    read_table,
    read_workspace,
)
from builder.environment.rust.versions import allows
from builder.errors import BuildFailure, Cause
from builder.index.repositories import Repository, parse_repository
from builder.index.urls import is_remote, shown
from builder.records.model import Crate
from builder.util.files import read_start, walk

_RUST_BUILDERS = re.compile(rb"maturin|setuptools[-_]rust")
_DEFAULT_REGISTRY = re.compile(r"registry\+https://.*/crates\.io-index")
_WAYS_OUT = "Pass --allow-network, or build from a folder in which you have run `cargo vendor`."
_BAD_DATA = (ValueError, KeyError, TypeError, AttributeError, RecursionError, OSError)


@dataclass(frozen=True)
class GitCrate:
    """A crate that a lock file takes from a repository."""

    name: str
    version: str
    source: str
    """As the lock has it: `git+URL?branch=NAME#COMMIT`."""

    @property
    def repository(self) -> Repository:
        place, _, commit = self.source.partition("#")
        return parse_repository(f"{place.partition('?')[0]}@{commit}")


@dataclass
class CratesNeeded:
    """What a source needs and does not carry."""

    locked: list[Crate] = field(default_factory=list)
    from_git: list[GitCrate] = field(default_factory=list)
    unlocked: set[CrateRequirement] = field(default_factory=set)
    """All its requirements on the registry, if the lock is missing or does not satisfy them."""


def uses_rust(source: Path, extra_requirements: Sequence[str]) -> bool:
    """Tell whether the project's backend is known to call cargo."""
    texts = [read_start(source / name) for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    texts += (requirement.encode() for requirement in extra_requirements)
    # A project may mention either in passing, as among its development tools.
    return any(map(_RUST_BUILDERS.search, texts)) and bool(_nearest(source, "Cargo.toml"))


def crates_needed(source: Path, project: Path) -> CratesNeeded:
    """Read the manifests and lock files of a project, which is in `source` or below it."""
    needed = CratesNeeded()
    manifests = _maturins_manifest(source, project) or _nearest(project, "Cargo.toml")
    by_lock: dict[Path | None, list[Path]] = {}
    for manifest in manifests:
        locks = (each / "Cargo.lock" for each in manifest.parents if each.is_relative_to(source))
        by_lock.setdefault(next(filter(Path.is_file, locks), None), []).append(manifest)
    if None in by_lock:  # The manifest at the top need not be the one that is built.
        for lock in _nearest(project, "Cargo.lock"):
            by_lock.setdefault(lock, [lock.with_name("Cargo.toml")])
    for found, own in by_lock.items():
        if not _carries_its_crates((found or own[0]).parent, source):
            _add_needs(needed, found, own, source)
    return needed


def _maturins_manifest(source: Path, project: Path) -> list[Path]:
    try:
        path = read_table(project / "pyproject.toml")["tool"]["maturin"]["manifest-path"]
        manifest = Path(os.path.normpath(project / path))
    except _BAD_DATA:
        return []
    return [manifest] if manifest.is_relative_to(source) else []


def _add_needs(
    needed: CratesNeeded, lock: Path | None, manifests: Sequence[Path], source: Path
) -> None:
    try:
        workspace = read_workspace(manifests, source)
    except _BAD_DATA:  # The lock alone decides, and cargo says what is wrong with a manifest.
        workspace = Workspace(set(), set(), set())
    with _reading_lock(str(lock and lock.relative_to(source))):
        document = read_table(lock) if lock else {}
        packages = document.get("package", [])
        used = _used_names(packages, workspace.names)
        for package in packages:
            name, version, origin = package["name"], package["version"], package.get("source")
            if origin and _DEFAULT_REGISTRY.fullmatch(origin):
                # The first lock format kept checksums in a table of their own.
                old_key = f"checksum {name} {version} ({origin})"
                sha256 = package.get("checksum") or document["metadata"][old_key]
                crate = msgspec.convert({"name": name, "version": version, "sha256": sha256}, Crate)
                needed.locked += [] if crate in needed.locked else [crate]
            elif origin and name in used:
                needed.from_git.append(_git_crate(name, version, origin))
        for each in workspace.certain:
            versions = (p["version"] for p in packages if p["name"] == each.name)
            if not any(allows(each.requirement, version) for version in versions):
                needed.unlocked |= workspace.possible


def _used_names(packages: list[dict[str, Any]], local: set[str]) -> set[str]:
    """Follow a lock from the crates that are here. An sdist may lack most of its workspace."""
    needs: dict[str, list[str]] = {}
    for package in packages:
        names = (text.split()[0] for text in package.get("dependencies", ()) if text.strip())
        needs.setdefault(package["name"], []).extend(names)
    used = [name for name in needs if name in local] or list(needs)
    for name in used:
        used += [each for each in dict.fromkeys(needs.get(name, ())) if each not in used]
    return set(used)


def _git_crate(name: str, version: str, origin: str) -> GitCrate:
    msgspec.convert({"name": name, "version": version, "sha256": "0" * 64}, Crate)
    crate = GitCrate(name, version, origin)
    # A package may not reach the user's own folders, or a host that takes their SSH key.
    if origin.startswith("git+") and is_remote(origin[4:]) and crate.repository.commit:
        return crate
    message = f"The crate {name} comes from {shown(origin):.200}, which is not fetched."
    raise BuildFailure(Cause.NETWORK, message, hint=_WAYS_OUT)


@contextmanager
def _reading_lock(name: str) -> Iterator[None]:
    try:
        yield
    except _BAD_DATA as error:
        raise BuildFailure(
            Cause.BAD_SDIST,
            f"{name} is not a sound lock file: {error!s:.200}.",
            hint="Try another release, or tell the package's authors.",
        ) from None


def _carries_its_crates(folder: Path, source: Path) -> bool:
    folders = [each for each in (folder, *folder.parents) if each.is_relative_to(source)]
    sources = [cargo_sources(each / ".cargo") for each in folders]
    return any("directory" in default_source(each) for each in sources)


def cargo_sources(folder: Path) -> dict[str, Any]:
    """The `source` and `registries` tables of the cargo configuration in `folder`."""
    for name in ("config", "config.toml"):
        try:
            if document := read_table(folder / name):
                registries = document.get("registries", {}).items()
                named = {name: {"registry": table.get("index")} for name, table in registries}
                return named | dict(document.get("source", {}))
        except (ValueError, TypeError, AttributeError, RecursionError):
            continue
    return {}


def default_source(sources: dict[str, Any]) -> dict[str, Any]:
    """The table that stands in for cargo's default registry."""
    table = sources.get("crates-io")
    for _ in sources:
        if isinstance(table, dict) and isinstance(table.get("replace-with"), str):
            table = sources.get(table["replace-with"])
    return table if isinstance(table, dict) else {}


def _nearest(source: Path, name: str) -> list[Path]:
    """The files of this name that are nearest the top. Deeper ones belong to examples or crates."""
    found = [Path(entry.path) for entry in walk(source) if entry.name == name]
    depth = min((len(path.parts) for path in found), default=0)
    return [path for path in found if len(path.parts) == depth]
