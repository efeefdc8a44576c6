"""Crates from a sparse registry, or from git."""

import json
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from builder.environment.rust.choose import CrateRelease, choose_crates
from builder.environment.rust.project import CratesNeeded, GitCrate, cargo_sources, default_source
from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Noted, Progress
from builder.index.addresses import default_crate_index
from builder.index.fetcher import Fetcher
from builder.index.urls import is_remote
from builder.records.model import Crate
from builder.settings import Settings
from builder.sources.git import fetch_commit
from builder.targets.debian.locks import RUST_COMPILERS
from builder.targets.roots import Root
from builder.util.trees import resolve_inside
from builder.util.url_secrets import remember_secrets, without_secrets

_MARKER = re.compile(r"\{(crate|version|prefix|lowerprefix|sha256-checksum)\}")
_CONCURRENT_DOWNLOADS = 6


def registry_url(settings: Settings, root: Root) -> str:
    """The setting, else the mirror in the user's cargo configuration, else cargo's default."""
    if settings.crate_index:
        return settings.crate_index.removeprefix("sparse+")
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    if mirror := default_source(cargo_sources(home)).get("registry"):
        if not str(mirror).startswith("sparse+"):
            raise UsageError(
                f"The mirror in {home} is a git registry, and only sparse ones are supported.",
                hint="Name a sparse one with --crate-index.",
            )
        return str(mirror).removeprefix("sparse+")
    if built_in := default_crate_index(resolve_inside(root.path, "/usr/bin/cargo")):
        return built_in
    raise UsageError(
        "The target's cargo has no default sparse registry.", hint="Pass --crate-index."
    )


def fetch_crates(
    needed: CratesNeeded, root: Root, fetcher: Fetcher, settings: Settings, emit: Emit
) -> list[Crate]:
    """Put the crates into the cache, and list them with their URLs."""
    crates = [_from_git(crate, fetcher, settings, emit) for crate in needed.from_git]
    if not (needed.locked or needed.unlocked):
        return crates
    remember_secrets(index := registry_url(settings, root))
    template, chosen = _download_template(index, fetcher), needed.locked
    if needed.unlocked:
        emit(Noted("Choosing crates, since the source has no current Cargo.lock."))
        releases_of = partial(_releases, index, fetcher)
        chosen = choose_crates(needed.unlocked, chosen, releases_of, _rust_version(root))
    return crates + _download(chosen, template, fetcher, emit)


def _from_git(crate: GitCrate, fetcher: Fetcher, settings: Settings, emit: Emit) -> Crate:
    """Pin the crate's whole repository."""
    sha256 = fetch_commit(crate.repository, fetcher, settings, emit).sha256
    url = without_secrets(str(crate.repository))
    return Crate(name=crate.name, version=crate.version, sha256=sha256, url=url)


def _rust_version(root: Root) -> str:
    versions = (package.version for package in root.lock if package.name in RUST_COMPILERS)
    found = re.search(r"\d+\.\d+\.\d+", next(versions, ""))
    return found[0] if found else ""


def _releases(index: str, fetcher: Fetcher, name: str) -> list[CrateRelease]:
    if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
        return []
    page = fetcher.page(index.rstrip("/") + f"/{_prefix(name)}/{name}".lower(), accept="text/plain")
    releases = []
    for line in page.body.splitlines() if page else ():
        with suppress(msgspec.DecodeError):  # cargo skips such a line too.
            release = msgspec.json.decode(line, type=CrateRelease)
            releases += [release] if release.name == name else []
    return releases


def _prefix(name: str) -> str:
    return {1: "1", 2: "2", 3: f"3/{name[0]}"}.get(len(name), f"{name[:2]}/{name[2:4]}")


def _download(crates: Sequence[Crate], template: str, fetcher: Fetcher, emit: Emit) -> list[Crate]:
    def fetch(crate: Crate) -> Crate:
        url = download_url(template, crate)
        fetcher.download(url, sha256=crate.sha256)
        return msgspec.structs.replace(crate, url=without_secrets(url))

    fetched = []
    pool = ThreadPoolExecutor(_CONCURRENT_DOWNLOADS)
    try:
        for crate in pool.map(fetch, crates):
            fetched.append(crate)
            emit(Progress("Fetching crates", len(fetched), len(crates)))
    finally:
        pool.shutdown(cancel_futures=True)
    return fetched


def download_url(template: str, crate: Crate) -> str:
    if not _MARKER.search(template):
        template = template.rstrip("/") + "/{crate}/{version}/download"
    name, prefix = crate.name, _prefix(crate.name)
    values = {"crate": name, "version": crate.version, "sha256-checksum": crate.sha256}
    values |= {"prefix": prefix, "lowerprefix": prefix.lower()}
    return _MARKER.sub(lambda marker: values[marker[1]], template)


def _download_template(index: str, fetcher: Fetcher) -> str:
    url = f"{index.rstrip('/')}/config.json"
    page = fetcher.page(url, accept="application/json")
    try:
        template = json.loads(page.body)["dl"] if page else None
    except (ValueError, KeyError, TypeError, RecursionError):
        template = None
    if not isinstance(template, str) or not is_remote(template):
        raise BuildFailure(
            Cause.INDEX_UNAVAILABLE,
            f"{without_secrets(url)} does not say where crates are downloaded from.",
            hint="Check that --crate-index, or cargo's configuration, names a sparse registry.",
        )
    return template
