"""The files that a lock file names, and when to look for them on an index instead."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.index.links import Link
from builder.index.search import Search, may_have_hash
from builder.index.urls import is_local
from builder.platforms import Platform
from builder.settings import Settings


class LockedFiles:
    def __init__(self, links: Mapping[str, Sequence[Link]]) -> None:
        """`links` are by normalised project name."""
        self._links = links

    def __contains__(self, project: str) -> bool:
        return project in self._links

    def search(
        self, project: str, settings: Settings, platform: Platform, wheels: bool, sdists: bool
    ) -> Search | None:
        if project not in self._links:
            return None
        links = self._links[project]
        return Search(project, links, settings, platform, wheels=wheels, sdists=sdists)

    def check_size(self, project: str, filename: str, path: Path) -> None:
        """Raise unless a downloaded file has the size that the lock gives it."""
        for link in self._links.get(project, ()):
            if link.filename == filename and link.size not in (None, size := path.stat().st_size):
                raise BuildFailure(
                    Cause.HASH_MISMATCH,
                    f"{filename} has {size} bytes, and the lock file says {link.size}.",
                    hint="The lock file was edited or damaged. Lock again.",
                )


def choose_search(locked: Search, on_indexes: Callable[[], Search]) -> Search:
    """Prefer the lock's paths, then the same files in places that the user named, then its URLs."""
    settings = locked.settings
    has_mirror = settings.index_url or settings.extra_index_url or settings.find_links
    if not (has_mirror or settings.no_index) or any(is_local(f.link.url) for f in locked.files):
        return locked
    mirrored = on_indexes()
    hashes = {
        file.link.filename: [f"{name}:{value}" for name, value in file.link.hashes.items()]
        for file in locked.files
    }
    has_one = any(may_have_hash(f.link, hashes.get(f.link.filename, ())) for f in mirrored.files)
    return mirrored if has_one or settings.no_index else locked
