"""Finds a file again, given what a record keeps of it: its name, its hash and a URL to show."""

from collections.abc import Iterator
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.events import ignore
from builder.index import addresses
from builder.index.fetcher import Fetcher, named_places
from builder.index.filenames import project_in
from builder.index.listings import Listings
from builder.index.locations import Locations
from builder.index.pip_config import with_pip_indexes
from builder.index.urls import anonymous, is_remote
from builder.settings import Settings
from builder.util.url_secrets import HIDDEN, is_whole

_NOT_THERE = (Cause.NOT_FOUND, Cause.INDEX_UNAVAILABLE, Cause.HASH_MISMATCH)


def download_recorded(
    filename: str, url: str, sha256: str, fetcher: Fetcher, settings: Settings
) -> Path:
    """Download a file. Where its URL has lost a secret, ask the places that `settings` names."""
    if is_whole(url):
        return fetcher.download(url, sha256=sha256)
    for candidate in _urls_for(filename, url, fetcher, settings):
        try:
            return fetcher.download(candidate, sha256=sha256)
        except BuildFailure as failure:
            if failure.cause not in _NOT_THERE:
                raise
    raise BuildFailure(
        Cause.NOT_FOUND,
        f"Part of {url} may be secret, and was not recorded. "
        "Name the place that has the file again, with --index-url or --find-links.",
    )


def _urls_for(filename: str, url: str, fetcher: Fetcher, settings: Settings) -> Iterator[str]:
    if project := project_in(filename):
        listings, locations = Listings(fetcher, settings), Locations(settings, fetcher)
        for location in (*locations.preferred(project), *locations.of(project)):
            if not addresses.is_public(location.index or ""):  # The name may be private.
                links = listings.start(location).result(ignore).page.links
                yield from (link.url for link in links if link.filename == filename)
    # A crate or a recipe's download is on no page, and may not need its query.
    parts = url.removesuffix(f"?{HIDDEN}").split("/")
    for place in ("", *filter(is_remote, named_places(with_pip_indexes(settings)))):
        given = anonymous(place).split("/")
        known = dict(enumerate(given)) if given[:3] == parts[:3] else {}
        restored = (
            known.get(at, part) if part == HIDDEN else part for at, part in enumerate(parts)
        )
        if is_whole(whole := "/".join(restored)):
            yield whole
