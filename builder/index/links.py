"""A file as an index, a folder or the user names it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import urljoin

import msgspec
from packaging.version import Version

from builder.index.fetcher import HASH_NAMES
from builder.index.filenames import WHEEL, version_in
from builder.index.urls import filename_of, shown
from builder.util.text import printable


class Link(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A file as a page lists it. Most are never chosen, so the costly parts are left for later."""

    href: str
    base: str = ""
    page: str | None = None
    """Where the link was found, unless it is a file that the user pointed at."""
    filename: str
    hashes: Mapping[str, str] = {}
    requires_python: str | None = None
    yanked: str | None = None
    upload_time: str | None = None
    size: int | None = None
    metadata_hashes: Mapping[str, str] | None = None
    optional: bool = False
    """Whether it is on the index that a build can do without."""

    @property
    def url(self) -> str:
        """Absolute, with any fragment and credentials that the page gave it."""
        if self.href.startswith("https://"):
            return self.href
        try:
            return urljoin(self.base, self.href)
        except ValueError:
            return self.href

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(WHEEL)

    @property
    def uploaded(self) -> datetime | None:
        try:
            moment = datetime.fromisoformat(self.upload_time or "")
        except ValueError:
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def version(self, project: str) -> Version | None:
        """The release, if this is a wheel or an sdist of the project with that normalised name."""
        return version_in(self.filename, project)

    def __str__(self) -> str:
        if not self.page:
            return shown(self.url)
        python = f" (requires-python:{self.requires_python})" if self.requires_python else ""
        return f"{shown(self.url)} (from {self.page}){printable(python)}"


def bare_link(url: str) -> Link:
    """A link with nothing known but its URL, and the hash in its fragment."""
    return Link(href=url, filename=filename_of(url), hashes=hashes_in(url.partition("#")[2]))


def hashes_in(text: str) -> dict[str, str]:
    """Those of a known algorithm in `NAME=HEX&NAME=HEX`."""
    pairs = (part.partition("=") for part in text.lower().split("&"))
    return {name: value for name, _, value in pairs if name in HASH_NAMES and value}
