"""What an unpacked sdist says about Rust. Its files are read as data, and nothing is run."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from builder.errors import BuildFailure, Cause
from builder.records.model import Crate
from builder.util.files import walk

_RUST_BUILDERS = re.compile(rb"maturin|setuptools[-_]rust")
_DEFAULT_REGISTRY = re.compile(r"registry\+https://.*/crates\.io-index")
_LARGEST_FILE = 10**7
_WAYS_OUT = "Pass --allow-network, or build from a folder in which you have run `cargo vendor`."


def uses_rust(source: Path, extra_requirements: Sequence[str]) -> bool:
    texts = [_read(source / name) for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    texts += (requirement.encode() for requirement in extra_requirements)
    # A project may mention either in passing, as among its development tools.
    return any(map(_RUST_BUILDERS.search, texts)) and bool(_nearest(source, "Cargo.toml"))


def locked_crates(source: Path) -> list[Crate]:
    """What the lock files name and the sdist does not carry."""
    crates: dict[Crate, None] = {}
    for lock in _maturins_lock(source) or _nearest(source, "Cargo.lock"):
        if not _carries_its_crates(lock.parent, source):
            crates |= dict.fromkeys(_crates_of(lock, str(lock.relative_to(source))))
    return list(crates)


def _maturins_lock(source: Path) -> list[Path]:
    """Find the lock nearest above maturin's `manifest-path`, if that is set."""
    try:
        tools = tomllib.loads(_read(source / "pyproject.toml").decode())["tool"]
        manifest = Path(os.path.normpath(source / tools["maturin"]["manifest-path"]))
        locks = (each / "Cargo.lock" for each in manifest.parents if each.is_relative_to(source))
        return [lock for lock in locks if lock.is_file()][:1]
    except (ValueError, KeyError, TypeError, RecursionError):
        return []


def _crates_of(lock: Path, shown: str) -> Iterator[Crate]:
    try:
        document = tomllib.loads(_read(lock).decode())
        for package in document.get("package", []):
            if not (origin := package.get("source")):
                continue
            name, version = package["name"], package["version"]
            if not _DEFAULT_REGISTRY.fullmatch(origin):
                kind = "git" if origin.startswith("git+") else "another registry"
                message = f"The crate {name!s:.80} comes from {kind}, {origin:.200}"
                raise BuildFailure(
                    Cause.NETWORK, f"{message}, which is not fetched.", hint=_WAYS_OUT
                )
            # The first lock format kept checksums in a table of their own.
            old_key = f"checksum {name} {version} ({origin})"
            sha256 = package.get("checksum") or document["metadata"][old_key]
            yield msgspec.convert({"name": name, "version": version, "sha256": sha256}, Crate)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BuildFailure(
            Cause.BAD_SDIST,
            f"{shown} is not a sound lock file: {error!s:.200}.",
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
            if document := tomllib.loads(_read(folder / name).decode()):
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


def _read(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_LARGEST_FILE)
