"""Say whether a board can install a release or an application, and write the commands if so.

Both come from a tree that a worker has resolved. The commands pin all of it, so pip resolves
nothing, and each of the farm's wheels can come only from the farm.
"""

import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

import sqlalchemy as sa
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from builder.farm.db import trees
from builder.farm.db.catalogue import IS_COUNTED, on_target
from builder.farm.db.database import Row
from builder.farm.db.schema import Skip, State, files, jobs, releases
from builder.farm.db.trees import MissingWheel, Pin
from builder.farm.web.boards import describe_target
from builder.index.pins import is_exact

_PIP = ("venv/bin/pip", "install")
_RELEASES = sa.select(*releases.c["project", "id", "version", "yanked"]).where(
    releases.c.project == sa.bindparam("project"), releases.c.removed.is_(None)
)
_OFFERS = sa.union_all(
    _RELEASES.add_columns(jobs.c.target).join(jobs).where(jobs.c.skip == Skip.PUBLISHED),
    _RELEASES.add_columns(files.c.target).join(files).where(IS_COUNTED),
)


class Offer(NamedTuple):
    """Name a release that has a wheel for a target, here or on the index that it came from."""

    project: str
    release_id: int
    version: str
    yanked: str | None
    target: str


class Install(NamedTuple):
    """Hold the commands that install something, or the reasons that there are none."""

    target: str
    commands: str = ""
    pins: Sequence[Pin] = ()
    needs: Sequence[MissingWheel] = ()
    problem: str = ""
    unresolved: Sequence[str] = ()
    """The dependencies that the commands leave out, as no worker has resolved them yet."""


def best_offers(connection: sa.Connection, project: str, versions: SpecifierSet) -> list[Offer]:
    """Choose, for each target, the newest release that has a wheel."""
    by_target: dict[str, dict[str, Offer]] = {}
    for offer in map(Offer._make, connection.execute(_OFFERS, {"project": project})):
        if offer.yanked is None or is_exact(versions):
            by_target.setdefault(offer.target, {})[offer.version] = offer
    return [
        offers[newest]
        for _, offers in sorted(by_target.items())
        if (newest := max(versions.filter(offers), key=Version, default=None))
    ]


def of_release(connection: sa.Connection, address: str, offer: Offer) -> Install:
    tree = trees.find(connection, trees.automatic_id(offer.release_id, offer.target))
    query = files.select().where(files.c.release_id == offer.release_id, on_target(offer.target))
    query = query.where(files.c.withdrawn.is_(None)).order_by(files.c.published.desc())
    wheel = connection.execute(query).first()
    # A wheel that requires nothing is its own tree.
    if tree and tree.checked and not (wheel and wheel.pip_dependencies == []):
        return of_application(connection, address, tree)
    if not wheel:
        return Install(offer.target)
    pins = [Pin(offer.project, offer.version, offer.yanked, wheel.apt_dependencies, wheel.warnings)]
    commands = _pinned(address, offer.target, pins)
    return Install(offer.target, commands, pins, unresolved=wheel.pip_dependencies or ())


def of_application(connection: sa.Connection, address: str, application: Row) -> Install:
    (readiness,) = trees.readiness(connection, [application])
    pins = trees.pins(connection, application.id)
    commands = _pinned(address, application.target, pins) if readiness.ready else ""
    return Install(application.target, commands, pins, readiness.needs, readiness.problem)


def any_project(address: str, target: str) -> str:
    """Write the commands that add the farm to pip's own index, for a public project NAME."""
    index = f"{address}/{target}/simple/"
    # Otherwise pip would compile a newer release that the farm has not built yet.
    pip = [*_PIP, "--prefer-binary", "--extra-index-url", index, *_trusting(index), "NAME"]
    return _script(target, (), [pip])


def remedy(pin: str, target: str, state: str, skip: str | None) -> str | None:
    """Write the operator's command that would give a release a wheel, where there is one."""
    if state == State.WITHDRAWN:
        verb = ["restore"]
    elif state in (State.FAILED, State.CANCELLED) or skip == Skip.OPERATOR:
        verb = ["retry"]
    elif state == State.BUILT:
        verb = ["retry", "--built"]
    elif state == trees.UNASKED or skip in (Skip.PUBLISHED, Skip.YANKED):
        verb = ["add", "--deps"]
    else:
        return None
    return shlex.join(["builder", "farm", *verb, pin, "--target", target])


def _pinned(address: str, target: str, pins: Sequence[Pin]) -> str:
    lines = []
    if ours := [pin for pin in pins if not pin.is_published]:
        # Not --index-url, to which pip adds the indexes of the board's own settings.
        pages = (
            word for pin in ours for word in ("-f", f"{address}/{target}/simple/{pin.project}/")
        )
        lines.append(
            [*_PIP, "--no-deps", "--no-index", *pages, *_trusting(address), *map(str, ours)]
        )
    by_place: dict[tuple[str, ...], list[Pin]] = {}
    for pin in pins:
        if pin.is_published:
            by_place.setdefault(_place(pin), []).append(pin)
    for place, theirs in by_place.items():
        lines.append([*_PIP, "--no-deps", "--only-binary", ":all:", *place, *map(str, theirs)])
    return _script(target, {name for pin in pins for name in pin.apt_dependencies}, lines)


def _place(pin: Pin) -> tuple[str, ...]:
    if pin.find_links:
        return "--no-index", "-f", pin.find_links, *_trusting(pin.find_links)
    return ("--index-url", pin.index_url, *_trusting(pin.index_url)) if pin.index_url else ()


def _trusting(url: str) -> list[str]:
    """Return the flag without which pip ignores a place on plain HTTP."""
    parts = urlsplit(url)
    is_trusted = parts.scheme != "http" or parts.hostname in ("localhost", "127.0.0.1", "::1")
    return [] if is_trusted else ["--trusted-host", parts.netloc]


def _script(target: str, apt: Iterable[str], pip_lines: Iterable[Sequence[str]]) -> str:
    facts = describe_target(target)
    lines = [
        ["sudo", "apt", "update"],
        ["sudo", "apt", "install", "-y", "python3-venv", *sorted(apt)],
        [facts.platform.python_command if facts else "python3", "-m", "venv", "venv"],
        *pip_lines,
    ]
    return "\n".join(map(shlex.join, lines))
