"""Read what the indexes that the farm builds from say of a project."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from html.parser import HTMLParser

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure, Cause
from builder.farm.db.releases import Release
from builder.index.addresses import default_index
from builder.index.candidate import Candidate
from builder.index.checks import File, python_fits
from builder.index.fetcher import Fetcher, Page
from builder.index.finder import Finder
from builder.index.links import Link
from builder.index.locations import Locations
from builder.index.pip_config import with_pip_indexes
from builder.index.search import Search, may_have_hash
from builder.index.urls import is_local, path_of, shown
from builder.platforms import Platform
from builder.settings import Settings
from builder.targets.definition import all_targets
from builder.util.text import printable

REQUESTS_AT_ONCE = 8


class ProjectReleases:
    """Hold the releases of one project, from every index in use."""

    def __init__(
        self, project: str, links: Sequence[Link], settings: Settings, origin: str
    ) -> None:
        self.origin = origin
        self._project, self._settings = project, settings
        self._links: dict[Version, list[Link]] = {}
        for link in links:
            if version := link.version(project):
                self._links.setdefault(version, []).append(link)
        self.releases = {
            version: _release(version, self._links[version], origin)
            for version in sorted(self._links, reverse=True)
        }

    @cached_property
    def fingerprint(self) -> str:
        files = [(link.filename, link.requires_python) for v in self._links.values() for link in v]
        return digest(files, [vars(release) for release in self.releases.values()])

    def find(self, version: str) -> Release | None:
        return self.releases.get(Version(version))

    def link_of(self, candidate: Candidate) -> Link | None:
        links = self._links.get(candidate.version, ())
        return next((link for link in links if link.filename == candidate.filename), None)

    def place_of(self, candidate: Candidate) -> tuple[str | None, str | None]:
        """Return the --index-url or else the --find-links that leads pip to a file, if any must."""
        link = self.link_of(candidate)
        if not (link and link.page):
            is_file = is_local(candidate.url)
            return None, str(path_of(candidate.url).parent) if is_file else shown(candidate.url)
        index, _, last = shown(link.page).rstrip("/").rpartition("/")
        if last != self._project:
            return None, shown(link.page)
        return None if index == default_index().rstrip("/") else f"{index}/", None

    def sdist_hashes(self, version: Version, allowed: Collection[str] = ()) -> set[str]:
        """Collect the sha256 of a release's sdists, within those that a lock has `allowed`."""
        sdists = [link for link in self._links[version] if not link.is_wheel]
        listed = {link.hashes["sha256"] for link in sdists if "sha256" in link.hashes}
        locked = {each.removeprefix("sha256:") for each in allowed if each.startswith("sha256:")}
        return (listed & locked) or locked or listed

    def has_any(self, files: Sequence[Link], hashes: Sequence[str]) -> bool:
        """Tell whether the page has one of a lock's files."""
        names = {file.filename for file in files}
        alike = (link for links in self._links.values() for link in links if link.filename in names)
        return any(not hashes or may_have_hash(link, hashes) for link in alike)

    def best(self, specifier: SpecifierSet, platform: Platform, *, wheels: bool) -> File | None:
        """Choose the sdist that `builder run` would or, with `wheels`, the file that pip would."""
        links = [link for links in self._links.values() for link in links]
        search = Search(self._project, links, self._settings, platform, wheels=wheels, sdists=True)
        return next(iter(search.best_first(specifier)), None)

    def python_obstacle(self, version: Version, platform: Platform) -> str | None:
        rules = [link.requires_python for link in self._links[version]]
        if any(python_fits(rule, platform.python) for rule in rules):
            return None
        return printable(f"it requires Python {rules[0]}")[:200]

    def has_fitting_wheel(self, version: Version, platform: Platform) -> bool:
        links = [link for link in self._links[version] if link.yanked is None]
        search = Search(self._project, links, self._settings, platform, wheels=True, sdists=False)
        return bool(search.files)


