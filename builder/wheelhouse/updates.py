"""What a run keeps of a lock, and what --upgrade and --upgrade-package set free.

A lock that is named with -r gives its very wheels. The lock in the wheel folder only makes its
versions the first choice.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import UsageError, did_you_mean
from builder.index.filenames import project_in
from builder.index.pins import is_exact
from builder.index.pip_config import with_pip_indexes
from builder.index.repositories import is_repository, parse_repository
from builder.index.urls import is_local, path_of
from builder.records.wheelhouse import Member, Wheelhouse
from builder.reproduce.locked import local_source
from builder.resolve.entries import Entry
from builder.resolve.resolved import Resolved
from builder.settings import Settings
from builder.tree.model import Tree
from builder.tree.request import NOT_NAMED, Request, project_of
from builder.util.text import listed
from builder.util.url_secrets import without_secrets

_SHAPING_A_BUILD = ("apt", "build_constraint", "config_settings", "env", "manylinux", "no_binary")


def keeping_versions(request: Request, earlier: Wheelhouse | None) -> Request:
    """Have a request prefer the versions of the folder's lock, and obey --upgrade-package."""
    named, lock = request.upgrades, request.lock or earlier
    limits = (each for each in named.values() if each.specifier)
    request = replace(request, constraints=[*request.constraints, *limits])
    if not lock:
        return request
    known = {*lock.by_name, *map(project_of, request.entries)}
    for name in sorted(named.keys() - known):
        message = f"--upgrade-package names {name}, which {lock.lock} does not have."
        raise UsageError(message, hint=did_you_mean(name, known))
    if request.lock or request.settings.upgrade:
        return request
    kept = {name: member for name, member in lock.by_name.items() if name not in named}
    return replace(
        request,
        entries=[
            _at_its_commit(entry, kept.get(entry.project or ""), lock) for entry in request.entries
        ],
        preferred={name: Version(member.version) for name, member in kept.items()},
    )


def what_is_kept(request: Request, earlier: Wheelhouse | None) -> Iterator[str]:
    """Say how a lock bears on a run."""
    if request.lock and not request.settings.upgrade:
        for name in (each for each in _SHAPING_A_BUILD if getattr(request.settings, each)):
            flag = name.replace("_", "-")
            yield f"--{flag} does not change the wheels that are kept from {request.lock.lock}."
    has_choice = not request.lock and any(not entry.is_locked for entry in request.entries)
    if earlier and has_choice and not request.settings.upgrade:
        but = f", but for {listed(sorted(request.upgrades))}" if request.upgrades else ""
        yield f"Keeping the versions in {earlier.lock} where they fit{but}. --upgrade frees all."


def held_back(house: Wheelhouse, request: Request) -> Iterator[str]:
    """Say why a project that --upgrade-package names has not moved."""
    before, now = (request.lock or house.earlier or house).by_name, house.by_name
    wishes = [("the request", text) for text in house.requested]
    wishes += ((member.name, text) for member in house.members for text in member.requires)
    for name in request.upgrades.keys() & before.keys() & now.keys() if house.earlier else ():
        if before[name].wheel.sha256 == now[name].wheel.sha256:
            limits = [
                f"{asker} requires {text}"
                for asker, text in wishes
                if (wish := Requirement(text)).name == name
                if any(clause.operator not in (">", ">=") for clause in wish.specifier)
            ]
            reason = f": {listed(limits)}" if limits else ", the newest that fits"
            yield f"{name} stays at {now[name].version}{reason}."


def kept_members(request: Request) -> list[Member]:
    """List the members of the named lock whose wheels a run takes as they are."""
    if not (lock := request.lock):
        return []
    kept = [member for member in lock.members if not _is_free(member, lock, request)]
    if len(kept) < len(lock.members) and lock.own_indexes and not names_indexes(request.settings):
        # Its projects may be private, and a public index may have others of their names.
        raise UsageError(
            f"{lock.lock} was made with indexes or folders of its own, and this run names none.",
            hint="To look for newer releases, name them with -i, --extra-index-url or -f.",
        )
    return kept


def around_lock(request: Request, wheels: Collection[Resolved]) -> Request:
    """Add the named lock's projects to a request. `wheels` are those of its kept members.

    With nothing set free, each member is pinned. Else the lock's own requirements are resolved
    again, and a wheel stays for as long as it fits.
    """
    if not (lock := request.lock):
        return request
    kept, origin = {each.name: each for each in kept_members(request)}, str(lock.lock)
    absent = kept.keys() - {each.candidate.name for each in wheels}
    entries = [_entry_for(root, lock, kept) for root in _lock_roots(request)]
    if len(kept) == len(lock.members):
        pins = (Requirement(f"{name}=={member.version}") for name, member in kept.items())
        entries += (Entry(pin, origin, is_locked=True) for pin in pins)
    else:
        entries += (Entry(Requirement(r), NOT_NAMED) for n in absent for r in kept[n].requires)
    entries += request.entries
    return replace(
        request, entries=entries, kept=list(wheels), provided={*request.provided, *absent}
    )


