"""Write the commands that install a release on a board, with all that its tree needs."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

import sqlalchemy as sa
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.farm.db.catalogue import IS_LISTED
from builder.farm.db.database import Row
from builder.farm.db.schema import Kind, State, files, jobs, releases, upstream_wheels
from builder.farm.intake.upstream import PUBLISHES_A_WHEEL
from builder.farm.web.boards import describe_target
from builder.index.filenames import parse_requirement
from builder.index.pins import is_exact

_MOST_PROJECTS = 500

_NAMED = releases.c.project.in_(sa.bindparam("projects", expanding=True))
_RELEASE = sa.select(*releases.c["project", "id", "version", "yanked"]).where(
    _NAMED, releases.c.removed.is_(None)
)
# The tests of `jobs` are hidden from its indexes, which would lead to every skipped job.
_IS_PUBLISHED = (jobs.c.state.concat("") == State.SKIPPED) & (jobs.c.reason == PUBLISHES_A_WHEEL)
_OFFERS = sa.union_all(
    _RELEASE.add_columns(files.c.target, sa.literal(1)).join(files).where(IS_LISTED),
    _RELEASE.add_columns(upstream_wheels.c.target, sa.literal(0))
    .join(upstream_wheels)
    .where(upstream_wheels.c.unfit.is_(None)),
    _RELEASE.add_columns(jobs.c.target, sa.literal(0))
    .join(jobs)
    .where(_IS_PUBLISHED, jobs.c.kind.concat("") == Kind.BUILD),
)
_IDS = sa.bindparam("ids", expanding=True, type_=sa.BigInteger)
_UPSTREAM = upstream_wheels.select().where(upstream_wheels.c.release_id.in_(_IDS))
_OURS = (
    sa.select(*files.c["release_id", "target", "requires_dist", "apt_dependencies"])
    .where(files.c.release_id.in_(_IDS), files.c.withdrawn.is_(None))
    .order_by(files.c.published)
)

_version = lru_cache(maxsize=50_000)(Version)
_requirement = lru_cache(maxsize=20_000)(parse_requirement)


class Offer(NamedTuple):
    """Name a release that has a wheel for a target, here or on the index that it came from."""

    project: str
    release_id: int
    version: str
    target: str
    is_ours: bool
    is_yanked: bool = False

    @property
    def pin(self) -> str:
        return f"{self.project}=={self.version}"


class Install(NamedTuple):
    """Hold the commands that install an offer."""

    offer: Offer
    commands: str
    passed_over: Sequence[str]
    """The releases whose published wheels pip would prefer, and that are unsound."""


def commands(
    address: str,
    target: str,
    specs: Sequence[str],
    apt: Iterable[str] = (),
    first: Sequence[str] = (),
) -> str:
    """Write what to paste on a board. The pins in `first` are taken from the farm alone."""
    index = urlsplit(f"{address}/{target}/simple/")
    # pip ignores an index on plain HTTP unless it is told to trust it.
    is_trusted = index.scheme == "https" or index.hostname in ("localhost", "127.0.0.1", "::1")
    place = [index.geturl(), *([] if is_trusted else ["--trusted-host", index.netloc])]
    pip, facts = ["venv/bin/pip", "install"], describe_target(target)
    lines = [
        ["sudo", "apt", "update"],
        ["sudo", "apt", "install", "-y", "python3-venv", *sorted(apt)],
        [facts.platform.python_command if facts else "python3", "-m", "venv", "venv"],
        *([[*pip, "--no-deps", "--index-url", *place, *first]] if first else []),
        # Otherwise pip would compile a newer release that the farm has not built yet.
        [*pip, "--prefer-binary", "--extra-index-url", *place, *specs],
    ]
    return "\n".join(map(shlex.join, lines))


def application_commands(address: str, application: Row, members: Sequence[Row]) -> str:
    """Write the commands that install the rows of `applications.members`."""
    pins = {f"{each.project}=={each.version}": each for each in members}
    apt = {name for each in members for name in (*(each.ours or ()), *(each.theirs or ()))}
    first = [pin for pin, each in pins.items() if each.unfit]
    # A lock may leave out a dependency, or override its bounds.
    exactly = ["--no-deps"] if application.requirements.get("locked") else []
    return commands(address, application.target, [*exactly, *pins], apt, first)


class Installer:
    """Follow requirements through the wheels that the catalogue knows, for one request."""

    def __init__(self, connection: sa.Connection, address: str) -> None:
        self._connection, self._address = connection, address
        self._offers: dict[str, dict[str, dict[str, Offer]]] = {}

    def best(self, project: str, versions: SpecifierSet) -> list[Offer]:
        """Choose the release that pip would for each target."""
        self._read_offers([project])
        chosen = (
            self._choose(project, target, versions) for target in sorted(self._offers[project])
        )
        return list(filter(None, chosen))

    def installs(self, roots: Sequence[Offer]) -> list[Install]:
        """Write the commands for each offer. No two may have the same target."""
        apt: dict[str, set[str]] = defaultdict(set)
        passed_over: dict[str, set[str]] = defaultdict(set)
        chosen = {(root.target, root.project): root for root in roots}
        seen, level = set[tuple[Offer, str]](), {(root, "") for root in roots}
        while level and len(self._offers) < _MOST_PROJECTS:
            seen |= level
            ids = {"ids": list({offer.release_id for offer, _ in level})}
            theirs, ours = (
                {(row.release_id, row.target): row for row in self._connection.execute(query, ids)}
                for query in (_UPSTREAM, _OURS)
            )
            needs: list[tuple[str, str, Requirement]] = []
            for offer, extra in sorted(level):
                key = offer.release_id, offer.target
                if offer.is_ours and key in theirs and theirs[key].unfit:
                    passed_over[offer.target].add(offer.pin)
                if wheel := (ours if offer.is_ours else theirs).get(key):
                    apt[offer.target].update(wheel.apt_dependencies)
                    needs += _needs(wheel.requires_dist or (), offer.target, extra)
            self._read_offers({name for _, name, _ in needs})
            level = set()
            for target, name, need in needs:
                if found := chosen.get((target, name)) or self._choose(
                    name, target, need.specifier
                ):
                    chosen[target, name] = found
                    level |= {(found, extra) for extra in ("", *need.extras)} - seen
        result = []
        for root in roots:
            first = sorted(passed_over[root.target])
            text = commands(self._address, root.target, [root.pin], apt[root.target], first)
            result.append(Install(root, text, first))
        return result

    def _read_offers(self, projects: Collection[str]) -> None:
        new = [name for name in projects if name not in self._offers][:_MOST_PROJECTS]
        self._offers |= {name: defaultdict(dict) for name in new}
        rows = self._connection.execute(_OFFERS, {"projects": new}).all() if new else ()
        for project, release_id, version, yanked, target, is_ours in rows:
            offers = self._offers[project][target]
            if is_ours or version not in offers:
                offers[version] = Offer(
                    project, release_id, version, target, bool(is_ours), yanked is not None
                )

    def _choose(self, project: str, target: str, versions: SpecifierSet) -> Offer | None:
        known, is_pin = self._offers.get(project, {}).get(target, {}).values(), is_exact(versions)
        offers = {_version(each.version): each for each in known if is_pin or not each.is_yanked}
        newest = next(iter(versions.filter(sorted(offers, reverse=True))), None)
        return offers[newest] if newest else None


def _needs(lines: Iterable[str], target: str, extra: str) -> Iterator[tuple[str, str, Requirement]]:
    for line in lines:
        if need := _applying(line, target, extra):
            yield target, canonicalize_name(need.name), need


@lru_cache(maxsize=50_000)
def _applying(line: str, target: str, extra: str) -> Requirement | None:
    need, facts = _requirement(line), describe_target(target)
    if need and need.marker:
        with suppress(KeyError, ValueError):
            markers = facts.platform.markers() if facts else {}
            return need if need.marker.evaluate(markers | {"extra": extra}) else None
    return need
