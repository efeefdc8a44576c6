"""What each location lists, asked for concurrently and remembered."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
from packaging.utils import canonicalize_name

from builder.errors import BuildFailure, Cause
from builder.events import Emit, Warned
from builder.index.background import Job
from builder.index.fetcher import Fetcher
from builder.index.filenames import is_archive
from builder.index.links import Link, bare_link
from builder.index.locations import Location, missing_links
from builder.index.pages import ProjectPage, parse_page
from builder.index.urls import filename_of, is_local, path_of, shown, url_of
from builder.settings import Settings

_REQUESTS_AT_ONCE = 12
_OPTIONAL_TIMEOUT = 3
_OPTIONAL_RETRIES = 1
_OPTIONAL_DEADLINE = 8
"""Seconds in all for an optional index. Time-outs alone bound neither DNS nor a slow body."""


@dataclass(frozen=True)
class Listing:
    location: Location
    page: ProjectPage = field(default_factory=ProjectPage)
    content_type: str | None = None
    """Nothing where no page was read."""
    from_cache: bool = False
    problem: str | None = None
    """Why there is no page."""


class Listings:
    def __init__(self, fetcher: Fetcher, settings: Settings) -> None:
        self._fetcher = fetcher
        self._settings = settings
        self._lock = threading.Lock()
        self._slots = {
            optional: threading.Semaphore(_REQUESTS_AT_ONCE) for optional in (False, True)
        }
        self._jobs: dict[Location, Job[Listing]] = {}
        self._outage: str | None = None
        self._warned: set[str] = set()

    def start(self, location: Location, *, remember: bool = True) -> Job[Listing]:
        with self._lock:
            job = self._jobs.get(location) if remember else None
            if job is None or job.failed:
                job = Job(partial(self._list, location), self._slots[location.optional])
                if remember:
                    self._jobs[location] = job
            return job

    def finish(self, location: Location, job: Job[Listing], emit: Emit) -> Listing:
        if not location.optional:
            return job.result(emit)
        try:
            return job.result(emit, timeout=0 if self._outage else _OPTIONAL_DEADLINE)
        except TimeoutError:
            self._outage = self._outage or f"No answer in {_OPTIONAL_DEADLINE} seconds."
            return Listing(location, problem=self._outage)

    @property
    def warnings(self) -> list[Warned]:
        """What `warn` has said so far."""
        with self._lock:
            return [Warned("index", message) for message in sorted(self._warned)]

    def warn(self, listing: Listing, emit: Emit) -> None:
        """Say, once, that a location was left out or may be misread."""
        location = listing.location
        if location.optional and self._outage and listing.problem == self._outage:
            message = (
                f"Going on without {location.index}, which is unavailable "
                f"(--no-extra-index leaves it out). {self._outage}"
            )
        elif listing.page.newer_api and location.index:
            message = (
                f"{shown(location.index)} has version {listing.page.newer_api} of the simple API, "
                "which is newer than this builder knows."
            )
        else:
            return
        with self._lock:
            is_new = message not in self._warned
            self._warned.add(message)
        if is_new:
            emit(Warned("index", message))

    def _list(self, location: Location, emit: Emit) -> Listing:
        if location.optional:
            return self._optional_page(location, emit)
        if location.index:
            if is_local(location.index) and not os.path.isdir(path_of(location.index)):
                message = f"The index {shown(location.index)} is not a folder."
                raise BuildFailure(Cause.INDEX_UNAVAILABLE, message)
        elif is_archive(filename_of(location.url)):
            return Listing(location, ProjectPage([bare_link(location.url)]))
        elif is_local(location.url) and os.path.isdir(path_of(location.url)):
            return self._folder(location, emit)
        return self._page(location, emit)

    def _page(
        self,
        location: Location,
        emit: Emit,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> Listing:
        page = self._fetcher.page(location.url, retries=retries, timeout=timeout, emit=emit)
        if page is None and not location.index:
            raise missing_links(location)
        if page is None:
            return Listing(location, problem="there is no such page")
        parsed = parse_page(page)
        if location.optional:
            links = [msgspec.structs.replace(link, optional=True) for link in parsed.links]
            parsed = replace(parsed, links=links)
        return Listing(location, parsed, page.content_type, page.from_cache)

    def _optional_page(self, location: Location, emit: Emit) -> Listing:
        if not self._outage:
            retries = min(self._settings.retries, _OPTIONAL_RETRIES)
            timeout = min(self._settings.index_timeout, _OPTIONAL_TIMEOUT)
            try:
                return self._page(location, emit, retries, timeout)
            except BuildFailure as failure:
                if failure.cause is not Cause.INDEX_UNAVAILABLE:
                    raise
                if self._settings.offline:
                    # The cache may well have its other pages.
                    return Listing(location, problem="it is not in the cache")
                self._outage = self._outage or failure.message
        return Listing(location, problem=self._outage)

    def _folder(self, location: Location, emit: Emit) -> Listing:
        try:
            paths = sorted(path for path in path_of(location.url).iterdir() if path.is_file())
        except OSError as error:
            raise BuildFailure.from_os_error(error) from None
        links: list[Link] = []
        for path in paths:
            if path.suffix in (".html", ".htm"):
                links += self._page(Location(url_of(path)), emit).page.links
            else:
                links.append(bare_link(url_of(path)))
        return Listing(location, ProjectPage(links))


def links_for(project: str, listing: Listing) -> Sequence[Link]:
    """An index's page is all about the project. A `--find-links` place holds others too."""
    links = listing.page.links
    if listing.location.index:
        return links
    return [link for link in links if canonicalize_name(link.filename).startswith(f"{project}-")]
