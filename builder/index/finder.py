"""From a requirement to the files that could satisfy it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from datetime import datetime

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.errors import BuildFailure, Cause, WarningKind
from builder.events import (
    Emit,
    IndexesChosen,
    LinkFound,
    LinkSkipped,
    Noted,
    PageFailed,
    PageFetched,
    PageRequested,
    SearchFinished,
    SearchStarted,
    Warned,
    ignore,
)
from builder.index.candidate import Candidate
from builder.index.checks import Skip, permitted_formats
from builder.index.direct import candidate_of, direct_candidate
from builder.index.explain import explain
from builder.index.fetcher import Fetcher, named_places
from builder.index.links import Link, bare_link
from builder.index.listings import Listing, Listings, links_for
from builder.index.locations import Location, Locations
from builder.index.locked import LockedFiles, choose_search
from builder.index.namesakes import Offers, every_offer, offers_of_one_project
from builder.index.pip_config import with_pip_indexes
from builder.index.search import Search
from builder.index.urls import is_local, is_remote, shown
from builder.platforms import Platform
from builder.settings import Settings
from builder.util.text import printable


class Finder:
    """Safe to share among threads. It asks for a project's pages once in its life."""

    def __init__(
        self,
        fetcher: Fetcher,
        settings: Settings,
        platform: Platform,
        other_targets: Mapping[str, Platform],
    ) -> None:
        self.fetcher = fetcher
        self.settings = with_pip_indexes(settings)
        self._note = _note_on_pip(settings, self.settings)
        self.platform = platform
        self._other_targets = other_targets
        self._locations = Locations(settings, fetcher)
        self._listings = Listings(fetcher, settings)
        self.lock = LockedFiles({})
        self._searches: dict[tuple[str, bool, bool, bool], Search] = {}
        self._offers: dict[str, Offers] = {}

    def with_lock(self, lock: LockedFiles) -> "Finder":
        """Return a finder that takes the lock's projects from where the lock says."""
        finder = copy(self)
        finder.lock, finder._searches = lock, {}
        return finder

    def announce(self, emit: Emit) -> None:
        places = tuple(str(Location(url)) for url in self._locations.find_links)
        emit(IndexesChosen(tuple(map(shown, self._locations.indexes)), places))
        if note := self._note:
            self._note = None
            emit(Noted(note))

    @property
    def warnings(self) -> list[Warned]:
        """About the places themselves. Each was emitted once, to whoever met it first."""
        return self._listings.warnings

    def local_links(self, project: str) -> list[Link]:
        """List a project's links in the indexes and --find-links places on this machine."""
        places = (each for each in self._locations.of(project) if is_local(each.url))
        listings = (
            self._listings.finish(each, self._listings.start(each), ignore) for each in places
        )
        return [link for listing in listings for link in links_for(project, listing)]

    def links(self, project: str, *, emit: Emit = ignore, remember: bool = False) -> list[Link]:
        """Every link of a project, unchecked. Asked for anew each time, unless `remember`."""
        project = canonicalize_name(project)
        listings = self._list(project, emit, remember=remember)
        for listing in listings:
            self._listings.warn(listing, emit)
        if remember and project in self._offers:
            return self._offers[project].links
        return self._offers_in(project, listings, hashed=project in self.lock).links

    def sdist(
        self,
        requirement: Requirement,
        *,
        constraints: Sequence[Requirement] = (),
        hashes: Collection[str] = (),
        emit: Emit = ignore,
    ) -> Candidate:
        """The sdist to build for a package that was asked for by name, whatever its wheels."""
        project = canonicalize_name(requirement.name)
        binding = [
            c for c in constraints if canonicalize_name(c.name) == project and self.applies(c)
        ]
        specifier = combined_specifier([requirement, *binding])
        if url := next((each.url for each in (requirement, *binding) if each.url), None):
            return self._direct_sdist(project, url, specifier)
        if project in self.lock:
            search = self._search(project, [project], hashes, emit)
        else:
            pages = tuple(shown(location.url) for location in self._places(project))
            emit(SearchStarted(project, pages))
            search = self._logged_search(project, bool(hashes), emit)
            emit(SearchFinished(project, pages, len(search.matching(specifier)), len(hashes)))
        if not (files := search.best_first(specifier, hashes=hashes)):
            failure = self._explain(search, specifier, hashes)
            if binding:
                failure.lines += tuple(f"Constrained by {constraint}" for constraint in binding)
            raise failure
        best = files[0]
        candidate = candidate_of(
            project, best.link, best.version, self.fetcher, search.uploaded(best)
        )
        self.warn_about(candidate, emit)
        return candidate

    def candidates(
        self,
        project: str,
        specifier: SpecifierSet,
        *,
        prefer_binary: bool = True,
        no_binary: Collection[str] = (),
        as_of: datetime | None = None,
        hashes: Collection[str] = (),
        emit: Emit = ignore,
    ) -> Iterator[Candidate]:
        """Every file that fits, best first. `as_of` is a preference; the setting is a rule."""
        search = self._search(canonicalize_name(project), no_binary, hashes, emit)
        files = search.best_first(
            specifier, prefer_binary=prefer_binary, as_of=as_of, hashes=hashes
        )
        for file in files:
            yield candidate_of(
                search.project, file.link, file.version, self.fetcher, search.uploaded(file)
            )

    def why_none(
        self,
        project: str,
        specifier: SpecifierSet,
        *,
        no_binary: Collection[str] = (),
        hashes: Collection[str] = (),
    ) -> BuildFailure:
        """The explanation for when `candidates` gives nothing."""
        return self._explain(
            self._search(canonicalize_name(project), no_binary, hashes, ignore), specifier, hashes
        )

    def direct(self, project: str, url: str) -> Candidate:
        """The file of a `name @ url` requirement. It is fetched if its name gives no version."""
        return direct_candidate(
            project, url, self.fetcher, self.platform, self.settings.max_members
        )

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        """Whether a requirement's marker holds on the target."""
        if not requirement.marker:
            return True
        try:
            return requirement.marker.evaluate(self.platform.markers() | {"extra": extra})
        except (KeyError, ValueError) as error:
            raise BuildFailure(
                Cause.UNRESOLVABLE,
                f"The marker of {shown(str(requirement))} cannot be evaluated.",
                lines=[printable(str(error))],
            ) from None

    def warn_about(self, chosen: Candidate, emit: Emit, *, as_of: datetime | None = None) -> None:
        """Say what is amiss with a file that was chosen from an index."""
        if chosen.yanked:
            message = f"{chosen} is yanked. Reason for being yanked: {chosen.yanked}"
            emit(Warned("yanked", printable(message)[:1000]))
        offers = self._offers.get(chosen.name, Offers(()))
        if offers.status:
            emit(Warned("status", f"Its index marks {chosen.name} as {offers.status}."))
        for note in offers.notes(chosen.version):
            emit(Noted(note))
        date = self.settings.as_of or as_of
        if date and not chosen.uploaded and not is_local(chosen.url):
            message = (
                f"No index gives an upload time for {chosen.filename}, "
                f"so it may be newer than {date:%Y-%m-%d}."
            )
            emit(Warned("as-of", message))

    def _direct_sdist(self, project: str, url: str, specifier: SpecifierSet) -> Candidate:
        if bare_link(url).is_wheel:
            raise BuildFailure(
                Cause.NO_SDIST,
                f"{shown(url)} is a wheel already.",
                hint="Name an sdist, or let --deps take the wheel.",
            )
        candidate = self.direct(project, url)
        if candidate.version_known and not specifier.contains(candidate.version, prereleases=True):
            message = f"{shown(url)} is {candidate}, which does not match {project}{specifier}."
            raise BuildFailure(Cause.UNRESOLVABLE, message)
        return candidate

    def _places(self, project: str) -> list[Location]:
        for place in self._locations.preferred(project):
            if self._listings.start(place).result(ignore).page.links:
                return [place]
        return self._locations.of(project)

    def _list(self, project: str, emit: Emit, *, remember: bool = True) -> list[Listing]:
        locations = self._places(project)
        jobs = {place: self._listings.start(place, remember=remember) for place in locations}
        return [self._listings.finish(place, job, emit) for place, job in jobs.items()]

    def _offers_in(self, project: str, listings: Sequence[Listing], *, hashed: bool) -> Offers:
        """Choose the places that may serve a project. With `hashed`, hashes choose its files."""
        if hashed:
            offers = every_offer(project, listings)
        else:
            offers = offers_of_one_project(project, listings, self.fetcher)
        if offers.is_quarantined and WarningKind.STATUS not in self.settings.accept:
            raise BuildFailure(
                Cause.NOT_FOUND,
                f"Its index marks {project} as {offers.status}: it may be harmful.",
                hint="If yours is another project, name its index with --package-index. "
                "To take a copy all the same, pass --accept status.",
            )
        return offers

    def _new_search(self, project: str, offers: Offers, wheels: bool, sdists: bool) -> Search:
        return Search(
            project,
            offers.links,
            self.settings,
            self.platform,
            wheels=wheels,
            sdists=sdists,
            named=offers.named,
        )

    def _search(
        self, project: str, no_binary: Collection[str], hashes: Collection[str], emit: Emit
    ) -> Search:
        wheels, sdists = permitted_formats(project, no_binary, self.settings.only_binary)
        hashed = bool(hashes) or project in self.lock
        key = project, wheels, sdists, hashed

        def on_indexes() -> Search:
            listings = self._list(project, emit)
            for listing in listings:
                self._listings.warn(listing, emit)
            offers = self._offers[project] = self._offers_in(project, listings, hashed=hashed)
            return self._new_search(project, offers, wheels, sdists)

        if key not in self._searches:
            own = self.lock.search(project, self.settings, self.platform, wheels, sdists)
            self._searches.setdefault(key, choose_search(own, on_indexes) if own else on_indexes())
        return self._searches[key]

    def _logged_search(self, project: str, hashed: bool, emit: Emit) -> Search:
        """Pages are fetched together, but told of one after the other, as pip would."""
        locations = self._places(project)
        jobs = {location: self._listings.start(location) for location in locations}
        listings = []
        for location, job in jobs.items():
            url = shown(location.url)
            if location.index or is_remote(url):
                emit(PageRequested(url, location.index and shown(location.index)))
            try:
                listing = self._listings.finish(location, job, emit)
            except BuildFailure as failure:
                emit(PageFailed(url, failure.message))
                raise
            listings.append(listing)
            if listing.content_type:
                emit(PageFetched(url, listing.content_type, listing.from_cache))
            elif listing.problem and location.index:
                emit(PageFailed(url, listing.problem))
            self._listings.warn(listing, emit)
            # Under --as-of, a later page may date this one's files.
            known = self._list(project, ignore) if self.settings.as_of else [listing]
            search = self._new_search(project, every_offer(project, known), False, True)
            for link in links_for(project, listing):
                try:
                    emit(LinkFound(str(link), str(search.check(link).version)))
                except Skip as skip:
                    emit(LinkSkipped(str(link), printable(str(skip))))
        offers = self._offers[project] = self._offers_in(project, listings, hashed=hashed)
        return self._new_search(project, offers, wheels=False, sdists=True)

    def _explain(
        self, search: Search, specifier: SpecifierSet, hashes: Collection[str] = ()
    ) -> BuildFailure:
        offers = self._offers.get(search.project, Offers(()))
        if offers.status and not search.links:
            message = f"{search.project} has no files: its index marks it as {offers.status}."
            return BuildFailure(Cause.NOT_FOUND, message)
        places = ["the lock file"]
        if search.project not in self.lock:
            places = [shown(place.index or place.url) for place in self._places(search.project)]
        failure = explain(
            search, specifier, places=places, other_targets=self._other_targets, hashes=hashes
        )
        failure.hint = " ".join(filter(None, [failure.hint, *offers.notes()]))
        return failure


def _note_on_pip(given: Settings, used: Settings) -> str | None:
    """Say which places come from pip's configuration, if any do."""
    places = [url for url in named_places(used) if url not in named_places(given)]
    places += ["no index"] if used.no_index != given.no_index else []
    if not places:
        return None
    named = ", ".join(map(shown, places))
    return f"Using {named}, as pip's configuration says. --isolated ignores it."


def combined_specifier(requirements: Iterable[Requirement]) -> SpecifierSet:
    # Without repeats: a whole tree may ask the same of one project.
    return SpecifierSet(",".join(dict.fromkeys(str(each.specifier) for each in requirements)))
