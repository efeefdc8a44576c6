"""Crates from a sparse registry. A lock file has their checksums, so only `config.json` is read."""

import json
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from builder.environment.rust.project import cargo_sources, default_source
from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Progress
from builder.index.addresses import default_crate_index
from builder.index.fetcher import Fetcher
from builder.index.urls import is_remote
from builder.records.model import Crate
from builder.settings import Settings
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


def fetch_crates(crates: Sequence[Crate], index: str, fetcher: Fetcher, emit: Emit) -> list[Crate]:
    """Put `crates` into the cache, and give them back with their URLs."""
    remember_secrets(index)
    template = _download_template(index, fetcher)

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
    name = crate.name
    prefix = {1: "1", 2: "2", 3: f"3/{name[0]}"}.get(len(name), f"{name[:2]}/{name[2:4]}")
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
