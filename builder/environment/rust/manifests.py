"""What the Cargo.toml files of a source require. They are read as data."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builder.util.files import read_start

_KINDS = ("dependencies", "build-dependencies", "dev-dependencies")


@dataclass(frozen=True)
class CrateRequirement:
    """A requirement on a crate of the registry."""

    name: str
    requirement: str
    features: frozenset[str] = frozenset()
    """With `default`, unless that is turned off."""


@dataclass(frozen=True)
class Workspace:
    """The crates of a source that cargo would load."""

    names: set[str]
    certain: set[CrateRequirement]
    """Those that a current lock file must satisfy."""
    possible: set[CrateRequirement]
    """Those too that matter only for members of the workspace, or for some features."""


def read_workspace(manifests: Sequence[Path], source: Path) -> Workspace:
    """Follow paths and workspaces from `manifests`. A bad one raises ValueError or the like."""
    found, folders = Workspace(set(), set(), set()), [path.parent for path in manifests]
    for folder in folders:
        manifest = read_table(folder / "Cargo.toml")
        root = workspace_root(folder, source) or folder
        top = read_table(root / "Cargo.toml")
        shared = top.get("workspace", {})
        more = [root, *(path for each in shared.get("members", ()) for path in _glob(root, each))]
        for patches in top.get("patch", {}).values():
            more += (root / each["path"] for each in patches.values() if "path" in each)
        found.names.add(manifest.get("package", {}).get("name", ""))
        for kind, name, table in _dependencies(manifest):
            base = folder
            if table.get("workspace"):
                base, inherited = root, _as_table(shared.get("dependencies", {}).get(name, {}))
                features = [*inherited.get("features", ()), *table.get("features", ())]
                table = inherited | table | {"features": features}
            if "path" in table:
                more.append(base / table["path"])
            elif not {"git", "registry"} & table.keys():
                dependency = _from_registry(name, table, manifest)
                found.possible.add(dependency)
                is_always = kind != "dev-dependencies" and not table.get("optional")
                if is_always or folder / "Cargo.toml" in manifests:
                    found.certain.add(dependency)
        for other in (Path(os.path.normpath(path)) for path in more):
            if other.is_relative_to(source) and other not in folders:
                folders.append(other)
    return found


def workspace_root(folder: Path, source: Path) -> Path | None:
    """Find the nearest folder, from `folder` up to `source`, whose manifest has a workspace."""
    above = (each for each in (folder, *folder.parents) if each.is_relative_to(source))
    return next((each for each in above if "workspace" in read_table(each / "Cargo.toml")), None)


def read_table(path: Path) -> dict[str, Any]:
    """Parse a TOML file of a package. A missing one is empty."""
    return tomllib.loads(read_start(path).decode("utf-8-sig"))


def _glob(root: Path, pattern: str) -> list[Path]:
    is_pattern = "*" in pattern and not pattern.startswith("/") and ".." not in pattern
    return sorted(root.glob(pattern)) if is_pattern else [root / pattern]


def _dependencies(manifest: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the kind, name and table of each dependency, for every platform as in a lock file."""
    for scope in (manifest, *manifest.get("target", {}).values()):
        for kind in _KINDS:
            for name, value in (scope.get(kind) or scope.get(kind.replace("-", "_"), {})).items():
                yield kind, name, _as_table(value)


def _as_table(value: Any) -> dict[str, Any]:
    return {"version": value} if isinstance(value, str) else dict(value)


def _from_registry(name: str, table: dict[str, Any], manifest: dict[str, Any]) -> CrateRequirement:
    # cargo locks a member with all its features on.
    enabled = (text for texts in manifest.get("features", {}).values() for text in texts)
    features = {*map(str, table.get("features", ())), *features_of(name, enabled)}
    if table.get("default-features", table.get("default_features", True)):
        features.add("default")
    requirement = str(table.get("version", "*"))
    return CrateRequirement(str(table.get("package", name)), requirement, frozenset(features))


def features_of(name: str, enabled: Iterable[str]) -> set[str]:
    """Pick the features that texts such as `name/feature` and `name?/feature` turn on."""
    parts = (text.partition("/") for text in enabled)
    return {feature for owner, _, feature in parts if feature and owner.rstrip("?") == name}