class Upstream:
    """Fetch pages from the indexes that the farm builds from. Thread-safe."""

    def __init__(self, settings: Settings, fetcher: Fetcher) -> None:
        self._settings, self._fetcher = settings, fetcher
        self._locations = Locations(settings, fetcher)

    @classmethod
    @contextmanager
    def open(cls, settings: Settings) -> Iterator["Upstream"]:
        # That piwheels has a wheel does not mean that the release publishes one.
        settings = with_pip_indexes(settings.replace(no_extra_index=True))
        with Cache(settings.cache_dir) as cache, Fetcher(settings, cache) as fetcher:
            yield cls(settings, fetcher)

    @property
    def places(self) -> list[str]:
        """List the indexes and --find-links places, as a page may show them."""
        ties = [tie.partition("=")[2] for tie in self._settings.package_index if "://" in tie]
        places = (*self._locations.indexes, *ties, *self._locations.find_links)
        return list(dict.fromkeys(map(shown, places)))

    def page(self, project: str, platform: Platform) -> ProjectReleases:
        """Fetch a project's releases, for any platform. An unchanged page is not sent again."""
        links = Finder(self._fetcher, self._settings, platform, {}).links(project)
        return self._page(project, links)

    def remembered_page(self, project: str, finder: Finder) -> ProjectReleases:
        """Give a project's releases as `finder` has seen them, without asking again."""
        return self._page(project, finder.links(project, remember=True))

    def _page(self, project: str, links: Sequence[Link]) -> ProjectReleases:
        origin = digest([location.url for location in self._locations.of(project)])[:16]
        return ProjectReleases(project, links, self._settings, origin)

    def why_none(
        self, requirement: Requirement, platform: Platform, constraints: Sequence[Requirement]
    ) -> BuildFailure:
        """Explain, as `builder run` would, why no sdist satisfies a requirement."""
        others = {target.name: target.platform for target in all_targets()}
        try:
            Finder(self._fetcher, self._settings, platform, others).sdist(
                requirement, constraints=constraints
            )
        except BuildFailure as failure:
            return failure
        message = f"The page of {requirement.name} changed while it was read."
        return BuildFailure(Cause.INDEX_UNAVAILABLE, message, hint="Try again.")

    def projects(self) -> dict[str, int | None]:
        """List every project of the main index, with its serial where the index gives one."""
        url = self._locations.indexes[0].rstrip("/") + "/" if self._locations.indexes else ""
        page = self._fetcher.page(url) if url else None
        try:
            entries = _front_page(page) if page else []
        except (msgspec.DecodeError, AssertionError, ValueError, RecursionError):
            entries = []
        found: dict[str, int | None] = {}
        for entry in entries:
            try:
                found[canonicalize_name(entry.name, validate=True)] = entry.serial
            except InvalidName:
                continue
        if not found:
            raise BuildFailure(Cause.INDEX_UNAVAILABLE, f"The index {url} lists no projects.")
        return found


def _release(version: Version, links: Sequence[Link], origin: str) -> Release:
    sdists = [link for link in links if not link.is_wheel]
    yanks = [link.yanked for link in sdists or links]
    reason = printable(yanks[0] or "")[:500].replace("<none given>", "")
    return Release(
        version,
        sdist=printable(sdists[0].hashes.get("sha256", sdists[0].filename))[:255]
        if sdists
        else None,
        uploaded=min((link.uploaded for link in links if link.uploaded), default=None),
        yanked=None if None in yanks else reason,
        origin=origin,
    )


class _Project(msgspec.Struct, gc=False):
    name: str
    serial: int | None = msgspec.field(default=None, name="_last-serial")


class _FrontPage(msgspec.Struct):
    projects: list[_Project]


class _Names(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.entries: list[_Project] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (
            name := re.search(r"([^/]+)/?$", (dict(attrs).get("href") or "")[-300:])
        ):
            self.entries.append(_Project(name[1]))


def _front_page(page: Page) -> list[_Project]:
    if "json" in page.content_type:
        return msgspec.json.decode(page.body, type=_FrontPage).projects
    parser = _Names()
    parser.feed(page.text)
    return parser.entries
