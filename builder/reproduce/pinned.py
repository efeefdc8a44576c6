"""The files that a record pins: from the cache, from where they were, or from a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress, Warned
from builder.index.fetcher import Fetcher
from builder.index.recorded import download_recorded
from builder.index.repositories import is_repository, parse_repository
from builder.records.model import Record
from builder.records.storage import with_nested
from builder.settings import Settings
from builder.sources.git import fetch_recorded_commit
from builder.targets.debian.debs import Debs
from builder.util.files import sha256_of

_GONE = (Cause.NOT_FOUND, Cause.INDEX_UNAVAILABLE, Cause.HASH_MISMATCH)


class PinnedFiles:
    def __init__(self, cache: Cache, fetcher: Fetcher, settings: Settings, beside: Path) -> None:
        """`beside` is the record's folder. It and each --find-links folder may hold inputs."""
        self._cache = cache
        self._fetcher = fetcher
        self._settings = settings
        self._debs = Debs(cache, fetcher, settings)
        self._folders: Sequence[Path] = [beside, *map(Path, settings.find_links)]

    def at_hand(self, filename: str, sha256: str) -> Path | None:
        if cached := self._cache.file(sha256):
            return cached
        for path in (folder / filename for folder in self._folders):
            if path.is_file() and sha256_of(path) == sha256:
                return self._cache.add_file(path)
        return None

    def get(self, filename: str, url: str | None, sha256: str) -> Path:
        if path := self.at_hand(filename, sha256):
            return path
        reason = "It came from a local file, which is neither in the cache nor beside the record."
        if url:
            try:
                if not is_repository(url):
                    return download_recorded(filename, url, sha256, self._fetcher, self._settings)
                commit = parse_repository(url)
                if path := fetch_recorded_commit(commit, sha256, self._fetcher, self._settings):
                    return path
                reason = "Its commit packs to other bytes now, as when a tag has been added."
            except ValueError as error:
                reason = f"Its URL cannot be used: {error}."
            except BuildFailure as failure:
                if failure.cause not in _GONE:
                    raise
                reason = failure.message
        raise BuildFailure(
            Cause.INDEX_UNAVAILABLE,
            f"The input {filename} (sha256 {sha256}) can no longer be had.",
            hint="Put it in a --find-links folder, or use an archive from `builder export`.",
            lines=[reason],
        )

    def everything(self, record: Record, emit: Emit) -> Iterator[Path]:
        """All inputs; and what helps without being one, where it can be had."""
        for each in with_nested(record):
            if source := each.source:
                yield self.get(source.filename, source.url, source.sha256)
            if each.wheel and (wheel := self.at_hand(each.wheel.filename, each.wheel.sha256)):
                yield wheel
            pins = (pin for pin in each.build_requirements if not pin.record)
            yield from (self.get(pin.filename, pin.url, pin.sha256) for pin in pins)
            yield from (self.get(Path(d.path).name, d.url, d.sha256) for d in each.recipe.downloads)
            yield from (self.get(crate.filename, crate.url, crate.sha256) for crate in each.crates)
            if python := each.platform.python_archive:
                yield self.get(python.filename, python.url, python.sha256)
            for done, package in enumerate(each.debian_packages):
                emit(Progress("Gathering Debian packages", done, len(each.debian_packages)))
                yield self._debs.fetch(package)
            try:
                yield from map(self._debs.fetch, each.host.tool_packages)
            except BuildFailure as failure:
                if each.host_speed_rust:
                    raise
                emit(Warned("host-speed", f"{failure.message} Verifying will be slower."))
