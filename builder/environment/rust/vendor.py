"""Lays crates out as the directory sources that stand in for the registry and for repositories."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl

import tomli_w

from builder.cache.unpack import unpack
from builder.environment.rust.manifests import read_table, workspace_root
from builder.environment.rust.project import GitCrate
from builder.index.fetcher import Fetcher
from builder.index.repositories import is_repository
from builder.records.model import Crate
from builder.settings import Settings
from builder.targets.configure import VENDOR
from builder.util.files import walk
from builder.util.trees import link_tree, make_folder, put_file


def vendor(
    crates: Sequence[Crate],
    from_git: Sequence[GitCrate],
    folder: Path,
    fetcher: Fetcher,
    settings: Settings,
) -> None:
    """Put `crates` into a build's folder. An sdist's own cargo configuration outranks ours."""
    if not crates:
        return
    top = make_folder(make_folder(folder / "vendor") / "crates").parent
    sources = {
        "crates-io": {"replace-with": "builder-vendored"},
        "builder-vendored": {"directory": f"{VENDOR}/crates"},
    }
    for crate in crates:
        tree = _unpacked(crate, fetcher, settings)
        if not is_repository(crate.url):
            link_tree(tree, top, f"crates/{crate.name}-{crate.version}")
            continue
        for wanted in from_git:
            if wanted.name == crate.name and crate.url.endswith(f"@{wanted.repository.commit}"):
                sources |= _add_from_git(wanted, tree, top)
    put_file(make_folder(folder / "home"), ".cargo/config.toml", tomli_w.dumps({"source": sources}))


def _unpacked(crate: Crate, fetcher: Fetcher, settings: Settings) -> Path:
    def make(tree: Path) -> None:
        archive = fetcher.download(crate.url, sha256=crate.sha256)
        unpack(archive, crate.filename, tree / "crate", settings)
        if not is_repository(crate.url):
            _put_checksum(tree / "crate", crate.sha256)

    return fetcher.cache.tree("crates", crate.sha256, make) / "crate"


def _put_checksum(folder: Path, sha256: str | None) -> None:
    put_file(folder, ".cargo-checksum.json", json.dumps({"files": {}, "package": sha256}))


def _add_from_git(crate: GitCrate, tree: Path, top: Path) -> dict[str, dict[str, str]]:
    """Link to the crate within its whole repository, and return the sources that lead there."""
    repository, directory = (f"{kind}/{crate.repository.commit}" for kind in ("git", "git-crates"))
    if not (top / repository).exists():
        link_tree(tree, top, repository)
    links = make_folder(top / directory)
    if (folder := _folder_of(crate.name, tree)) and not (links / crate.name).exists():
        copy = top / repository / folder.relative_to(tree)
        _put_checksum(copy, None)
        (links / crate.name).symlink_to(os.path.relpath(copy, links))
        with suppress(ValueError, RecursionError):  # cargo says what is wrong with a manifest.
            if (root := workspace_root(folder, tree)) and root != folder:
                # Looking upwards from the link, cargo would not find what the crate inherits.
                manifest, above = read_table(folder / "Cargo.toml"), root.relative_to(tree)
                manifest["package"]["workspace"] = f"../../../{repository}/{above}"
                put_file(copy, "Cargo.toml", tomli_w.dumps(manifest))
    place = crate.source.partition("#")[0]
    url, _, query = place.removeprefix("git+").partition("?")
    return {
        place: {"git": url, **dict(parse_qsl(query)), "replace-with": directory},
        directory: {"directory": f"{VENDOR}/{directory}"},
    }


def _folder_of(name: str, tree: Path) -> Path | None:
    manifests = [Path(entry.path) for entry in walk(tree) if entry.name == "Cargo.toml"]
    for manifest in sorted(manifests, key=lambda path: (len(path.parts), path)):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            if read_table(manifest)["package"]["name"] == name:
                return manifest.parent
    return None
