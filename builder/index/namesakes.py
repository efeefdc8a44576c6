"""Which places may serve a project, when several have one of its name.

Anyone can publish under a free name on a public index. So places are joined only on evidence that
they hold the same project. Without it the more trusted place stands alone, and two indexes that
the user named are an error.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.index import addresses
from builder.index.fetcher import Fetcher
from builder.index.links import Link
from builder.index.listings import Listing, links_for
from builder.index.urls import is_local


class Trust(IntEnum):
    PUBLIC = 0
    """PyPI or piwheels, whether or not the user named it."""
    NAMED = 1
    """An index or a remote page that the user named. It may be private, or a mirror."""
    OWN = 2
    """A --find-links place on this machine."""


@dataclass(frozen=True, eq=False)
class Offer:
    """What one place has under a project's name."""

    project: str
    listing: Listing

    @cached_property
    def trust(self) -> Trust:
        location = self.listing.location
        if location.index:
            return Trust.PUBLIC if addresses.is_public(location.index) else Trust.NAMED
        return Trust.OWN if is_local(location.url) else Trust.NAMED

    @property
    def is_pypi(self) -> bool:
        return (self.listing.location.index or "").rstrip("/") == addresses.default_index()

    @cached_property
    def links(self) -> Sequence[Link]:
        return links_for(self.project, self.listing)

    @cached_property
    def files(self) -> dict[str, tuple[Version, Link]]:
        """Its wheels and sdists by filename, for whatever platform."""
        found = ((link.version(self.project), link) for link in self.links)
        return {link.filename: (version, link) for version, link in found if version}

    @cached_property
    def versions(self) -> set[Version]:
        return {version for version, _ in self.files.values()}

    @cached_property
    def sdist_versions(self) -> set[Version]:
        return {version for version, link in self.files.values() if not link.is_wheel}

    def __str__(self) -> str:
        return str(self.listing.location)


@dataclass(frozen=True)
class Offers:
    """The places that serve a project, the most trusted first, and those that were left out."""

    taken: Sequence[Offer]
    left_out: Sequence[Offer] = ()

    @property
    def links(self) -> list[Link]:
        return [link for offer in self.taken for link in offer.links]

    @property
    def named(self) -> list[Sequence[Link]]:
        """The links of each place that the user named, where several places are taken."""
        holders = [offer for offer in self.taken if offer.links]
        return [o.links for o in holders if o.trust > Trust.PUBLIC] if len(holders) > 1 else []

    @property
    def status(self) -> str | None:
        return next(filter(None, (offer.listing.page.status for offer in self.taken)), None)

    @property
    def is_quarantined(self) -> bool:
        """Whether an index says so, and no more trusted place has the project."""
        most = max((offer.trust for offer in self.taken if offer.links), default=Trust.PUBLIC)
        return any(o.listing.page.is_quarantined and o.trust >= most for o in self.taken)

    def notes(self, chosen: Version | None = None) -> Iterator[str]:
        """Say what was left out, and whether the chosen release is beyond a named place's."""
        holders = [offer for offer in self.taken if offer.links]
        if holders and self.left_out:
            project, others = holders[0].project, " and ".join(map(str, self.left_out))
            yield (
                f"{project} is taken only from {holders[0]}. The one on {others} seems to be "
                f"another project; to take that, pass --package-index {project}=URL."
            )
        named = [offer for offer in holders if offer.trust > Trust.PUBLIC]
        if chosen and named and not any(chosen in offer.versions for offer in named):
            yield f"{named[0]} has {named[0].project}, but {chosen} comes from a public index."


def every_offer(project: str, listings: Sequence[Listing]) -> Offers:
    """Take every place, as is safe where hashes say which files are wanted."""
    return Offers([Offer(project, listing) for listing in listings])