def requested(request: Request, tree: Tree) -> tuple[str, ...]:
    """List what was asked for, as a lock has it: with no secret and no path.

    What a lock file only lists, and another project requires, was not asked for.
    """
    wishes = [
        (root, not request.lock or not request.lock.requested) for root in _lock_roots(request)
    ]
    for entry in request.entries:
        if isinstance(entry.spec, Requirement):
            wishes.append((entry.spec, entry.is_locked and not entry.spec.extras))
    folders = (
        n for n in tree.nodes.values() if n.buildable and isinstance(n.buildable.subject, Path)
    )
    wishes += ((Requirement(f"{n.name}[{','.join(tree.roots[n.name])}]"), False) for n in folders)
    implied = tree.required_by_others()
    return tuple(
        sorted(
            {
                as_text(wish)
                for wish, is_only_listed in wishes
                if not (is_only_listed and canonicalize_name(wish.name) in implied)
            }
        )
    )


def names_indexes(settings: Settings) -> bool:
    """Say whether packages are looked for anywhere but in the default indexes."""
    settings = with_pip_indexes(settings)
    places = (settings.index_url, settings.extra_index_url, settings.package_index)
    return bool(any(places) or settings.find_links)


def _is_free(member: Member, lock: Wheelhouse, request: Request) -> bool:
    if any(project_of(e) == member.name and not e.is_from_an_index for e in request.entries):
        return True
    if not (request.settings.upgrade or member.name in request.upgrades):
        return False
    # What came from a local file is never looked for on an index in its place.
    if not member.is_local or _project_folder(member, lock):
        return True
    if _is_offered_here(member, request.settings):
        return True
    if member.name in request.upgrades:
        raise UsageError(
            f"{lock.lock} does not say where newer releases of {member.name} are.",
            hint="Name its path as well, or its folder with --find-links.",
        )
    return False


def _is_offered_here(member: Member, settings: Settings) -> bool:
    folders = (path_of(place) if is_local(place) else Path(place) for place in settings.find_links)
    names = (file.name for folder in folders for file in folder.glob("*"))
    return is_local(settings.index_url or "") or member.name in map(project_in, names)


def _lock_roots(request: Request) -> Iterator[Requirement]:
    """Yield the named lock's own requirements, less the limits that the user now lifts."""
    if not (lock := request.lock):
        return
    given = {project_of(entry): entry for entry in request.entries}
    for root in map(Requirement, lock.requested or lock.by_name):
        name = canonicalize_name(root.name)
        upgrade, entry = request.upgrades.get(name), given.get(name)
        if entry and (upgrade or request.settings.upgrade or not entry.is_from_an_index):
            root.specifier, root.url = SpecifierSet(), None
        elif upgrade and (upgrade.specifier or is_exact(root.specifier)):
            root.specifier = upgrade.specifier
        yield root


def _entry_for(root: Requirement, lock: Wheelhouse, kept: Collection[str]) -> Entry:
    name, origin = canonicalize_name(root.name), str(lock.lock)
    member, extras = lock.by_name.get(name), frozenset(root.extras)
    if member and name in kept and (root.url or member.is_local):
        root = Requirement(f"{name}[{','.join(extras)}]=={member.version}")
    elif member and (folder := _project_folder(member, lock)):
        return Entry(folder, origin, extras=extras, name=name)
    return Entry(root, origin, extras=extras)


def _project_folder(member: Member, lock: Wheelhouse) -> Path | None:
    path = local_source(lock, member)
    return path if path and path.is_dir() else None


def _at_its_commit(entry: Entry, member: Member | None, lock: Wheelhouse) -> Entry:
    """Keep the commit that a branch or a tag stood for, while the requirement is the same."""
    wish = entry.spec
    if not (isinstance(wish, Requirement) and wish.url and member and member.url):
        return entry
    if not (is_repository(wish.url) and as_text(wish) in lock.requested):
        return entry
    address, _, fragment = wish.url.partition("#")
    if parse_repository(wish.url).revision:
        address = address.rpartition("@")[0]
    pinned = Requirement(str(wish))
    pinned.url = f"{address}@{parse_repository(member.url).revision}#{fragment}".rstrip("#")
    return replace(entry, spec=pinned)


def as_text(wish: Requirement) -> str:
    """Write a requirement for a lock: with no marker, no secret and no path of the host."""
    plain = Requirement(f"{canonicalize_name(wish.name)}[{','.join(wish.extras)}]")
    if not wish.url:
        plain.specifier = wish.specifier
    elif not is_local(wish.url.removeprefix("git+")):
        plain.url = without_secrets(wish.url)
    return str(plain)
