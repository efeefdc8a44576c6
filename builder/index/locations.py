"""Where to look for a project: the indexes and `--find-links` places that the settings name."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index import addresses
from builder.index.fetcher import Fetcher
from builder.index.pip_config import with_pip_indexes
from builder.index.urls import is_local, is_remote, origin_of, path_of, shown, url_of
from builder.settings import Settings
from builder.util.url_secrets import remember_secrets

ANY_PROJECT = "*"
"""In `--package-index`, for every project that the index has."""
MAIN_INDEX = ":main:"
"""In `--package-index`, for the index of `--index-url`, or else the default one."""


@dataclass(frozen=True)
class Location:
    """A page, a folder or a file. Neither URL has credentials."""

    url: str
    index: str | None = None
    """The index that the page belongs to. Nothing for `--find-links`."""
    optional: bool = False
    """Whether a build goes on without it."""

    def __str__(self) -> str:
        url = self.index or self.url
        return shown(str(path_of(url)) if is_local(url) else url)


class Locations:
    def __init__(self, settings: Settings, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._optional: str | None = None
        settings = with_pip_indexes(settings)
        indexes = []
        if not settings.no_index:
            indexes.append(
                self._checked(settings.index_url or addresses.default_index(), "--index-url")
            )
            indexes += (self._checked(url, "--extra-index-url") for url in settings.extra_index_url)
            named = {url.rstrip("/") for url in indexes}
            if not (settings.index_url or settings.no_extra_index or addresses.PIWHEELS in named):
                self._optional = addresses.PIWHEELS
                indexes.append(self._optional)
        self.indexes = tuple({url.rstrip("/"): url for url in indexes}.values())
        places = (self._checked(place, "--find-links") for place in settings.find_links)
        self.find_links = tuple(dict.fromkeys(p for p in places if _exists(p, settings.wheel_dir)))
        ties = [] if settings.no_index else list(map(self._tie, settings.package_index))
        self._ties = dict(ties)
        self._preferred = tuple(dict.fromkeys(url for name, url in ties if name == ANY_PROJECT))

    def preferred(self, project: str) -> list[Location]:
        """List the indexes of which the first to have the project is its only one."""
        indexes = () if project in self._ties else self._preferred
        return [Location(f"{index.rstrip('/')}/{project}/", index) for index in indexes]

    def of(self, project: str) -> list[Location]:
        """In order of precedence. `project` is normalised."""
        tie = self._ties.get(project)
        pages = [
            Location(f"{index.rstrip('/')}/{project}/", index, not tie and index == self._optional)
            for index in ([tie] if tie else self.indexes)
        ]
        return pages if tie else [*map(Location, self.find_links), *pages]

    def _tie(self, text: str) -> tuple[str, str]:
        name, _, url = (part.strip() for part in text.partition("="))
        if not url or not re.fullmatch(r"[\w.-]+|\*", name):
            raise UsageError(
                f"--package-index: {shown(text)} is not NAME=URL.",
                hint="Write it as acme-core=https://index.example/simple.",
            )
        url = self.indexes[0] if url == MAIN_INDEX else url
        return canonicalize_name(name), self._checked(url, "--package-index")

    def _checked(self, text: str, flag: str) -> str:
        url = self._fetcher.credentials.take(text.strip())
        remember_secrets(url)
        if is_local(url):
            return url
        if "://" not in url:
            path = Path(os.path.expanduser(url))
            if flag == "--find-links" or os.path.isdir(path):
                return url_of(path)
        try:
            _, host, _ = origin_of(url)
        except ValueError:
            host = ""
        if not (host and is_remote(url)):
            raise UsageError(
                f"{flag}: {shown(url.rpartition('@')[2])} is neither a URL nor a folder.",
                hint="Write it as https://index.example/simple, with any password percent-encoded.",
            )
        if not (url.startswith("https:") or self._fetcher.network.is_secure(url)):
            raise UsageError(
                f"{flag}: {shown(url)} is plain HTTP, so anyone on the way could change its files.",
                hint=f"Use HTTPS, or accept that with --trusted-host {host}.",
            )
        return url


def _exists(place: str, wheel_dir: Path) -> bool:
    """Refuse a missing --find-links folder, but for the one that this run is about to make."""
    if not is_local(place) or os.path.exists(path_of(place)):
        return True
    if Path(os.path.abspath(wheel_dir)).is_relative_to(path_of(place)):
        return False
    raise missing_links(Location(place))


def missing_links(location: Location) -> UsageError:
    """Describe a mistyped --find-links place. Going on would take its packages from an index."""
    return UsageError(f"--find-links: {location} does not exist.", hint="Correct it, or remove it.")