def offers_of_one_project(project: str, listings: Sequence[Listing], fetcher: Fetcher) -> Offers:
    """Take the most trusted place that has the name, and those that hold the same project."""
    offers = sorted(every_offer(project, listings).taken, key=lambda offer: -offer.trust)
    holders = [offer for offer in offers if offer.links]
    if len(holders) < 2 or holders[0].trust is Trust.PUBLIC:
        return Offers(offers)
    holders = [offer for offer in holders if offer.files]
    group = [offer for offer in holders if offer.trust is Trust.OWN] or holders[:1]
    evidence = _Evidence(fetcher)
    # piwheels builds what PyPI has. Where PyPI was asked, it speaks for both.
    asked_pypi = any(offer.is_pypi for offer in offers)
    judged = [o for o in holders if o.trust > Trust.PUBLIC or o.is_pypi or not asked_pypi]
    while joining := next((o for o in judged if o not in group and evidence.fits(o, group)), None):
        group.append(joining)
    if any(offer.is_pypi for offer in group):
        group += (offer for offer in holders if offer not in judged)
    left_out = [offer for offer in holders if offer not in group]
    indexes = [offer for offer in group if offer.trust is not Trust.OWN]
    for rival in (offer for offer in left_out if offer.trust is Trust.NAMED):
        # With the same filenames neither can outbid the other, and the first one wins.
        if indexes and not any(rival.files.keys() == each.files.keys() for each in indexes):
            raise _ambiguous(project, indexes[0], rival)
    return Offers([offer for offer in offers if offer not in left_out], left_out)


class _Evidence:
    """Compares two places. It may download a file whose place gives no hash."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._hashes: dict[str, str] = {}

    def fits(self, offer: Offer, group: Sequence[Offer]) -> bool:
        verdicts = Counter(self._is_same_project(offer, member) for member in group)
        return bool(verdicts[True] and not verdicts[False])

    def _is_same_project(self, one: Offer, other: Offer) -> bool | None:
        """Give None where nothing speaks for it or against it."""
        if _declared_the_same(one, other):
            return True
        pairs = list(_same_filenames(one, other))
        if any(first.hashes.items() & second.hashes.items() for first, second in pairs):
            return True
        # Two builds of one sdist may differ, so differing wheels prove nothing.
        if sdists := [pair for pair in pairs if not pair[0].is_wheel]:
            return self._have_the_same_bytes(*sdists[0])
        if _has_builds_of(one, other) or _has_builds_of(other, one):
            return True
        return (bool(pairs) and self._have_the_same_bytes(*pairs[0])) or None

    def _have_the_same_bytes(self, first: Link, second: Link) -> bool:
        if first.hashes.keys() & second.hashes.keys():
            return bool(first.hashes.items() & second.hashes.items())
        return self._sha256(first) == self._sha256(second)

    def _sha256(self, link: Link) -> str:
        if "sha256" in link.hashes:
            return link.hashes["sha256"]
        if link.url not in self._hashes:
            if is_local(link.url) and link.page and not is_local(link.page):
                return link.url  # A remote page may not have us read a local file.
            self._hashes[link.url] = self._fetcher.download(link.url, hashes=link.hashes).name
        return self._hashes[link.url]


def _declared_the_same(one: Offer, other: Offer) -> bool:
    """Apply PEP 708: one tracks the other, both track a third, or their alternates agree."""
    tracked, alternates = [], []
    for listing in (one.listing, other.listing):
        tracked.append({listing.location.url, *listing.page.tracks})
        alternates.append({listing.location.url, *listing.page.alternate_locations})
    return bool(tracked[0] & tracked[1]) or alternates[0] == alternates[1]


def _same_filenames(one: Offer, other: Offer) -> Iterator[tuple[Link, Link]]:
    """Yield the files that both list, newest first."""
    names = sorted(one.files.keys() & other.files.keys(), key=lambda n: (one.files[n][0], n))
    return ((one.files[name][1], other.files[name][1]) for name in reversed(names))


def _has_builds_of(wheels: Offer, sources: Offer) -> bool:
    """Tell whether a place has only wheels, and the other has the sdist of its newest one."""
    if wheels.sdist_versions or wheels.is_pypi:
        return False
    return Version(max(wheels.versions).public) in sources.sdist_versions


def _ambiguous(project: str, one: Offer, other: Offer) -> BuildFailure:
    return BuildFailure(
        Cause.UNRESOLVABLE,
        f"{one} and {other} seem to hold different projects named {project}: "
        f"they share no file, and their newest releases are "
        f"{max(one.versions)} and {max(other.versions)}.",
        hint=f"Say which one you mean with --package-index {project}=URL.",
    )
